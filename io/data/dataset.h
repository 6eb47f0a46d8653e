#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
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
};
using Fields = std::vector<Field>;

/// "input: float32[1, 28, 28], target: int64[]"
std::string to_string(const Fields& fields);

/// At least one sample, each to be read by its index, from any number of threads at once.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t size() const = 0;
  /// At least one input, and then the targets.
  virtual const Fields& fields() const = 0;
  /// Writes one field of one sample, in row-major order.
  virtual void read(int64_t sample, size_t field, std::byte* out) const = 0;
  /// A short text that changes with the content, but not with where that is stored. It is cheap for
  /// data of any size, so of a large file it sees only parts.
  virtual std::string fingerprint() const = 0;
  /// Where to find a sample's field, for a message: "/data/y.npy, sample 17".
  virtual std::string locate(int64_t sample, size_t field) const = 0;
};

/// `idx`, `npy` and `synthetic`, under the key `format`.
Registry<Dataset>& data_formats();

/// Throws an `InputError` with the file, sample and value of the first element of a field that is
/// neither in [0, classes) nor `ignored`. It throws one too if the field does not hold integers.
void check_labels(const Dataset& dataset, size_t field, int64_t classes,
                  std::optional<int64_t> ignored = std::nullopt);

}  // namespace tutti
