#pragma once

// The checks of `tutti selftest`. Each returns what it found wrong, a line for each fault.

#include <string>
#include <vector>

#include "dist/communicator.h"
#include "train/job.h"

namespace tutti {

using Faults = std::vector<std::string>;

/// Every op case's values and gradients in one float type.
Faults check_op_cases(Backend& backend, DType float_type);
/// Attention and its gradients in bfloat16, over hundreds of tokens and under each kind of mask.
Faults check_attention(Backend& backend);

/// One collective on the back end's tensors, at a few sizes and types. All ranks call this
/// together.
Faults check_collective(Collective collective, Communicator& devices, Backend& backend);
/// The bytes that a rank sends each second in a large one. All ranks call this together.
double measure_collective(Collective collective, Communicator& devices, Backend& backend);

/// The resolved config of a few steps of a small "mlp" or "cnn", each at another learning rate.
Setting brief_training(std::string_view model, int ranks);
/// Runs a job's steps as the training loop would. Returns their losses, then the model's state.
Tensors run_steps(const Job& job, Communicator& devices, Backend& backend);
/// Checks those against the reference back end's. All ranks call this together.
Faults check_training(const Setting& config, Communicator& hosts, Communicator& devices,
                      Backend& backend);

}  // namespace tutti
