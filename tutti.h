#pragma once

// tutti's public interface is the headers that this one lists. The build installs these and no
// others, so each may include only others of the list, and the standard library.
//
// What needs a type that they only declare (`Graph`, `Call`, `Pipeline`) is for tutti's own use,
// and may change. So is deriving from `Backend`, and `cuda_module_function`.

// Tensors, and functions of them
#include "core/backend.h"
#include "core/cell.h"
#include "core/context.h"
#include "core/debugging.h"
#include "core/dlpack.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/function.h"
#include "core/gpu.h"
#include "core/host_call.h"
#include "core/layout.h"
#include "core/ops.h"
#include "core/ops/activations.h"
#include "core/ops/algebra.h"
#include "core/ops/arrangement.h"
#include "core/ops/attention.h"
#include "core/ops/convolution.h"
#include "core/ops/creation.h"
#include "core/ops/csr.h"
#include "core/ops/elementwise.h"
#include "core/ops/matmul.h"
#include "core/ops/normalization.h"
#include "core/ops/recurrence.h"
#include "core/ops/reductions.h"
#include "core/ops/sampling.h"
#include "core/program.h"
#include "core/scalar.h"
#include "core/shape.h"
#include "core/tensor.h"
#include "core/variable.h"
#include "core/version.h"

// Gradients
#include "autograd/custom_function.h"
#include "autograd/grad.h"
#include "autograd/gradient_check.h"
#include "autograd/row_gradient.h"

// Models
#include "autograd/module.h"
#include "io/onnx/export.h"
#include "models/initializers.h"
#include "models/layers.h"
#include "models/layers/attention.h"
#include "models/layers/containers.h"
#include "models/layers/linear.h"
#include "models/layers/normalization.h"
#include "models/layers/recurrent.h"
#include "models/layers/spatial_transformer.h"
#include "models/layers/stateless.h"

// Ranks
#include "dist/collectives.h"
#include "dist/communicator.h"

// Components that a config can name, and the program that reads it
#include "core/options/construct.h"
#include "core/options/option.h"
#include "core/options/registry.h"
#include "core/options/setting.h"
#include "core/philox.h"
#include "dist/codec.h"
#include "dist/packing.h"
#include "io/data/dataset.h"
#include "io/data/image/framing.h"
#include "io/data/image/image.h"
#include "io/data/index.h"
#include "io/data/preparation.h"
#include "io/data/remarks.h"
#include "io/data/transform.h"
#include "io/png.h"
#include "launch/command_line.h"
#include "models/generative.h"
#include "models/loss.h"
#include "models/networks.h"
#include "train/optimizer.h"
#include "train/schedule.h"
#include "train/task.h"
