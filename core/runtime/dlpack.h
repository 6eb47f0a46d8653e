#pragma once

// Tensors to and from other libraries, without a copy. To look inside DLPack's structs, include
// <dlpack/dlpack.h>. In Python they are the content of capsules named "dltensor" and
// "dltensor_versioned".

#include "core/graph/tensor.h"

struct DLManagedTensor;
struct DLManagedTensorVersioned;

#pragma GCC visibility push(default)
namespace tutti {

/// Shows the tensor's own memory and strides, once its device has finished writing. The memory
/// lives at least until the receiver calls the `deleter`, which it must do once.
DLManagedTensor* to_dlpack(const Tensor& x);
/// The same in the form of DLPack 1, which marks a broadcast tensor as read-only.
DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& x);

/// A tensor on that memory, which is on the host or a CUDA device and ready to be read. The last
/// handle or view calls the `deleter`; so does a refusal.
Tensor from_dlpack(DLManagedTensor* managed);
Tensor from_dlpack(DLManagedTensorVersioned* managed);

}  // namespace tutti
#pragma GCC visibility pop
