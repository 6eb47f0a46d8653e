#include "io/data/dataset/labels.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "io/data/dataset/setting_json.h"
#include "io/data/dataset/words.h"

namespace tutti {
namespace {

bool is_class_number(double x) { return x >= 0 && x <= INT32_MAX && x == std::floor(x); }

/// Each class's first spelling, where that is not its plain number.
std::map<int64_t, std::string> odd_spellings(const std::vector<std::string>& labels) {
  std::map<int64_t, std::string> spellings;
  for (std::string label : labels) {
    const std::string written = label;
    std::ranges::replace(label, ',', '.');
    spellings.emplace(as_class_number(canonical(label)).value_or(0), written);
  }
  std::erase_if(spellings, [](const auto& one) { return one.second == std::to_string(one.first); });
  return spellings;
}

}  // namespace

int64_t LabelCollector::add(std::string_view label) {
  if (const auto found = ids_.find(label); found != ids_.end()) return found->second;
  texts_.emplace_back(label);
  return ids_[texts_.back()] = std::ssize(texts_) - 1;
}

Classes::Classes(std::vector<std::string> texts, Numerals numerals, bool are_text)
    : texts_(std::move(texts)),
      field_{.name = "target", .role = Field::Role::target, .type = {DType::int64, {}}} {
  std::vector<std::string> keys = texts_;
  const bool are_values = numerals == Numerals::numbers || numerals == Numerals::codes;
  if (are_values) std::ranges::transform(texts_, keys.begin(), canonical);
  const bool has_twins = are_text && std::set(keys.begin(), keys.end()).size() < keys.size();
  if (has_twins) keys = texts_;
  const int64_t bound =
      numerals == Numerals::codes ? std::max<int64_t>(1000, 10 * std::ssize(keys)) : INT64_MAX;
  const auto is_class = [&](const std::string& key) {
    return as_class_number(key).value_or(bound) < bound;
  };
  if (numerals != Numerals::names && !has_twins && std::ranges::all_of(keys, is_class)) {
    for (const std::string& key : keys) numbers_.push_back(as_class_number(key).value_or(0));
    field_.spellings = odd_spellings(texts_);
  } else {
    const auto is_number = [](const std::string& key) { return parse_number(key).has_value(); };
    const bool by_value = are_values && std::ranges::all_of(keys, is_number);
    std::map<std::pair<double, std::string_view>, std::vector<size_t>> ids_of_classes;
    for (size_t id = 0; id < keys.size(); ++id)
      ids_of_classes[{by_value ? parse_number(keys[id]).value_or(0) : 0, keys[id]}].push_back(id);
    numbers_.resize(keys.size());
    for (const auto& [key, ids] : ids_of_classes) {
      for (const size_t id : ids) numbers_[id] = std::ssize(field_.class_names);
      field_.class_names.push_back(texts_[ids.front()]);
    }
  }
  if (!numbers_.empty()) field_.classes = std::ranges::max(numbers_) + 1;
}

std::vector<int64_t> some_labels(const Dataset& dataset) {
  constexpr size_t kEnough = 4;  // Three classes, and one label that the loss ignores.
  const Fields& fields = dataset.fields();
  const Field& field = fields.back();
  if (std::ranges::count(fields, Field::Role::target, &Field::role) != 1 || field.is_packed ||
      field.type.dtype != DType::int64 || !field.class_names.empty())
    return {};
  if (field.classes == 2) return {0, 1};
  std::set<int64_t> found;
  const auto note = [&](int64_t label) {
    if (label >= 0 && found.size() < kEnough) found.insert(label);
  };
  if (field.is_encoded) {
    for (const auto& [label, place] : dataset.mask_labels()) note(label);
    return {found.begin(), found.end()};
  }
  std::vector<int64_t> labels(field.type.count());
  for (int64_t sample = 0; sample < dataset.size() && found.size() < kEnough; ++sample) {
    try {
      dataset.read(sample, fields.size() - 1, reinterpret_cast<std::byte*>(labels.data()));
    } catch (const BadSample&) {
      continue;  // Loading it will say what is wrong.
    }
    std::ranges::for_each(labels, note);
  }
  return {found.begin(), found.end()};
}

void NumericTargets::add(double target) {
  are_whole_ = are_whole_ && is_class_number(target);
  greatest_ = std::max(greatest_, target);
}

void NumericTargets::add(double target, std::string_view text) {
  // Greater numbers are seldom classes, and a model's file is no place for a list of quantities.
  constexpr double kMostClasses = 1000;
  add(target);
  if (are_whole_ && greatest_ <= kMostClasses) {
    spellings_.try_emplace(static_cast<int64_t>(target), text);
  } else {
    spellings_.clear();
  }
}

Setting NumericTargets::spellings() const {
  std::vector<Setting> texts;
  for (const auto& [number, text] : spellings_) texts.emplace_back(text);
  return Setting::list(std::move(texts));
}

Setting NumericTargets::classes() const {
  return are_whole_ ? Setting(static_cast<int64_t>(greatest_) + 1) : Setting();
}

Field numeric_target(const Setting& classes, const Setting& spellings) {
  Field field{.name = "target", .role = Field::Role::target};
  if (classes.is_null()) return field;
  field.type.dtype = DType::int64;
  field.classes = classes.integer();
  field.spellings = odd_spellings(texts_of(spellings));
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

bool spells_nan(std::string_view label) {
  return label == "nan" || label == "NaN" || label == "<NA>";
}

void refuse_gap_among_numbers(const std::vector<std::string>& labels, const Setting& blamed) {
  const auto is_word = [](const std::string& label) { return !parse_number(label); };
  if (labels.size() < 2 || std::ranges::count_if(labels, is_word) != 1) return;
  const std::string& word = *std::ranges::find_if(labels, is_word);
  if (!spells(word, "none") && !spells(word, "null") && !spells(word, "na")) return;
  blamed.reject(
      fmt::format("the labels are numbers but for '{}'; leave its samples out, or if it is a class "
                  "give it a number",
                  word));
}

bool may_be_label(const std::vector<std::string>& class_names, std::string_view word) {
  return class_names.empty() ? as_class_number(canonical(word)).has_value()
                             : std::ranges::count(class_names, word) > 0;
}

}  // namespace tutti
