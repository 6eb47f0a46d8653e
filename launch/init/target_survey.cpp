#include "launch/init/target_survey.h"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

#include "core/graph/tensor.h"

namespace tutti {

int64_t white_of(const Dataset& data) {
  return data.mask_labels().contains(UINT16_MAX) ? UINT16_MAX : UINT8_MAX;
}

bool ignores_white(const Dataset& data) {
  const std::map<int64_t, std::string> labels = data.mask_labels();
  const int64_t white = white_of(data);
  const auto are_near = [&](const auto& low, const auto& high) {
    return 2 * std::ssize(labels) * (high.first - low.first) < white;
  };
  return labels.contains(white) && std::ranges::adjacent_find(labels, are_near) != labels.end();
}

std::set<int64_t> labels_in(const Dataset& data) {
  std::set<int64_t> labels;
  if (data.fields().back().is_mask) {
    for (const auto& [label, place] : data.mask_labels()) labels.insert(label);
    return labels;
  }
  const Tensor target = Tensor::empty(data.fields().back().type);
  for (int64_t sample = 0; sample < data.size(); ++sample) {
    data.read(sample, data.fields().size() - 1, target.data());
    for (const double label : target.values()) labels.insert(static_cast<int64_t>(label));
  }
  return labels;
}

bool is_quantity(const Dataset& table) {
  const Field& target = table.fields().back();
  if (!target.class_names.empty() || table.label_text(0)) return false;
  if (is_floating(target.type.dtype)) return true;
  std::set<int64_t> labels = labels_in(table);
  labels.erase(0);
  return !labels.empty() &&
         (*labels.rbegin() > std::ssize(labels) || 2 * std::ssize(labels) > table.size());
}

void require_class_numbers(const Dataset& data, const std::filesystem::path& path,
                           int64_t known_classes) {
  const TensorType& type = data.fields().back().type;
  if (!is_integer(type.dtype) || type.count() != 1) return;
  std::set<int64_t> labels = labels_in(data);
  labels.erase(kIgnoredLabel);
  if (labels.empty()) return;
  const bool are_dense = *labels.begin() <= 1 && *labels.rbegin() < 2 * std::ssize(labels);
  if (*labels.begin() >= 0 && (are_dense || *labels.rbegin() < known_classes)) return;
  throw InputError(fmt::format(
      "the targets in {} are {} different whole numbers from {} to {}; number classes from 0, or "
      "save a quantity as floats",
      path.string(), labels.size(), *labels.begin(), *labels.rbegin()));
}

Flags flags_in(const Dataset& data) {
  const Field& field = data.fields().back();
  if (field.type.rank() > 1 || field.is_padded ||
      (is_integer(field.type.dtype) && field.type.count() == 1))
    return Flags::none;
  const Tensor target = Tensor::empty(field.type);
  bool is_one_hot = field.type.count() > 1;
  for (int64_t sample = 0; sample < data.size(); ++sample) {
    data.read(sample, data.fields().size() - 1, target.data());
    const std::vector<double> values = target.values();
    const int64_t ones = std::ranges::count(values, 1);
    if (ones + std::ranges::count(values, 0) != std::ssize(values)) return Flags::none;
    is_one_hot = is_one_hot && ones == 1;
  }
  return is_one_hot ? Flags::one_hot : Flags::independent;
}

bool has_signs(const Dataset& table) {
  const Field& target = table.fields().back();
  if (target.type != TensorType{DType::float32, {}} || !target.scale.means.empty()) return false;
  for (int64_t sample = 0; sample < table.size(); ++sample) {
    float number = 0;
    table.read(sample, table.fields().size() - 1, reinterpret_cast<std::byte*>(&number));
    if (number != -1 && number != 0 && number != 1) return false;
  }
  return true;
}

int64_t outputs_for(const Dataset& data) {
  const Field& target = data.fields().back();
  if (!target.class_names.empty()) return std::ssize(target.class_names);
  if (is_floating(target.type.dtype) || flags_in(data) != Flags::none) return target.type.count();
  if (target.classes) return *target.classes;
  std::set<int64_t> labels = labels_in(data);
  if (target.is_mask && ignores_white(data)) labels.erase(white_of(data));
  labels.insert(1);
  return *labels.rbegin() + 1;
}

std::optional<ClassShares> class_shares(const Dataset& data) {
  const Field& target = data.fields().back();
  if (target.role != Field::Role::target || !is_integer(target.type.dtype) ||
      target.type.count() != 1 || target.is_mask)
    return std::nullopt;
  std::map<int64_t, double> counts;
  const Tensor label = Tensor::empty(target.type);
  for (int64_t sample = 0; sample < data.size(); ++sample) {
    data.read(sample, data.fields().size() - 1, label.data());
    ++counts[label.item().integer()];
  }
  const auto [rarest, largest] =
      std::ranges::minmax_element(counts, {}, [](const auto& entry) { return entry.second; });
  return ClassShares{std::ssize(counts),
                     target.class_names.empty() ? std::to_string(rarest->first)
                                                : target.class_names[rarest->first],
                     rarest->second / static_cast<double>(data.size()),
                     largest->second / rarest->second};
}

}  // namespace tutti
