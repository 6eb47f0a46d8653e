#pragma once

// Tensors that are stored in ranges, in the files of several ranks. Reading joins the ranges, so a
// checkpoint does not depend on how the state was sharded or packed.

#include "io/checkpoint/safetensors.h"

namespace tutti {

/// Consecutive elements of a named tensor.
struct TensorSlice {
  std::string name;
  Shape whole;
  int64_t first;
  LazyTensor elements;
};
using TensorSlices = std::vector<TensorSlice>;

/// A slice that is all of its tensor is stored as that. Any other is a vector "NAME[FIRST]", and
/// the metadata has the tensor's shape under NAME.
Safetensors as_safetensors(const TensorSlices& slices);
TensorSlices slices_in(const Safetensors& file);

/// Reading a range that no slice has throws an `InputError`.
LazyTensors joined(TensorSlices slices);

}  // namespace tutti
