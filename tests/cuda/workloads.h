#pragma once

// The programs whose kernels are both run on the host and compiled for GPUs.

#include <ostream>

#include "autograd/cases/op_cases.h"
#include "models/layers/layers.h"
#include "tests/cuda/simulator/simulated_driver.h"

namespace tutti {
inline void PrintTo(DType dtype, std::ostream* out) { *out << name_of(dtype); }
}  // namespace tutti

namespace tutti::cuda {

inline constexpr std::array kFloatTypes{DType::float32, DType::float16, DType::bfloat16,
                                        DType::float64};

/// Two back ends on one simulated GPU, which between them use every kernel.
struct SimulatedGpu {
  explicit SimulatedGpu(HostKernels::Tamper tamper = {});

  /// Runs `action` on the back end that has the libraries and atomics, then, with the threads in
  /// reverse, on the deterministic one that has generated kernels only.
  void both_ways(const std::function<void(Backend&)>& action);

  std::shared_ptr<SimulatedDriver> driver;
  CudaBackend usual;
  CudaBackend plain;
};

/// A function that the reference back end judges, at sizes that the table of op cases lacks.
struct Workload {
  std::string name;
  Function function;
  Tensors arguments;

  Program compile(Backend& backend) const;
  Mismatch check(Backend& backend, double tolerance = 0) const;
};

/// Whole numbers from [low, high): their sums are exact in any order.
Tensor whole_numbers(const TensorType& type, int low = -4, int high = 5);

const std::vector<Workload>& workloads();
const Workload& workload(std::string_view name);

/// Binds the forward and backward kernels of every row of the table.
void bind_op_cases(Backend& backend, DType dtype);

/// A network that learns by SGD with momentum.
class Learner {
 public:
  /// "mlp" or "cnn", for images [batch, 1, side, side]. At `width` 32 and `side` 28, they are the
  /// benchmark's models.
  Learner(std::string_view model, int64_t width, int64_t side, Backend& backend);

  /// (images, labels, learning rate) -> the loss before the update.
  Compiled step;
  Sequential network;

 private:
  Tensors update(const Tensors& batch);

  Variables velocities_;
};

}  // namespace tutti::cuda
