#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/options/registry.h"
#include "core/shape.h"

namespace tutti {

/// One named tensor that every sample has.
struct Field {
  enum class Role : uint8_t { input, target };

  std::string name;
  Role role = Role::input;
  TensorType type;  ///< Of one sample, so without a batch axis.
  /// Whether this is an image as decoders give it: uint8[H, W, C], before `to_tensor`.
  bool is_pixels = false;
  /// Where the format itself keeps every value in [0, classes).
  std::optional<int64_t> classes;
  /// For one int64 label, what the classes are called, if the format names them.
  std::vector<std::string> class_names;
  /// Whether the first axis is a sequence that ends in padding, of which a batch may have less.
  bool is_padded = false;
  /// Whether this holds a label for each pixel of the first input.
  bool is_mask = false;

  bool operator==(const Field&) const = default;
};
using Fields = std::vector<Field>;

/// "input: float32[1, 28, 28], target: int64[]"
std::string to_string(const Fields& fields);
/// Those of the first field that has any.
std::vector<std::string> class_names(const Fields& fields);

/// The class that a label stands for by itself, if it is a whole number and not negative.
std::optional<int64_t> as_class_number(std::string_view label);

/// At least one sample, each to be read by its index, from any number of threads at once.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t size() const = 0;
  /// At least one input, and then the targets.
  virtual const Fields& fields() const = 0;
  /// Writes one field of one sample, in row-major order.
  virtual void read(int64_t sample, size_t field, std::byte* out) const = 0;
  /// Where fields are padded, the length that a batch with this sample must have at least. Each
  /// different one costs a compiled program, so there should be few.
  virtual int64_t padded_length(int64_t /*sample*/) const { return 0; }
  /// Whether each sample goes on where the one before it ends.
  virtual bool is_stream() const { return false; }
  /// Where labels are text, a sample's as it is written. It is the last field.
  virtual std::optional<std::string_view> label_text(int64_t /*sample*/) const {
    return std::nullopt;
  }
  /// A short text that changes with the content, but not with where that is stored. It is cheap for
  /// data of any size, so of a large file it sees only parts.
  virtual std::string fingerprint() const = 0;
  /// Where to find a sample's field, for a message: "/data/y.npy, sample 17".
  virtual std::string locate(int64_t sample, size_t field) const = 0;
};

/// The choices for the key `format`.
Registry<Dataset>& data_formats();

/// What a field's numbers stand for, in a message.
enum class Numbering : bool { classes, tokens };

/// Throws an `InputError` with the file, sample and value of the first element of a field that is
/// neither in [0, classes) nor `ignored`. It throws one too if the field does not hold integers.
void check_labels(const Dataset& dataset, size_t field, int64_t classes,
                  std::optional<int64_t> ignored = std::nullopt,
                  Numbering numbering = Numbering::classes);
/// The same for the first that is neither from `least` to 1 nor `ignored`, in a field of any type.
void check_unit_range(const Dataset& dataset, size_t field, double least,
                      std::optional<int64_t> ignored = std::nullopt);

}  // namespace tutti
