#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "io/data/dataset.h"

namespace tutti {

/// Collects labels that are text. Each different one gets an id, in the order of arrival.
class LabelCollector {
 public:
  int64_t add(std::string_view label);
  size_t count() const { return texts_.size(); }
  const std::vector<std::string>& texts() const { return texts_; }

 private:
  std::map<std::string, int64_t, std::less<>> ids_;
  std::vector<std::string> texts_;
};

/// The classes that such labels stand for, in byte order.
class Classes {
 public:
  /// Whether labels that are all whole numbers stand for themselves, or are names like any other.
  enum class Numerals : bool { numbers, names };

  Classes() = default;
  Classes(std::vector<std::string> texts, Numerals numerals);

  const Field& field() const { return field_; }
  std::string_view text(int64_t id) const { return texts_[id]; }
  void write(int64_t id, std::byte* out) const { *reinterpret_cast<int64_t*>(out) = numbers_[id]; }

 private:
  std::vector<std::string> texts_;
  std::vector<int64_t> numbers_;
  Field field_;
};

/// What a format has seen of targets that are numbers, one to a sample.
class NumericTargets {
 public:
  void add(double target);
  /// One more than the greatest if all could be class numbers, and else null.
  Setting classes() const;

 private:
  bool are_whole_ = true;
  double greatest_ = 0;
};
/// int64 if there are `classes`, and else float32.
Field numeric_target(const Setting& classes);
/// Throws a `BadSample`, which leaves the place to the caller, if the field cannot hold it.
void write_target(const Field& field, double target, std::byte* out);

}  // namespace tutti
