#include "io/data/dataset.h"

#include <fmt/format.h>

#include <utility>

#include "core/error.h"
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

}  // namespace tutti
