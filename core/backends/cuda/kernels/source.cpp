#include "core/backends/cuda/kernels/source.h"

#include <xxhash.h>

#include <array>
#include <cmath>

namespace tutti::cuda {
namespace {

constexpr std::string_view kPrelude =
#include "core/backends/cuda/kernels/prelude.cuh.inc"
    ;

constexpr std::array kScalarOps{
#define TUTTI_ROW(name, ...) ScalarOp::name,
    TUTTI_SCALAR_OPS(TUTTI_ROW)
#undef TUTTI_ROW
};

/// Half of int's range is left for the steps that loops take past their ends.
bool fits_int(const Operand& operand) {
  constexpr int64_t kLimit = 1 << 30;
  int64_t span = 0;
  for (size_t axis = 0; axis < operand.type.shape.size(); ++axis) {
    span += std::abs(operand.layout.strides[axis]) * (operand.type.shape[axis] - 1);
  }
  return std::max(span, operand.type.count()) < kLimit;
}

}  // namespace

const std::string& prelude() {
  static const std::string text = [] {
    std::string all(kPrelude);
    for (const ScalarOp scalar : kScalarOps) {
      const ScalarOpRow& row = row_of(scalar);
      const std::string_view parameters =
          std::array{"T a", "T a, T b", "T a, T b, T c"}.at(row.arity - 1);
      for (const auto& [family, formula] :
           {std::pair{"real", row.real_formula}, std::pair{"whole", row.integer_formula}}) {
        all += fmt::format("template <typename T> T {}_{}({}) {{ return T({}); }}\n", family,
                           row.name, parameters, formula);
      }
    }
    return all;
  }();
  return text;
}

std::string fingerprint(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

DType wide(DType dtype) {
  if (is_floating(dtype)) return is_half(dtype) ? DType::float32 : dtype;
  return is_unsigned(dtype) ? DType::uint64 : DType::int64;
}

std::string_view type_name(DType dtype) {
  switch (dtype) {
    case DType::boolean: return "Bool";
    case DType::int8: return "i8";
    case DType::int16: return "i16";
    case DType::int32: return "i32";
    case DType::int64: return "i64";
    case DType::uint8: return "u8";
    case DType::uint16: return "u16";
    case DType::uint32: return "u32";
    case DType::uint64: return "u64";
    case DType::float16: return "Half";
    case DType::bfloat16: return "BFloat";
    case DType::float32: return "float";
    case DType::float64: return "double";
  }
  return {};
}

std::string literal(Scalar value, DType dtype) {
  const std::string_view type = type_name(wide(dtype));
  if (!is_floating(dtype)) return fmt::format("{}({:#x}ULL)", type, value.natural());
  const double real = value.real();
  if (std::isnan(real)) return fmt::format("{}(not_a_number())", type);
  if (std::isinf(real)) return fmt::format("{}({}infinity())", type, real < 0 ? "-" : "");
  return fmt::format("{}({:.16e})", type, real);
}

std::string function_name(ScalarOp scalar, DType dtype) {
  return fmt::format("{}_{}<{}>", is_floating(dtype) ? "real" : "whole", row_of(scalar).name,
                     type_name(wide(dtype)));
}

std::string offset(const Operand& operand, const Coordinates& coordinates) {
  std::string sum;
  for (size_t axis = 0; axis < coordinates.size(); ++axis) {
    const int64_t stride = operand.layout.strides[axis];
    if (operand.type.shape[axis] == 1 || stride == 0) continue;
    sum += fmt::format("{}{} * {}", sum.empty() ? "" : " + ", coordinates[axis], stride);
  }
  return sum.empty() ? "0" : sum;
}

KernelWriter::KernelWriter(const Call& call) {
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    parameters_ += fmt::format("const {}* in{}, ", type_name(call.inputs[i].type.dtype), i);
  }
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    parameters_ += fmt::format("{}* out{}, ", type_name(call.outputs[i].type.dtype), i);
  }
  const bool is_small =
      std::ranges::all_of(call.inputs, fits_int) && std::ranges::all_of(call.outputs, fits_int);
  line("using Index = {};", is_small ? "i32" : "i64");
}

void KernelWriter::add(const std::string& text) {
  body_.append(2 * static_cast<size_t>(depth_), ' ').append(text).push_back('\n');
  if (text.ends_with('{')) ++depth_;
}

void KernelWriter::close_to(int depth) {
  while (depth_ > depth) {
    --depth_;
    add("}");
  }
}

Coordinates KernelWriter::unravel(std::string_view flat, const Shape& shape, const Axes& order,
                                  int64_t width) {
  Coordinates coordinates(shape.size(), "0");
  int64_t period = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis, width = 1) {
    const int64_t size = shape[*axis] / width;
    if (size <= 1) continue;
    coordinates[*axis] = fmt::format("{}{}", flat, *axis);
    line("const Index {} = digit({}, Index({}), Index({})) * {};", coordinates[*axis], flat, period,
         size, width);
    period *= size;
  }
  return coordinates;
}

Coordinates KernelWriter::one_thread_each(const Shape& shape, const Axes& order, int64_t width) {
  const int64_t threads = element_count(shape) / width;
  set_blocks(ceil_div(threads, kThreads));
  line("const Index i = Index(blockIdx.x) * kThreads + Index(threadIdx.x);");
  line("if (i >= {}) return;", threads);
  return unravel("i", shape, order, width);
}

Coordinates KernelWriter::one_thread_each(const Operand& operand) {
  return one_thread_each(operand.type.shape,
                         memory_order(operand.type.shape, operand.layout.strides));
}

Stage KernelWriter::finish(std::string_view kind) {
  close_to(1);
  const std::string rest = fmt::format(
      "({}char* workspace, Fault* fault, u32* counters) {{\n{}}}\n", parameters_, body_);
  std::string name = fmt::format("{}_{}", kind, fingerprint(rest));
  std::string text = "extern \"C\" __global__ void __launch_bounds__(kThreads) " + name + rest;
  return {{std::move(name), std::move(text)}, blocks_};
}

}  // namespace tutti::cuda
