// cuBLASLt's descriptors work without a GPU, and the four functions that need one are replaced
// here. They read the descriptors back, so the test sees just what the library would be told.

#include "core/backends/cuda/nvidia/cublas.h"

#include <cublasLt.h>
#include <gtest/gtest.h>

#include "core/ops/ops.h"
#include "tests/cuda/simulator/host_libraries.h"
#include "tests/cuda/workloads.h"

namespace tutti::cuda {
namespace {

constexpr size_t kWorkspaceBytes = 768;

struct Told {
  int32_t compute_type = 0;
  std::array<uint32_t, 3> alignments{};  ///< Of A, B and D.
  bool has_algorithm = true;
} told;

template <typename T, typename Getter, typename Descriptor, typename Name>
T read(Getter getter, Descriptor descriptor, Name name) {
  T value{};
  size_t written = 0;
  EXPECT_EQ(getter(descriptor, name, &value, sizeof(value), &written), CUBLAS_STATUS_SUCCESS)
      << name;
  return value;
}

template <typename T>
T get(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name) {
  return read<T>(cublasLtMatmulDescGetAttribute, operation, name);
}
template <typename T>
T get(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t name) {
  return read<T>(cublasLtMatrixLayoutGetAttribute, layout, name);
}

Gemm::Matrix matrix(cublasLtMatrixLayout_t layout, int32_t transposition, uint32_t alignment) {
  EXPECT_EQ(get<int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_ORDER), CUBLASLT_ORDER_COL);
  return {transposition == CUBLAS_OP_T,
          get<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_ROWS),
          get<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_COLS),
          get<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_LD),
          get<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET),
          alignment};
}

std::byte* bytes(const void* address) {
  return static_cast<std::byte*>(const_cast<void*>(address));
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

cublasStatus_t cublasLtCreate(cublasLtHandle_t* /*handle*/) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t /*handle*/) { return CUBLAS_STATUS_SUCCESS; }

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t /*a*/,
    cublasLtMatrixLayout_t /*b*/, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
    cublasLtMatmulPreference_t preference, int /*wanted*/, cublasLtMatmulHeuristicResult_t* results,
    int* found) {
  const auto alignment = [&](cublasLtMatmulPreferenceAttributes_t name) {
    return read<uint32_t>(cublasLtMatmulPreferenceGetAttribute, preference, name);
  };
  told.compute_type = get<int32_t>(operation, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE);
  told.alignments = {alignment(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES),
                     alignment(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES),
                     alignment(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES)};
  results->workspaceSize = kWorkspaceBytes;
  *found = told.has_algorithm ? 1 : 0;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t /*c_layout*/, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* /*algorithm*/, void* /*workspace*/,
                              size_t workspace_bytes, cudaStream_t /*stream*/) {
  EXPECT_EQ(get<int32_t>(operation, CUBLASLT_MATMUL_DESC_SCALE_TYPE), CUDA_R_32F);
  EXPECT_EQ(*static_cast<const float*>(alpha), 1);
  const bool adds_matrix = *static_cast<const float*>(beta) == 1;
  EXPECT_TRUE(adds_matrix || *static_cast<const float*>(beta) == 0);
  EXPECT_EQ(workspace_bytes, kWorkspaceBytes);
  const std::map<uint32_t, DType> dtypes{
      {CUDA_R_32F, DType::float32}, {CUDA_R_16F, DType::float16}, {CUDA_R_16BF, DType::bfloat16}};
  const auto epilogue = get<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE);
  EXPECT_TRUE(epilogue == CUBLASLT_EPILOGUE_DEFAULT || epilogue == CUBLASLT_EPILOGUE_BIAS);
  const Gemm gemm{
      dtypes.at(get<uint32_t>(d_layout, CUBLASLT_MATRIX_LAYOUT_TYPE)),
      get<int32_t>(d_layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT),
      matrix(a_layout, get<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA), told.alignments[0]),
      matrix(b_layout, get<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB), told.alignments[1]),
      matrix(d_layout, CUBLAS_OP_N, told.alignments[2]),
      epilogue == CUBLASLT_EPILOGUE_BIAS,
      adds_matrix};
  const std::array inputs{bytes(b), bytes(a),
                          bytes(get<void*>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER)),
                          bytes(c)};
  run_on_host(gemm, {inputs, std::array{bytes(d)}});
  return CUBLAS_STATUS_SUCCESS;
}
}
// NOLINTEND(readability-identifier-naming)

