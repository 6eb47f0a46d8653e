#include "io/data/dataset.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "core/error.h"
#include "core/ops.h"
#include "core/trace.h"
#include "io/data/idx.h"
#include "io/data/lines.h"
#include "io/data/npy.h"
#include "io/data/synthetic.h"
#include "io/data/token_stream.h"

namespace tutti {
namespace {

template <typename Integer>
void check_labels_of(const Dataset& dataset, size_t field, int64_t classes,
                     std::optional<int64_t> ignored, Numbering numbering) {
  std::vector<Integer> values(dataset.fields()[field].type.count());
  for (int64_t sample = 0; sample < dataset.size(); ++sample) {
    dataset.read(sample, field, reinterpret_cast<std::byte*>(values.data()));
    for (const Integer value : values) {
      if (std::cmp_greater_equal(value, 0) && std::cmp_less(value, classes)) continue;
      if (ignored && std::cmp_equal(value, *ignored)) continue;
      throw InputError(fmt::format(
          fmt::runtime(numbering == Numbering::classes
                           ? "{}: the label {} is outside the model's {} classes, 0 to {}; mend "
                             "the data, or give the model more classes"
                           : "{}: the token {} is outside the model's vocabulary of {}, 0 to {}; "
                             "mend the data, or give the model a larger one"),
          dataset.locate(sample, field), +value, classes, classes - 1));
    }
  }
}

}  // namespace

std::string to_string(const Fields& fields) {
  std::string text;
  for (const Field& field : fields) {
    text += fmt::format("{}{}: {}", text.empty() ? "" : ", ", field.name, to_string(field.type));
  }
  return text;
}

std::vector<std::string> class_names(const Fields& fields) {
  for (const Field& field : fields) {
    if (!field.class_names.empty()) return field.class_names;
  }
  return {};
}

std::optional<int64_t> as_class_number(std::string_view label) {
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(label.data(), label.data() + label.size(), number);
  if (error != std::errc() || end != label.data() + label.size()) return std::nullopt;
  return number;
}

Registry<Dataset>& data_formats() {
  static Registry<Dataset> formats = [] {
    Registry<Dataset> registry("data format", "format");
    add_idx_format(registry);
    add_npy_format(registry);
    add_token_stream_formats(registry);
    add_lines_format(registry);
    add_synthetic_formats(registry);
    return registry;
  }();
  return formats;
}

void check_labels(const Dataset& dataset, size_t field, int64_t classes,
                  std::optional<int64_t> ignored, Numbering numbering) {
  const Field& labels = dataset.fields().at(field);
  if (labels.classes && *labels.classes <= classes) return;
  switch (labels.type.dtype) {
    case DType::int8: return check_labels_of<int8_t>(dataset, field, classes, ignored, numbering);
    case DType::int16: return check_labels_of<int16_t>(dataset, field, classes, ignored, numbering);
    case DType::int32: return check_labels_of<int32_t>(dataset, field, classes, ignored, numbering);
    case DType::int64: return check_labels_of<int64_t>(dataset, field, classes, ignored, numbering);
    case DType::boolean:
    case DType::uint8: return check_labels_of<uint8_t>(dataset, field, classes, ignored, numbering);
    case DType::uint16:
      return check_labels_of<uint16_t>(dataset, field, classes, ignored, numbering);
    case DType::uint32:
      return check_labels_of<uint32_t>(dataset, field, classes, ignored, numbering);
    case DType::uint64:
      return check_labels_of<uint64_t>(dataset, field, classes, ignored, numbering);
    default:
      throw InputError(fmt::format("{}: labels must be integers, not {}; save them as int64",
                                   dataset.locate(0, field), name_of(labels.type.dtype)));
  }
}

void check_unit_range(const Dataset& dataset, size_t field, double least,
                      std::optional<int64_t> ignored) {
  constexpr int64_t kBlockElements = 1 << 20;
  const Field& targets = dataset.fields().at(field);
  const int64_t count = targets.type.count();
  if (count == 0 || (targets.classes && *targets.classes <= 2)) return;
  const Untraced now;
  const int64_t stretch = std::max<int64_t>(kBlockElements / count, 1);
  for (int64_t first = 0; first < dataset.size(); first += stretch) {
    const int64_t samples = std::min(stretch, dataset.size() - first);
    const Tensor block = Tensor::empty({targets.type.dtype, {samples * count}});
    for (int64_t i = 0; i < samples; ++i)
      dataset.read(first + i, field, block.data() + (i * targets.type.bytes()));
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
