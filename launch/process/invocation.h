#pragma once

// What the commands share: reading their config, and readying this process to compute.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/options/setting.h"
#include "dist/communicator.h"
#include "io/checkpoint/checkpoint.h"
#include "io/run/reporter.h"
#include "launch/process/device.h"
#include "train/tasks/task.h"

namespace tutti {

/// The job's ranks, and where this one reports.
struct Invocation {
  Communicator& communicator;
  Reporter& reporter;
};

struct ConfigArguments {
  std::filesystem::path file;
  std::vector<std::string> overrides;
  /// Whether `tutti launch` started the ranks, in which case only rank 0 may have the file.
  bool is_launched = false;
  bool restarts = false;  ///< Whether to move a run that is in `output` aside.
};

/// The resolved config, with its run folder set. All ranks call this together.
Setting read_config(const Invocation& invocation, const ConfigArguments& arguments);

/// For `--restart`, once the new job is known to be able to run. Only one rank calls it.
/// Returns where the old run now is, if there was one.
std::optional<std::filesystem::path> move_run_aside(const Setting& config, Reporter& reporter);

/// The version, and a checksum of the library's own file.
std::string build_name();

CudaOptions cuda_options(const Setting& config);

struct Process {
  Device device;
  Backend& backend;
  int64_t memory_bytes;     ///< The free memory of its GPU, or its share of its host's.
  std::string description;  ///< "tutti 0.1.0 on cpu: 2 ranks of 1 thread"
};

/// Checks that all ranks run one build, sets the threads and the timeout, and chooses the device.
/// All ranks call this together. `place` is the rank's among all that the job has on its host, if
/// other groups are there too.
Process prepare_process(const Invocation& invocation, const Setting& config,
                        const std::optional<Membership>& place = std::nullopt);

/// A checkpoint, with the config that it was trained under.
struct TrainedRun {
  /// Takes a run folder, for its newest valid checkpoint, or one checkpoint's folder. `wants_best`
  /// chooses between its best weights and its last.
  TrainedRun(const std::filesystem::path& path, Reporter& reporter,
             std::optional<bool> wants_best = std::nullopt);

  /// The run's task for samples with these fields. Its model has the weights of `step`.
  std::unique_ptr<Task> make_task(const Setting& job_config, const Fields& fields) const;

  Checkpoint checkpoint;
  Setting config;
  /// A run folder stands for the weights that the run exports, which may be its best.
  std::string group = "model";
  int64_t step;
  bool has_kept_base = false;  ///< Whether the run's `model/` stands in for `model.hf`.
};

}  // namespace tutti
