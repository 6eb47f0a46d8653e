#include "launch/process/invocation.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>

#include "autograd/model_source.h"
#include "core/backends/cpu/simd/threads.h"
#include "core/base/version.h"
#include "dist/agreement.h"
#include "dist/collectives.h"
#include "dist/mpi/communicator.h"
#include "io/files/checksum.h"
#include "io/files/file.h"
#include "io/run/run_folder.h"
#include "io/run/run_history.h"
#include "launch/config/config_file.h"
#include "launch/config/config_options.h"
#include "launch/config/upgrade.h"
#include "launch/config/yaml.h"
#include "launch/process/processors.h"
#include "train/job.h"
#include "train/loading/model_factory.h"
#include "train/loading/pretrained.h"
#include "train/state/checkpointer.h"
#include "train/state/distributed_state.h"

namespace tutti {
namespace {

int choose_threads(const Invocation& invocation, const Setting& wanted, int host_ranks) {
  const CoreShare share = share_cores(invocation.communicator);
  if (!wanted.is("auto")) return static_cast<int>(wanted.integer());
  if (share.threads == 1 && share.threads_if_unbound > 1) {
    invocation.reporter.warn(fmt::format(
        "each rank is bound to one core, though there are {0} for each; give mpirun "
        "'{1}{0}', or srun '--cpus-per-task {0}'",
        share.threads_if_unbound, is_open_mpi() ? "--map-by slot:PE=" : "-bind-to core:"));
  }
  // OpenMP's own count is the lower where OMP_NUM_THREADS says so.
  return std::clamp(share.threads * invocation.communicator.local_size() / host_ranks, 1,
                    thread_count());
}

/// Whether a config is the copy in a run folder, and names the place from which that was moved.
bool is_of_moved_run(const Setting& config, const std::filesystem::path& file) {
  const RunFolder run(std::filesystem::absolute(file).parent_path());
  const Setting& output = config["output"];
  std::error_code absent;
  if (output.origin().source != file.string() || !equivalent(file, run.config(), absent) ||
      equivalent(output.path(), run.path(), absent)) {
    return false;
  }
  const std::optional<Checkpoint> newest =
      newest_valid_checkpoint(run.checkpoints(), INT64_MAX, trust_files).checkpoint;
  return newest && parse_yaml(newest->config, {})["output"].text() == output.text();
}

/// Whether a setting names this file, or this folder or anything in it.
bool names_path(const Setting& setting, const std::filesystem::path& path) {
  if (setting.kind() != Setting::Kind::scalar) {
    return std::ranges::any_of(setting.items(),
                               [&](const Setting& item) { return names_path(item, path); });
  }
  std::error_code unreadable;
  return setting.text().starts_with('/') && (weakly_canonical(setting.path(), unreadable) / "")
                                                .native()
                                                .starts_with((path / "").native());
}

/// The best weights that a run has set aside on diverging. No other checkpoint need have them.
std::optional<Checkpoint> open_best_of_diverged(const RunFolder& run) {
  const std::optional<Divergence> divergence = read_divergence(run);
  if (!divergence || !has_manifest(run.checkpoints() / divergence->best)) return std::nullopt;
  return open_checkpoint(run.checkpoints() / divergence->best);
}

Checkpoint open_run(const std::filesystem::path& path, Reporter& reporter) {
  const RunFolder run(path);
  if (has_manifest(path)) return open_checkpoint(path);
  if (!std::filesystem::exists(run.checkpoints()) && !std::filesystem::exists(run.metrics())) {
    throw InputError(fmt::format("{} is neither a run folder nor a checkpoint's", path.string()));
  }
  std::optional<Checkpoint> newest = find_checkpoint(run.checkpoints(), reporter);
  if (!newest) newest = open_best_of_diverged(run);
  if (!newest) throw InputError(fmt::format("the run in {} has no checkpoint yet", path.string()));
  return std::move(*newest);
}

}  // namespace

std::string build_name() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&build_name), &library);
  return fmt::format("{} ({:016x})", version(), checksum(map_file(library.dli_fname).view()));
}

Setting read_config(const Invocation& invocation, const ConfigArguments& arguments) {
  Setting config;
  together(invocation.communicator, [&] {
    if (arguments.is_launched && invocation.communicator.rank() > 0) return;
    config = load_config(config_options(), arguments.file, arguments.overrides);
    if (config["output"].is_null()) {
      config.set("output",
                 Setting::from_path(std::filesystem::absolute("runs" / arguments.file.stem())));
    } else if (is_of_moved_run(config, arguments.file)) {
      config.set("output", Setting::from_path(absolute(arguments.file).parent_path()));
    }
  });
  if (arguments.restarts && !arguments.is_launched) return config;
  if (!arguments.is_launched) return with_defaults_of_its_run(config, invocation.communicator);
  return resolve(config_options(), parse_yaml(broadcast(invocation.communicator, to_yaml(config)),
                                              {arguments.file.string()}));
}

