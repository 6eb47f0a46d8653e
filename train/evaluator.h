#pragma once

#include "core/program.h"
#include "core/transfer.h"
#include "dist/communicator.h"
#include "io/record.h"
#include "train/task.h"

namespace tutti {

struct Evaluation {
  double loss = 0;
  std::optional<double> accuracy;  ///< Where the loss classifies.
  int64_t count = 0;               ///< Of samples.

  Record record() const;
};

/// Evaluates a task exactly: the ranks share the samples, and each counts once.
class Evaluator {
 public:
  /// Takes batch sizes and limits from a whole resolved config. The task's model must be on the
  /// arena's device, and the task and the communicator must outlive this.
  Evaluator(const Task& task, const Pipeline& data, const Setting& config,
            Communicator& communicator, const std::shared_ptr<Arena>& arena);
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;

  /// All ranks call this together, and get the same result.
  Evaluation run();

 private:
  Tensors trace_batch(const Tensors& arguments) const;

  const Task& task_;
  Communicator& communicator_;
  Sampler sampler_;
  Loader::Plan plan_;
  Loader loader_;
  Uploader uploader_;
  Variable totals_;
  Compiled add_batch_;
};

}  // namespace tutti
