// Ops by name, on DLPack tensors, for test_numpy.py to load.

#include "tutti.h"

namespace tutti {
namespace {

/// `words` is an equation, and `n` holds axes and the like.
Tensors evaluate(const std::string& op, const char* words, const Axes& n, const Tensors& x) {
  const auto sparse = [&] { return Csr(x[0], x[1], x[2], n[0]); };
  const auto middle = n.begin() + (std::ssize(n) / 2);
  if (op == "same") return x;
  if (op == "clone") return {x[0].clone()};
  if (op == "transpose") return {transpose(x[0], n[0], n[1])};
  if (op == "slice") return {slice(x[0], n[0], n[1], n[2], n[3])};
  if (op == "matmul") return {matmul(x[0], x[1])};
  if (op == "einsum") return {einsum(words, x)};
  if (op == "khatri_rao") return {khatri_rao(x)};
  if (op == "tensordot" && n.size() == 1) return {tensordot(x[0], x[1], n[0])};
  if (op == "tensordot") return {tensordot(x[0], x[1], {n.begin(), middle}, {middle, n.end()})};
  if (op == "csr_times_dense") return {matmul(sparse(), x[3])};
  if (op == "dense_times_csr") return {matmul(x[3], sparse())};
  if (op == "dense_times_csr_as_csr") {
    const Csr product = matmul_as_csr(x[3], sparse());
    return {product.row_starts(), product.columns(), product.values()};
  }
  if (op == "compound") {
    Tensor y = x[0];
    return {(((y += x[1]) *= x[1]) -= 3) /= x[1]};
  }
  throw Error("there is no op " + op);
}

}  // namespace
}  // namespace tutti

/// Puts the results over the operands, and returns their count. An error gives -1 and its message.
extern "C" int evaluate(const char* op, const char* words, const int* numbers, int number_count,
                        DLManagedTensor** tensors, int tensor_count, const char** message) {
  try {
    tutti::Tensors operands;
    for (int i = 0; i < tensor_count; ++i) operands.push_back(tutti::from_dlpack(tensors[i]));
    const tutti::Tensors results =
        tutti::evaluate(op, words, {numbers, numbers + number_count}, operands);
    std::ranges::transform(results, tensors, tutti::to_dlpack);
    return static_cast<int>(results.size());
  } catch (const tutti::Error& error) {
    static std::string latest;
    *message = (latest = error.what()).c_str();
    return -1;
  }
}

/// Gives each element twice, in a new last axis that is broadcast.
extern "C" DLManagedTensorVersioned* doubled(DLManagedTensorVersioned* managed) {
  const tutti::Tensor x = tutti::from_dlpack(managed);
  return to_dlpack_versioned(broadcast_to(unsqueeze(x, 1), {x.size(0), 2}));
}
