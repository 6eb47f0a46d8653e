#include "io/data/dataset/dataset.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <utility>

#include "core/base/error.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"
#include "io/data/dataset/setting_json.h"
#include "io/files/checksum.h"

namespace tutti {
namespace {

struct LabelRule {
  int64_t classes;
  std::optional<int64_t> ignored;
  Numbering numbering;
  std::optional<int64_t> needed;

  bool admits(auto value) const {
    return (std::cmp_greater_equal(value, 0) && std::cmp_less(value, classes)) ||
           (ignored && std::cmp_equal(value, *ignored));
  }
  [[noreturn]] void refuse(const std::string& place, auto value) const {
    if (ignored && std::cmp_equal(value, -100)) {
      throw InputError(fmt::format(
          "{}: -100 marks a place without a label, as in padding; leave loss.ignore_index at that, "
          "and not {}",
          place, *ignored));
    }
    throw InputError(fmt::format(
        fmt::runtime(numbering == Numbering::classes
                         ? "{}: the label {} is outside the model's {} classes, 0 to {}; mend the "
                           "data, or give the model more classes"
                         : "{}: the token {} is outside the model's vocabulary of {}, 0 to {}; "
                           "mend the data, or raise the model's 'vocabulary'{}"),
        place, +value, classes, classes - 1, needed ? fmt::format(" to {}", *needed) : ""));
  }
};

template <typename Integer>
void check_labels_of(const Dataset& dataset, size_t field, const LabelRule& rule) {
  std::vector<Integer> values(dataset.fields()[field].type.count());
  for (int64_t sample = 0; sample < dataset.size(); ++sample) {
    if (!read_if_valid(dataset, sample, field, reinterpret_cast<std::byte*>(values.data())))
      continue;
    for (const Integer value : values) {
      if (!rule.admits(value)) rule.refuse(dataset.locate(sample, field), value);
    }
  }
}

}  // namespace

std::string to_string(const Fields& fields) {
  std::string text;
  for (const Field& field : fields) {
    if (field.role == Field::Role::mixture) continue;
    text += fmt::format("{}{}: {}", text.empty() ? "" : ", ", field.name, to_string(field.type));
  }
  return text;
}

bool fit_alike(const Field& a, const Field& b) {
  TensorType type = a.type;
  if (((a.is_padded && b.is_padded) || b.is_packed) && a.type.rank() > 0 && b.type.rank() > 0)
    type.shape.at(0) = b.type.shape[0];
  return a.role == b.role && type == b.type;
}

std::vector<std::string> class_names(const Fields& fields) {
  for (const Field& field : fields) {
    if (!field.class_names.empty()) return field.class_names;
  }
  return {};
}

Scale target_scale(const Fields& fields) {
  const auto target = std::ranges::find(fields, Field::Role::target, &Field::role);
  return target == fields.end() ? Scale() : target->scale;
}

std::optional<int64_t> as_class_number(std::string_view label) {
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(label.data(), label.data() + label.size(), number);
  if (error != std::errc() || end != label.data() + label.size()) return std::nullopt;
  return number;
}

void Dataset::read_fields(int64_t sample, std::span<std::byte* const> out) const {
  for (size_t field = 0; field < out.size(); ++field) {
    if (out[field] != nullptr) read(sample, field, out[field]);
  }
}

Image Dataset::image(int64_t /*sample*/, size_t field) const {
  throw Error(fmt::format("the field '{}' is encoded, so its format must override Dataset::image",
                          fields()[field].name));
}

Dataset::ColumnReader Dataset::column(const std::string& name) const {
  throw InputError(
      fmt::format("only a table has columns, such as '{}', and this data is not one", name));
}

bool is_table_format(const std::string& name) {
  return data_formats().find(name) != nullptr &&
         data_formats().traits_of<FormatTraits>(Setting::map({{"format", name}})).is_table;
}

const Setting* Opening::fitted(const Setting& settings) const {
  const std::string& format = settings["format"].text();
  const bool applies =
      preparation != nullptr && (format == preparation->format ||
                                 (is_table_format(format) && is_table_format(preparation->format)));
  return applies ? &preparation->fitted : nullptr;
}

std::shared_ptr<const Index> Opening::index(const Setting& settings,
                                            const std::function<std::string()>& stamp,
                                            const std::function<Index()>& make) const {
  if (indexes == nullptr) return std::make_shared<Index>(make());
  const auto whole_stamp = [&] {
    const Setting* trained = fitted(settings);
    return checksum(fmt::format("{} {} {} {} {}", to_string(settings), skips_bad_samples, version,
                                stamp(), trained != nullptr ? to_json(*trained) : ""));
  };
  return indexes->get(settings.name(), whole_stamp, make);
}

void Opening::tolerate(const std::string& place, const BadSample& fault) const {
  if (!skips_bad_samples) throw BadSample(fmt::format("{}: {}", place, fault.what()));
}

bool read_if_valid(const Dataset& dataset, int64_t sample, size_t field, std::byte* out) {
  try {
    dataset.read(sample, field, out);
    return true;
  } catch (const BadSample&) {
    return false;
  }
}

void refuse_black_and_white(const std::map<int64_t, std::string>& labels, std::string_view fate) {
  if (labels.size() != 2 || !labels.contains(0) || !labels.contains(255)) return;
  throw InputError(
      fmt::format("{}: the masks are black and white, and white is the label 255, which {}; set "
                  "'mask_threshold: 127' to make it the label 1",
                  labels.at(255), fate));
}

void check_labels(const Dataset& dataset, size_t field, int64_t classes,
                  std::optional<int64_t> ignored, Numbering numbering) {
  const Field& labels = dataset.fields().at(field);
  if (labels.classes && *labels.classes <= classes) return;
  const LabelRule rule{classes, ignored, numbering, labels.classes};
  if (labels.is_encoded) {
    const std::map<int64_t, std::string> found = dataset.mask_labels();
    if (!rule.admits(255)) refuse_black_and_white(found, "the model has no class for");
    for (const auto& [label, place] : found) {
      if (!rule.admits(label)) rule.refuse(place, label);
    }
    return;
  }
  switch (labels.type.dtype) {
    case DType::int8: return check_labels_of<int8_t>(dataset, field, rule);
    case DType::int16: return check_labels_of<int16_t>(dataset, field, rule);
    case DType::int32: return check_labels_of<int32_t>(dataset, field, rule);
    case DType::int64: return check_labels_of<int64_t>(dataset, field, rule);
    case DType::boolean:
    case DType::uint8: return check_labels_of<uint8_t>(dataset, field, rule);
    case DType::uint16: return check_labels_of<uint16_t>(dataset, field, rule);
    case DType::uint32: return check_labels_of<uint32_t>(dataset, field, rule);
    case DType::uint64: return check_labels_of<uint64_t>(dataset, field, rule);
    default:
      throw InputError(
          fmt::format("{}: labels must be integers, not {}; save an array's as int64, or "
                      "list a table's target in 'categorical'",
                      dataset.locate(0, field), name_of(labels.type.dtype)));
  }
}

void check_one_hot(const Dataset& dataset, size_t field) {
  const Untraced now;
  const Tensor target = Tensor::empty(dataset.fields().at(field).type);
  const int64_t classes = target.size(-1);
  for (int64_t sample = 0; sample < dataset.size(); ++sample) {
    if (!read_if_valid(dataset, sample, field, target.data())) continue;
    const std::vector<double> values = target.values();
    for (auto row = values.begin(); row != values.end(); row += classes) {
      if (std::count(row, row + classes, 1) == 1 &&
          std::count(row, row + classes, 0) == classes - 1)
        continue;
      throw InputError(fmt::format(
          "{}: the target is neither a class number nor one-hot; for probabilities of classes set "
          "'loss: kl_divergence', for a set of labels 'loss: binary_cross_entropy', or to predict "
          "numbers 'loss: mse'",
          dataset.locate(sample, field)));
    }
  }
}

void check_unit_range(const Dataset& dataset, size_t field, double least,
                      std::optional<int64_t> ignored) {
  constexpr int64_t kBlockElements = 1 << 20;
  const Field& targets = dataset.fields().at(field);
  if (targets.is_encoded) return check_labels(dataset, field, 2, ignored);
  const int64_t count = targets.type.count();
  if (count == 0 || (targets.classes && *targets.classes <= 2)) return;
  const Untraced now;
  const int64_t block_samples = std::max<int64_t>(kBlockElements / count, 1);
  for (int64_t first = 0; first < dataset.size(); first += block_samples) {
    const int64_t samples = std::min(block_samples, dataset.size() - first);
    const Tensor block = Tensor::empty({targets.type.dtype, {samples * count}});
    for (int64_t i = 0; i < samples; ++i) {
      std::byte* out = block.data() + (i * targets.type.bytes());
      if (!read_if_valid(dataset, first + i, field, out)) std::memset(out, 0, targets.type.bytes());
    }
    Tensor numbers = cast(block, DType::float32);
    if (ignored) numbers = where(equal(numbers, *ignored), 0, numbers);
    const auto fits = [least](double value) { return value >= least && value <= 1; };
    if (fits(min(numbers).item().real()) && fits(max(numbers).item().real())) continue;
    const std::vector<double> values = numbers.values();
    const auto stray = std::ranges::find_if_not(values, fits);
    throw InputError(fmt::format(
        "{}: the target {} is outside the loss's range, {} to 1; store 1 for yes and 0 for no, or "
        "for more classes use cross_entropy with an output for each",
        dataset.locate(first + ((stray - values.begin()) / count), field),
        static_cast<float>(*stray), least));
  }
}

}  // namespace tutti
