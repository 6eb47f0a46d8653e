#pragma once

// Label encoding: turns the labels in users' files into class numbers or regression targets.

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "io/data/dataset/dataset.h"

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

/// The classes that such labels stand for: in the order of their values if all are numbers, and
/// else in byte order.
class Classes {
 public:
  /// What becomes of labels that spell numbers.
  enum class Numerals : uint8_t {
    /// Equal ones are one class. If all are whole numbers from 0, they stand for themselves.
    numbers,
    /// The same, but a few large ones, such as postcodes, do not stand for themselves.
    codes,
    names,   ///< They are names like any other.
    digits,  ///< They are names, unless all are plain digits, which stand for themselves.
  };
  /// The rule for labels in files.
  static Numerals numerals(const Opening& opening) {
    return opening.version == 1 ? Numerals::digits : Numerals::numbers;
  }

  Classes() = default;
  /// Different labels that a typed file stores as text are never one class.
  Classes(std::vector<std::string> texts, Numerals numerals, bool are_text = false);

  const Field& field() const { return field_; }
  std::string_view text(int64_t id) const { return texts_[id]; }
  void write(int64_t id, std::byte* out) const { *reinterpret_cast<int64_t*>(out) = numbers_[id]; }

 private:
  std::vector<std::string> texts_;
  std::vector<int64_t> numbers_;
  Field field_;
};

/// For `Preparation::some_labels`.
std::vector<int64_t> some_labels(const Dataset& dataset);

/// What a format has seen of targets that are numbers, one to a sample.
class NumericTargets {
 public:
  void add(double target);
  /// Also notes how it is written.
  void add(double target, std::string_view text);
  /// One more than the greatest if all could be class numbers, and else null.
  Setting classes() const;
  /// For `Field::spellings`: the first of each target, as a list, if all could be class numbers.
  Setting spellings() const;

 private:
  bool are_whole_ = true;
  double greatest_ = 0;
  std::map<int64_t, std::string> spellings_;
};
/// int64 if there are `classes`, and else float32. It takes what `NumericTargets` gave.
Field numeric_target(const Setting& classes, const Setting& spellings = {});
/// Throws a `BadSample`, which leaves the place to the caller, if the field cannot hold it.
void write_target(const Field& field, double target, std::byte* out);

/// Whether a label is what Python writes for a number that is missing.
bool spells_nan(std::string_view label);
/// Throws an `InputError` if the labels are numbers but for one such as None, which is then a gap
/// or a class.
void refuse_gap_among_numbers(const std::vector<std::string>& labels, const Setting& blamed);

/// Whether a word is one of a training set's classes. Those without names are whole numbers.
bool may_be_label(const std::vector<std::string>& class_names, std::string_view word);

}  // namespace tutti
