#include "io/data/labels.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace tutti {
namespace {

bool is_class_number(double x) { return x >= 0 && x <= INT32_MAX && x == std::floor(x); }

}  // namespace

int64_t LabelCollector::add(std::string_view label) {
  if (const auto found = ids_.find(label); found != ids_.end()) return found->second;
  texts_.emplace_back(label);
  return ids_[texts_.back()] = std::ssize(texts_) - 1;
}

Classes::Classes(std::vector<std::string> texts, Numerals numerals)
    : texts_(std::move(texts)),
      field_{.name = "target", .role = Field::Role::target, .type = {DType::int64, {}}} {
  const auto is_number = [](const std::string& text) { return as_class_number(text).has_value(); };
  std::vector<std::string>& names = field_.class_names;
  if (numerals == Numerals::names || !std::ranges::all_of(texts_, is_number)) names = texts_;
  std::ranges::sort(names);
  for (const std::string& text : texts_) {
    numbers_.push_back(names.empty() ? as_class_number(text).value_or(0)
                                     : std::ranges::lower_bound(names, text) - names.begin());
    field_.classes = std::max(field_.classes.value_or(0), numbers_.back() + 1);
  }
}

void NumericTargets::add(double target) {
  are_whole_ = are_whole_ && is_class_number(target);
  greatest_ = std::max(greatest_, target);
}

Setting NumericTargets::classes() const {
  return are_whole_ ? Setting(static_cast<int64_t>(greatest_) + 1) : Setting();
}

Field numeric_target(const Setting& classes) {
  Field field{.name = "target", .role = Field::Role::target};
  if (classes.is_null()) return field;
  field.type.dtype = DType::int64;
  field.classes = classes.integer();
  return field;
}

void write_target(const Field& field, double target, std::byte* out) {
  if (field.type.dtype == DType::float32) {
    *reinterpret_cast<float*>(out) = static_cast<float>(target);
  } else if (is_class_number(target)) {
    *reinterpret_cast<int64_t*>(out) = static_cast<int64_t>(target);
  } else {
    throw BadSample(fmt::format(
        "the target is {}, but those for training are all whole numbers from 0", target));
  }
}

}  // namespace tutti
