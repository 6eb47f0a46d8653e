#pragma once

// Frozen weights in fewer bits: 16-bit floats, or blockwise quantisation to int8 or to QLoRA's
// 4-bit NormalFloat (NF4). A block is 64 consecutive elements, scaled by its largest magnitude.

#include <span>

#include "core/graph/storage.h"

namespace tutti {

enum class WeightFormat : uint8_t { bfloat16, float16, int8, nf4 };

inline constexpr int64_t kQuantizationBlock = 64;

/// What holds a weight of that shape: the 16-bit tensor, or else the blocks' codes and scales.
TensorTypes encoded_types(WeightFormat format, const Shape& shape);

/// Traces the float32 vector of a range of the weight's elements.
Tensor decode(WeightFormat format, const Tensors& parts, int64_t first, int64_t count);
/// The same for a CPU kernel, from the addresses of the parts.
void decode(WeightFormat format, std::span<std::byte* const> parts, int64_t first, int64_t count,
            float* out);

class EncodedStorage final : public Storage {
 public:
  EncodedStorage(const Variable& weight, WeightFormat format);

  static const EncodedStorage* of(const Variable& variable) {
    return dynamic_cast<const EncodedStorage*>(variable.storage());
  }
  WeightFormat format() const { return format_; }
  void load(const LazyTensor& whole) const override;

 private:
  std::string description() const override { return "stored in fewer bits"; }

  WeightFormat format_;
};

}  // namespace tutti
