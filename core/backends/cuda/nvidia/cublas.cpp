#include "core/backends/cuda/nvidia/cublas.h"

#include <cublasLt.h>

#include <limits>

#include "core/base/error.h"

namespace tutti::cuda {
namespace {

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    throw Error(fmt::format("cuBLASLt: {}", cublasLtGetStatusString(status)));
  }
}

template <typename Pointer>
using Owned = std::shared_ptr<std::remove_pointer_t<Pointer>>;
using Operation = Owned<cublasLtMatmulDesc_t>;
using MatrixLayout = Owned<cublasLtMatrixLayout_t>;
using Preference = Owned<cublasLtMatmulPreference_t>;

// Each attribute has one type, which its caller spells out.
template <typename T>
void set(const Operation& operation, cublasLtMatmulDescAttributes_t name,
         std::type_identity_t<T> value) {
  check(cublasLtMatmulDescSetAttribute(operation.get(), name, &value, sizeof(value)));
}
template <typename T>
void set(const MatrixLayout& layout, cublasLtMatrixLayoutAttribute_t name,
         std::type_identity_t<T> value) {
  check(cublasLtMatrixLayoutSetAttribute(layout.get(), name, &value, sizeof(value)));
}
template <typename T>
void set(const Preference& preference, cublasLtMatmulPreferenceAttributes_t name,
         std::type_identity_t<T> value) {
  check(cublasLtMatmulPreferenceSetAttribute(preference.get(), name, &value, sizeof(value)));
}

MatrixLayout layout_for(const Gemm& gemm, const Gemm::Matrix& matrix) {
  const cudaDataType type = gemm.dtype == DType::float32   ? CUDA_R_32F
                            : gemm.dtype == DType::float16 ? CUDA_R_16F
                                                           : CUDA_R_16BF;
  cublasLtMatrixLayout_t created = nullptr;
  check(cublasLtMatrixLayoutCreate(&created, type, matrix.rows, matrix.columns, matrix.leading));
  MatrixLayout layout(created, cublasLtMatrixLayoutDestroy);
  set<int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(gemm.batch));
  set<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  return layout;
}

Operation operation_for(const Gemm& gemm, bool allow_tf32) {
  const bool uses_tf32 = allow_tf32 && gemm.dtype == DType::float32;
  cublasLtMatmulDesc_t created = nullptr;
  check(cublasLtMatmulDescCreate(
      &created, uses_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F));
  Operation operation(created, cublasLtMatmulDescDestroy);
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA,
               gemm.a.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB,
               gemm.b.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (gemm.adds_bias) {
    set<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    // The heuristic reads only this pointer's alignment. Each launch sets the true one.
    set<uintptr_t>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, kOperandAlignment);
  }
  return operation;
}

Preference preference_for(const Gemm& gemm) {
  cublasLtMatmulPreference_t created = nullptr;
  check(cublasLtMatmulPreferenceCreate(&created));
  Preference preference(created, cublasLtMatmulPreferenceDestroy);
  set<uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxMatmulWorkspaceBytes);
  // The other schemes add up the parts of a split-K sum in the result's type.
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                is_half(gemm.dtype) ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
                                    : CUBLASLT_REDUCTION_SCHEME_MASK);
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, gemm.a.alignment);
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, gemm.b.alignment);
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, gemm.c.alignment);
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, gemm.c.alignment);
  return preference;
}

}  // namespace

Cublas::Cublas(const CudaOptions& options) : options_(options) {
  cublasLtHandle_t created = nullptr;
  check(cublasLtCreate(&created));
  handle_ = {created, cublasLtDestroy};
}

size_t Cublas::version() { return cublasLtGetVersion(); }

std::optional<LibraryKernel> Cublas::bind(const Gemm& gemm, int plan) const {
  if (gemm.batch > std::numeric_limits<int32_t>::max()) return std::nullopt;
  const auto handle = std::static_pointer_cast<cublasLtContext>(handle_);
  const Operation operation = operation_for(gemm, options_.allow_tf32);
  const MatrixLayout a = layout_for(gemm, gemm.a);
  const MatrixLayout b = layout_for(gemm, gemm.b);
  const MatrixLayout c = layout_for(gemm, gemm.c);

  std::vector<cublasLtMatmulHeuristicResult_t> suggested(plan + 1);
  int found = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle.get(), operation.get(), a.get(), b.get(), c.get(), c.get(), preference_for(gemm).get(),
      plan + 1, suggested.data(), &found);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || found <= plan) return std::nullopt;
  const cublasLtMatmulHeuristicResult_t best = suggested[plan];

  const auto enqueue = [=](const Launch& launch, void* stream) {
    if (gemm.adds_bias)
      set<const void*>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, launch.inputs[2]);
    const float alpha = 1;
    const float beta = gemm.adds_matrix ? 1 : 0;
    const std::byte* addend = gemm.adds_matrix ? launch.inputs.back() : launch.outputs[0];
    check(cublasLtMatmul(handle.get(), operation.get(), &alpha, launch.inputs[1], a.get(),
                         launch.inputs[0], b.get(), &beta, addend, c.get(), launch.outputs[0],
                         c.get(), &best.algo, launch.workspace, best.workspaceSize,
                         static_cast<cudaStream_t>(stream)));
  };
  return LibraryKernel{enqueue, best.workspaceSize};
}

}  // namespace tutti::cuda
