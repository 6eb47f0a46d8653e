#include "train/tasks/label_meaning.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "io/data/dataset/words.h"

namespace tutti {
namespace {

/// Labels such as -1, 0 and 1 become the classes 0, 1 and 2, and it is those that the loss sees.
void require_ignored_as_spelt(const std::vector<std::string>& names, int64_t ignored) {
  const auto is_number = [](const std::string& name) { return parse_number(name).has_value(); };
  if (!std::ranges::all_of(names, is_number)) return;
  const auto place = std::ranges::find(names, static_cast<double>(ignored),
                                       [](const auto& name) { return parse_number(name); }) -
                     names.begin();
  if (place == std::ssize(names) || place == ignored) return;
  throw InputError(fmt::format(
      "loss.ignore_index is {0}, but the label {0} has become the class {1}, and would be trained "
      "on; leave those labels empty, so that their samples are left out, or if it is a class, set "
      "another ignore_index",
      ignored, place));
}

}  // namespace

void require_meaningful_labels(const Dataset& dataset, size_t field, const TargetRange& range,
                               bool has_teacher) {
  const Field& labels = dataset.fields().at(field);
  // Images without labels are often kept in a folder of one class, which only a teacher can use.
  if (labels.class_names.size() == 1 && labels.type.rank() == 0 && !has_teacher) {
    throw InputError(fmt::format(
        "data.train: every sample has the class '{}', so there is nothing to learn; if that is a "
        "folder with a folder for each class, name it as 'path'",
        labels.class_names[0]));
  }
  if (!range.ignored) return;
  if (labels.is_encoded && range.ignored == 255)
    refuse_black_and_white(dataset.mask_labels(), "the loss ignores");
  if (labels.type.rank() == 0) require_ignored_as_spelt(labels.class_names, *range.ignored);
}

bool spells_no_as_minus_one(const Dataset& dataset, size_t field, const TargetRange& range) {
  const Field& labels = dataset.fields().at(field);
  if (range.least >= 0 || labels.classes || labels.is_encoded) return false;
  const Tensor target = Tensor::empty(labels.type);
  for (int64_t sample = 0; sample < dataset.size(); ++sample) {
    if (!read_if_valid(dataset, sample, field, target.data())) continue;
    for (const double value : target.values()) {
      if (value == 0 || value == -1) return value == -1;
    }
  }
  return false;
}

std::optional<size_t> evident_positive(const std::vector<std::string>& names) {
  if (parse_number(names[0]) && parse_number(names[1])) return parse_number(names[0]) == 1 ? 0 : 1;
  for (size_t i = 0; i < 2; ++i) {
    const auto is_it = [&](const char* word) { return spells(names[i], word); };
    if (std::ranges::any_of(std::array{"yes", "y", "true", "t", "positive", "pos", "spam"}, is_it))
      return i;
  }
  return std::nullopt;
}

}  // namespace tutti
