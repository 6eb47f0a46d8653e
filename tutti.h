#pragma once

// tutti's public interface. What the manual and the examples show of it keeps its name and meaning
// in later releases. The rest of these headers is there because those parts need it, and may
// change.
//
// The build installs these headers and no others, so each may include only others of the list and
// the standard library. Each declares its contents with default visibility; all else is hidden.

// Tensors, and functions of them
#include "core/backends/gpu.h"
#include "core/base/cell.h"
#include "core/base/dtype.h"
#include "core/base/error.h"
#include "core/base/layout.h"
#include "core/base/scalar.h"
#include "core/base/shape.h"
#include "core/base/version.h"
#include "core/compile/options.h"
#include "core/graph/backend.h"
#include "core/graph/context.h"
#include "core/graph/function.h"
#include "core/graph/lazy_tensor.h"
#include "core/graph/tensor.h"
#include "core/graph/variable.h"
#include "core/ops/activations.h"
#include "core/ops/algebra.h"
#include "core/ops/arrangement.h"
#include "core/ops/attention.h"
#include "core/ops/convolution.h"
#include "core/ops/creation.h"
#include "core/ops/csr.h"
#include "core/ops/dropout.h"
#include "core/ops/elementwise.h"
#include "core/ops/grid_sample.h"
#include "core/ops/matmul.h"
#include "core/ops/normalization.h"
#include "core/ops/ops.h"
#include "core/ops/recurrence.h"
#include "core/ops/reductions.h"
#include "core/runtime/debugging.h"
#include "core/runtime/dlpack.h"
#include "core/runtime/host_call.h"
#include "core/runtime/program.h"

// Gradients
#include "autograd/custom_function.h"
#include "autograd/grad.h"
#include "autograd/gradient_check.h"
#include "autograd/row_gradient.h"

// Models
#include "autograd/module.h"
#include "io/onnx/export.h"
#include "models/layers/attention.h"
#include "models/layers/containers.h"
#include "models/layers/initializers.h"
#include "models/layers/layers.h"
#include "models/layers/linear.h"
#include "models/layers/normalization.h"
#include "models/layers/recurrent.h"
#include "models/layers/spatial_transformer.h"
#include "models/layers/stateless.h"

// Ranks
#include "dist/collectives.h"
#include "dist/communicator.h"

// Components that a config can name, and whole jobs
#include "core/base/philox.h"
#include "core/options/construct.h"
#include "core/options/option.h"
#include "core/options/registry.h"
#include "core/options/setting.h"
#include "dist/codec.h"
#include "dist/packing.h"
#include "io/data/dataset/dataset.h"
#include "io/data/dataset/index.h"
#include "io/data/dataset/preparation.h"
#include "io/data/dataset/remarks.h"
#include "io/data/image/framing.h"
#include "io/data/image/image.h"
#include "io/data/transforms/transform.h"
#include "io/files/png.h"
#include "launch/api.h"
#include "launch/command_line.h"
#include "models/losses/loss.h"
#include "models/networks/generative.h"
#include "models/networks/networks.h"
#include "train/optim/optimizer.h"
#include "train/optim/schedule.h"
#include "train/tasks/task.h"
