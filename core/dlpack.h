#pragma once

// Tensors to and from other libraries, without a copy. To look inside a `DLManagedTensor`, include
// <dlpack/dlpack.h>. In Python it is the content of a capsule named "dltensor".

#include "core/tensor.h"

struct DLManagedTensor;

namespace tutti {

/// Shows the tensor's own memory and strides, once its device has finished writing. The memory
/// lives at least until the receiver calls the `deleter`, which it must do once.
DLManagedTensor* to_dlpack(const Tensor& x);

/// A tensor on that memory, which is on the host or a CUDA device and ready to be read. The last
/// handle or view calls the `deleter`; so does a refusal.
Tensor from_dlpack(DLManagedTensor* managed);

}  // namespace tutti
