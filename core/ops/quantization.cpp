#include "core/ops/quantization.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "core/base/half.h"
#include "core/ops/ops.h"

namespace tutti {
namespace {

/// Quantiles of a normal distribution, with an exact zero (Dettmers et al., 2023).
constexpr std::array kNf4Levels{-1.0F,        -0.6961928F,  -0.52507305F, -0.3949175F,
                                -0.28444138F, -0.18477343F, -0.09105004F, 0.0F,
                                0.0795803F,   0.1609302F,   0.2461123F,   0.33791524F,
                                0.44070983F,  0.562617F,    0.72295684F,  1.0F};
/// The two levels that each byte stands for. Its low half comes first.
constexpr auto kNf4Pairs = [] {
  std::array<float, 512> pairs{};
  for (size_t byte = 0; byte < 256; ++byte) {
    pairs[2 * byte] = kNf4Levels[byte % 16];
    pairs[(2 * byte) + 1] = kNf4Levels[byte / 16];
  }
  return pairs;
}();
constexpr float kInt8Peak = 127;

bool is_quantized(WeightFormat format) {
  return format == WeightFormat::int8 || format == WeightFormat::nf4;
}

int64_t code_bytes(WeightFormat format) {
  return format == WeightFormat::nf4 ? kQuantizationBlock / 2 : kQuantizationBlock;
}

using WeightBlock = std::span<const float, kQuantizationBlock>;

/// What a code of 1 stands for. It is NaN if any element is not finite, and so is all the block.
float scale_of(WeightFormat format, WeightBlock block) {
  float largest = 0;
  float taint = 0;
  for (const float x : block) {
    largest = std::max(largest, std::abs(x));
    taint += x * 0;
  }
  return (format == WeightFormat::int8 ? largest / kInt8Peak : largest) + taint;
}

void encode_block(WeightFormat format, WeightBlock block, uint8_t* codes) {
  const float scale = scale_of(format, block);
  std::array<float, kQuantizationBlock> scaled{};
  if (scale > 0) std::ranges::transform(block, scaled.begin(), [&](float x) { return x / scale; });
  if (format == WeightFormat::int8) {
    for (const float x : scaled) *codes++ = static_cast<uint8_t>(std::lrint(x));
    return;
  }
  std::array<int, kQuantizationBlock> levels{};
  for (size_t level = 1; level < kNf4Levels.size(); ++level) {
    const float boundary = (kNf4Levels[level - 1] + kNf4Levels[level]) / 2;
    for (size_t i = 0; i < scaled.size(); ++i) levels[i] += scaled[i] > boundary ? 1 : 0;
  }
  for (size_t i = 0; i < levels.size(); i += 2)
    *codes++ = static_cast<uint8_t>(levels[i] + (16 * levels[i + 1]));
}

/// A tensor with a row for each of the weight's blocks, which `fill` writes.
template <typename Fill>
LazyTensor per_block(const LazyTensor& weight, const TensorType& type, Fill fill) {
  const int64_t width = type.count() / type.shape[0];
  return {type,
          [=, floats = weight.cast(DType::float32)](int64_t first, int64_t count, std::byte* out) {
            const int64_t begin = first / width;
            const int64_t blocks = ceil_div(first + count, width) - begin;
            const Tensor rows = Tensor::empty({type.dtype, {blocks, width}});
            // Chunks are whole blocks.
            floats.part(begin * kQuantizationBlock, {blocks * kQuantizationBlock})
                .for_each_chunk([&](int64_t start, const Tensor& chunk) {
                  const std::span values = chunk.elements<const float>();
                  for (int64_t i = 0; i < chunk.count(); i += kQuantizationBlock) {
                    const int64_t row = (start + i) / kQuantizationBlock;
                    fill(values.subspan(i).template first<kQuantizationBlock>(),
                         rows.data() + (row * width * size_of(type.dtype)));
                  }
                });
            LazyTensor(rows).read(first - (begin * width), count, out);
          }};
}

Variables encoded_parts(const Variable& weight, WeightFormat format) {
  Variables parts;
  for (const TensorType& type : encoded_types(format, weight.type().shape))
    parts.emplace_back(weight.name() + (parts.empty() ? "" : ".scales"), type, weight.backend());
  return parts;
}

void decode_block(WeightFormat format, const std::byte* codes, float scale, float* out) {
  if (format == WeightFormat::int8) {
    for (int64_t i = 0; i < kQuantizationBlock; ++i)
      out[i] = static_cast<float>(static_cast<int8_t>(codes[i])) * scale;
    return;
  }
  for (int64_t i = 0; i < kQuantizationBlock / 2; ++i)
    std::copy_n(&kNf4Pairs[2 * static_cast<size_t>(codes[i])], 2, out + (2 * i));
  for (int64_t i = 0; i < kQuantizationBlock; ++i) out[i] *= scale;
}

}  // namespace

TensorTypes encoded_types(WeightFormat format, const Shape& shape) {
  if (!is_quantized(format))
    return {{format == WeightFormat::bfloat16 ? DType::bfloat16 : DType::float16, shape}};
  const int64_t blocks = ceil_div(element_count(shape), kQuantizationBlock);
  return {{format == WeightFormat::int8 ? DType::int8 : DType::uint8, {blocks, code_bytes(format)}},
          {DType::float32, {blocks}}};
}

Tensor decode(WeightFormat format, const Tensors& parts, int64_t first, int64_t count) {
  if (!is_quantized(format))
    return cast(slice(flatten(parts[0]), 0, first, first + count), DType::float32);
  const int64_t begin = first / kQuantizationBlock;
  const int64_t end = ceil_div(first + count, kQuantizationBlock);
  const Tensor codes = slice(parts[0], 0, begin, end);
  static const Tensor kPairs = Tensor::from<float>({256, 2}, {kNf4Pairs.begin(), kNf4Pairs.end()});
  const Tensor levels = format == WeightFormat::int8
                            ? cast(codes, DType::float32)
                            : flatten(take(kPairs, 0, cast(codes, DType::int32)), 1);
  const int64_t skipped = first - (begin * kQuantizationBlock);
  return slice(flatten(levels * unsqueeze(slice(parts[1], 0, begin, end), 1)), 0, skipped,
               skipped + count);
}

void decode(WeightFormat format, std::span<std::byte* const> parts, int64_t first, int64_t count,
            float* out) {
  if (!is_quantized(format)) {
    const uint16_t* bits = reinterpret_cast<const uint16_t*>(parts[0]) + first;
    if (format == WeightFormat::bfloat16) {
      std::transform(bits, bits + count, out, [](uint16_t x) { return from_bfloat16(x); });
    } else {
      std::transform(bits, bits + count, out, [](uint16_t x) { return from_float16(x); });
    }
    return;
  }
  const auto* scales = reinterpret_cast<const float*>(parts[1]);
  while (count > 0) {
    const int64_t block = first / kQuantizationBlock;
    const int64_t skipped = first % kQuantizationBlock;
    const int64_t taken = std::min(count, kQuantizationBlock - skipped);
    const std::byte* codes = parts[0] + (block * code_bytes(format));
    if (taken == kQuantizationBlock) {
      decode_block(format, codes, scales[block], out);
    } else {
      std::array<float, kQuantizationBlock> whole{};
      decode_block(format, codes, scales[block], whole.data());
      std::copy_n(whole.begin() + skipped, taken, out);
    }
    first += taken;
    count -= taken;
    out += taken;
  }
}

EncodedStorage::EncodedStorage(const Variable& weight, WeightFormat format)
    : Storage(encoded_parts(weight, format)), format_(format) {}

void EncodedStorage::load(const LazyTensor& whole) const {
  if (!is_quantized(format_)) return parts()[0].load(whole);
  parts()[0].load(per_block(whole, parts()[0].type(), [format = format_](auto block, auto* row) {
    encode_block(format, block, reinterpret_cast<uint8_t*>(row));
  }));
  parts()[1].load(per_block(whole, parts()[1].type(), [format = format_](auto block, auto* row) {
    *reinterpret_cast<float*>(row) = scale_of(format, block);
  }));
}

}  // namespace tutti