namespace {

Call call_of(const Epilogue& epilogue, const Tensors& operands, const Tensor& result) {
  Call call{op::MatMul{epilogue}, {}, {{result.type(), result.layout()}}};
  for (const Tensor& operand : operands) call.inputs.push_back({operand.type(), operand.layout()});
  return call;
}

void expect_matmul(const Tensor& a, const Tensor& b, const Epilogue& epilogue) {
  const Tensor bias = whole_numbers({a.dtype(), {b.size(-1)}});
  Tensor expected = epilogue.adds_bias ? matmul(a, b) + bias : matmul(a, b);
  const Tensor addend = whole_numbers(expected.type());
  if (epilogue.adds_matrix) expected = expected + addend;

  const Tensor actual = Tensor::empty(expected.type());
  const LibraryKernel kernel =
      Cublas({}).bind(gemm_for(call_of(epilogue, {a, b, bias}, actual))).value();
  EXPECT_EQ(kernel.workspace_bytes, kWorkspaceBytes);
  kernel.launch(
      {std::array{a.data(), b.data(), bias.data(), addend.data()}, std::array{actual.data()}},
      nullptr);
  EXPECT_EQ(actual.values(), expected.values());
}

/// A batch of matrices: dense, transposed, within larger ones, and one repeated.
Tensors in_every_layout(DType dtype, int64_t rows, int64_t columns) {
  return {whole_numbers({dtype, {2, rows, columns}}),
          transpose(whole_numbers({dtype, {2, columns, rows}})),
          slice(whole_numbers({dtype, {2, rows, 8}}), 2, 1, 1 + columns),
          broadcast_to(whole_numbers({dtype, {rows, columns}}), {2, rows, columns})};
}

TEST(Cublas, IsToldOfTheProductThatTheCpuComputes) {
  const std::array epilogues{Epilogue{}, Epilogue{true}, Epilogue{true, true}};
  for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16}) {
    for (const auto& [m, k, n] : {std::array{3, 4, 5}, {1, 4, 5}, {3, 1, 5}, {3, 4, 1}}) {
      for (const Tensor& a : in_every_layout(dtype, m, k)) {
        for (const Tensor& b : in_every_layout(dtype, k, n)) {
          for (const Epilogue& epilogue : epilogues) expect_matmul(a, b, epilogue);
        }
      }
    }
  }
}

Gemm square_matmul(DType dtype) {
  const Tensor x = Tensor::empty({dtype, {8, 8}});
  return gemm_for(call_of({}, {x, x}, x));
}

TEST(Cublas, SumsInFloat32AndUsesTf32OnlyIfAllowed) {
  const auto compute_type = [](DType dtype, bool allow_tf32) {
    Cublas({.allow_tf32 = allow_tf32}).bind(square_matmul(dtype));
    return told.compute_type;
  };
  EXPECT_EQ(compute_type(DType::float32, false), CUBLAS_COMPUTE_32F);
  EXPECT_EQ(compute_type(DType::float32, true), CUBLAS_COMPUTE_32F_FAST_TF32);
  EXPECT_EQ(compute_type(DType::bfloat16, true), CUBLAS_COMPUTE_32F);
}

TEST(Cublas, SuccessWithoutAnAlgorithmIsARefusal) {
  told.has_algorithm = false;
  EXPECT_FALSE(Cublas({}).bind(square_matmul(DType::float32)));
  told.has_algorithm = true;
}

}  // namespace
}  // namespace tutti::cuda