std::optional<std::filesystem::path> move_run_aside(const Setting& config, Reporter& reporter) {
  const RunFolder run(weakly_canonical(config["output"].path()));
  for (const std::filesystem::path& entry : run.own_entries()) {
    if (names_path(Setting::list({config["model"], config["data"], config["task"]}), entry)) {
      throw InputError(fmt::format(
          "--restart would move {}, which the job reads; set another 'output'", entry.string()));
    }
  }
  std::optional<std::filesystem::path> aside = run.move_aside();
  if (aside) reporter.say(fmt::format("the old run is now in {}", aside->string()));
  return aside;
}

CudaOptions cuda_options(const Setting& config) {
  const Setting& train = config["train"];
  return {.allow_tf32 = train["precision"].is("tf32"),
          .deterministic = train["deterministic"].flag()};
}

Process prepare_process(const Invocation& invocation, const Setting& config,
                        const std::optional<Membership>& place) {
  Communicator& communicator = invocation.communicator;
  require_agreement(communicator, {{"build", build_name()}});
  const Setting& train = config["train"];
  const Device device(config["device"], cuda_options(config), communicator, invocation.reporter,
                      place ? std::optional(place->local_rank) : std::nullopt);
  const int host_ranks = place ? place->local_size : communicator.local_size();
  set_thread_count(choose_threads(invocation, train["threads"], host_ranks));
  if (place && config["launch"]["bind"].flag()) bind_to_slot(place->local_rank, host_ranks);
  flush_subnormals();
  const auto counted = [](int count, std::string_view noun) {
    return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
  };
  communicator.set_timeout(Communicator::Seconds(config["sync"]["timeout"].seconds()));
  const size_t share = host_memory() / host_ranks;
  return {device, device.backend(),
          static_cast<int64_t>(device.backend().free_memory().value_or(share)),
          fmt::format("tutti {} on {}: {} of {}", version(), device.backend().description(),
                      counted(communicator.size(), "rank"), counted(thread_count(), "thread"))};
}

TrainedRun::TrainedRun(const std::filesystem::path& path, Reporter& reporter,
                       std::optional<bool> wants_best)
    : checkpoint(open_run(path, reporter)),
      config(read_stored_config(checkpoint.config, {.source = path.string()})),
      step(checkpoint.step) {
  const Setting* base = config["model"].find("hf");
  std::error_code absent;
  const RunFolder run(has_manifest(path) ? path / "../.." : path);
  has_kept_base = base != nullptr && !exists(base->path(), absent) && exists(run.hf_model());
  use_kept_model(config, run);
  if (has_manifest(path) && !wants_best) return;
  if (!wants_best.value_or(read_checkpoint_config(config).exports_best)) return;
  if (std::optional<Checkpoint> kept = open_best_of_diverged(RunFolder(path)))
    checkpoint = std::move(*kept);
  if (checkpoint.groups.contains("best")) group = "best";
  const std::optional<int64_t> best_step = checkpoint.state.early_stopping.best_step;
  step = group == "best" ? best_step.value_or(checkpoint.step) : checkpoint.step;
  if (wants_best && step != best_step)
    throw InputError(fmt::format("{} holds no best weights", path.string()));
}

std::unique_ptr<Task> TrainedRun::make_task(const Setting& job_config, const Fields& fields) const {
  std::unique_ptr<Task> task = tutti::make_task(job_config, fields, &checkpoint.preparation);
  const ModelSource& source = task->model().source();
  if (source.is_file() && checkpoint.settings.at(kImportedContent) != source.fingerprint()) {
    job_config["model"]["onnx"].reject(
        "the file has changed since the run started from it; put that back, or the run's "
        "imported.onnx");
  }
  const bool needs_base = std::ranges::any_of(
      task->model().parameters(),
      [&](const Variable& weight) { return !checkpoint.groups.at(group).contains(weight.name()); });
  if (const Setting* base = job_config["model"].find("hf");
      base != nullptr && needs_base && !has_kept_base) {
    source.require_weights();
    if (checkpoint.settings.at(kBaseContent) != source.base_fingerprint())
      base->reject(
          "the folder has changed since the run started from it, and the run holds no copy of its "
          "frozen weights; put that model back");
  }
  load_model(checkpoint, group, task->model());
  return task;
}

}  // namespace tutti
