#include "launch/cluster/slurm.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <sstream>

#include "core/base/error.h"
#include "core/base/shape.h"
#include "dist/mpi/communicator.h"
#include "io/run/run_folder.h"
#include "io/run/sweep_folder.h"
#include "launch/cluster/child_process.h"
#include "launch/config/secrets.h"

namespace tutti {
namespace {

/// Of a duration, or of Slurm's MINUTES, M:S, H:M:S, DAYS-H, DAYS-H:M or DAYS-H:M:S.
int64_t seconds_of(const Setting& time) {
  if (time.is_duration()) return std::llround(std::ceil(time.seconds()));
  std::istringstream text(time.text());
  std::vector<int64_t> numbers;
  std::string marks;
  for (uint32_t number = 0; std::isdigit(text.peek()) != 0 && text >> number;
       marks += static_cast<char>(text.eof() ? '$' : text.get()))
    numbers.push_back(number);
  const std::map<std::string, std::vector<int64_t>> units{{"$", {60}},
                                                          {":$", {60, 1}},
                                                          {"::$", {3600, 60, 1}},
                                                          {"-$", {86400, 3600}},
                                                          {"-:$", {86400, 3600, 60}},
                                                          {"-::$", {86400, 3600, 60, 1}}};
  if (!units.contains(marks) || !text.eof())
    time.reject_as_not("a time such as 12h, 90 (minutes), 12:00:00 or 2-00");
  return std::inner_product(numbers.begin(), numbers.end(), units.at(marks).begin(), int64_t{0});
}

/// sbatch reads a directive much as a shell would, but expands nothing and ends it with the line.
std::string directive(std::string_view option, const Setting& value) {
  if (value.is_null()) return {};
  const std::string& text = value.text();
  if (text.find_first_of("\r\n") != std::string::npos)
    value.reject("sbatch cannot take a line end in an option");
  if (shell_quoted(text) == text) return fmt::format("#SBATCH {}{}\n", option, text);
  std::string escaped;
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') escaped += '\\';
    escaped += letter;
  }
  return fmt::format("#SBATCH {}\"{}\"\n", option, escaped);
}

/// An entry of `slurm.options`, such as "--qos=long", "-C a100" or "--exclusive".
std::string further_directive(const Setting& entry) {
  const std::string& text = entry.text();
  const size_t cut = std::min(text.find_first_of("= "), text.size());
  const std::string name = text.substr(0, cut);
  if (!name.starts_with('-') || shell_quoted(name) != name)
    entry.reject_as_not("an option of sbatch, such as --qos=long");
  if (cut == text.size()) return fmt::format("#SBATCH {}\n", name);
  Setting value(text.substr(cut + 1));
  value.set_name(entry.name());
  value.set_origin(entry.origin());
  return directive(name + (name.starts_with("--") ? "=" : " "), value);
}

int64_t tasks_per_node(const Setting& slurm) {
  if (!slurm["tasks_per_node"].is_null()) return slurm["tasks_per_node"].integer();
  return std::max<int64_t>(slurm["gpus_per_node"].integer(), 1);
}

std::string array_option(const SlurmArray& array) {
  return fmt::format("--array=0-{}{}", array.trials - 1,
                     array.most_parallel ? fmt::format("%{}", *array.most_parallel) : "");
}

std::string directives(const Setting& slurm, const RunFolder& folder,
                       const std::optional<SlurmArray>& array) {
  std::string name = folder.path().filename();
  std::ranges::replace_if(
      name, [](char letter) { return std::iscntrl(static_cast<unsigned char>(letter)) != 0; }, ' ');
  std::string text = directive("--job-name=", name) + directive("--nodes=", slurm["nodes"]) +
                     directive("--ntasks-per-node=", tasks_per_node(slurm));
  if (slurm["gpus_per_node"].integer() > 0)
    text += directive("--gres=gpu:", slurm["gpus_per_node"]);
  text += slurm["cpus_per_task"].is_null() ? "#SBATCH --exclusive\n"
                                           : directive("--cpus-per-task=", slurm["cpus_per_task"]);
  for (const std::string key : {"mem", "partition", "account"})
    text += directive("--" + key + "=", slurm[key]);

  constexpr int64_t kUsualMargin = 180;
  int64_t margin = slurm["save_before"].is_null() ? kUsualMargin : seconds_of(slurm["save_before"]);
  if (const Setting& time = slurm["time"]; !time.is_null()) {
    const int64_t minutes = ceil_div(seconds_of(time), 60);
    if (minutes == 0) time.reject("it must be at least a minute");
    if (slurm["save_before"].is_null()) margin = std::min(margin, minutes * 60 / 4);
    if (margin >= minutes * 60)
      slurm["save_before"].reject("it leaves no time to train; lower it, or raise slurm.time");
    text += fmt::format("#SBATCH --time={}-{:02}:{:02}:00\n", minutes / 1440, minutes / 60 % 24,
                        minutes % 60);
  }
  text += fmt::format(
      "#SBATCH --signal=B:USR1@{}\n#SBATCH --requeue\n#SBATCH --output={}\n#SBATCH "
      "--open-mode=append\n",
      margin, folder.slurm_log().filename().string());
  if (array) text += fmt::format("#SBATCH {}\n", array_option(*array));
  for (const Setting& entry : slurm["options"].items()) text += further_directive(entry);
  return text;
}

constexpr std::string_view kMpirun =
    R"(# Slurm's SIGTERM reaches mpirun too, which kills its ranks after twice this timeout. It waits as
  # long for a rank that exits with 75, so their statuses come through a file.
  setsid mpirun --mca odls_base_sigkill_timeout 15 --map-by ppr:{}:node --bind-to none \
    sh -c 'trap : USR1 TERM; "$@"; echo $? >>"$0"' "$statuses" "${{train[@]}}" &
)";

constexpr std::string_view kHydra =
    R"(# mpirun mixes the ranks' statuses, so they come through a file.
  setsid mpirun -ppn {} \
    sh -c 'trap : USR1 TERM; "$@"; echo $? >>"$0"' "$statuses" "${{train[@]}}" &
)";

/// The last branches of an `if`.
std::string start_of_ranks(const Setting& slurm, bool is_elastic) {
  if (is_elastic) return "else\n  setsid \"${train[@]}\" &\n";
  const int64_t tasks = tasks_per_node(slurm);
  const std::string cores =
      slurm["cpus_per_task"].is_null()
          ? fmt::format("$((SLURM_CPUS_ON_NODE > {0} ? SLURM_CPUS_ON_NODE / {0} : 1))", tasks)
          : slurm["cpus_per_task"].text();
  const std::string srun = fmt::format(
      "setsid srun --mpi={} --kill-on-bad-exit=1 --cpus-per-task=\"{}\" \"${{train[@]}}\" &\n",
      slurm_mpi_plugin(), cores);
  const std::string mpirun =
      is_open_mpi() ? fmt::format(kMpirun, tasks) : fmt::format(kHydra, tasks);
  if (!slurm["launcher"].is("auto"))
    return "else\n  " + (slurm["launcher"].is("srun") ? srun : mpirun);
  return fmt::format("elif srun --mpi=list 2>&1 | grep -q {}; then\n  {}else\n  {}",
                     slurm_mpi_plugin(), srun, mpirun);
}

/// The script's argument is the first trial of its array.
constexpr const char* kTrial = "$((${1:-0} + SLURM_ARRAY_TASK_ID))";

std::string task_variables(const RunFolder& folder, bool is_array) {
  const std::string output = "output=" + shell_quoted(folder.path().string());
  if (!is_array) {
    return fmt::format("{}\nrun=$output config=$output/{} job=$SLURM_JOB_ID", output,
                       folder.slurm_config().filename().string());
  }
  // The array's own number is also that of its last task, but requeues all of them.
  const SweepFolder sweep("$output");
  return fmt::format(
      "{}\ntrial={}\nrun={} config={}\njob=${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID", output,
      kTrial, sweep.run("$trial").string(), sweep.config("$trial").string());
}

constexpr std::string_view kBatchScript = R"(#!/bin/bash
# Written by tutti. To submit it by hand, run sbatch in the folder that holds it.
{directives}
# SIGUSR1 comes before the time limit, and SIGTERM with scancel. The ranks save at either.
ranks='' warned='' cancelled=''
trap 'warned=yes; [[ -z $ranks ]] || kill -USR1 "$ranks"' USR1
trap 'cancelled=yes; [[ -z $ranks ]] || kill -USR1 "$ranks"' TERM
# Under --export=NONE, the ranks would otherwise lack what the setup exports.
export SLURM_EXPORT_ENV=ALL

{log}cd {folder} || exit 1
{setup}
# The setup may have set these, and commands below are meant to fail.
set +eu +o pipefail
{task}
train=({program} {command} "$config")
statuses=$output/.statuses-$job
rm -f "$statuses"
before=$(date -r "$run"/{status} +%s.%N 2>&1)
diverged=$(date -r "$run"/{divergence} +%s.%N 2>&1)
[[ -z $cancelled && ! -e $run/{stop} ]] || exit 75

if [[ -n $warned ]]; then
  echo 'the setup has left no time to train' >&2
  false &
{start}fi
ranks=$!
# A trap ends a wait, but not the ranks.
while kill -0 "$ranks" 2>/dev/null; do wait "$ranks"; done
wait "$ranks"
status=$?
worst=$(sort -n "$statuses" 2>/dev/null | tail -n 1)
((worst == 0)) || status=$worst
rm -f "$statuses"

# 0 is done, 2 a fault in the config or the data, and 75 a stop with a checkpoint.
if ((status == 0 || status == 2)) || [[ -n $cancelled || -e $run/{stop} ]]; then
  exit "$status"
fi
# A run that has just diverged would only do so again.
if [[ -e $run/{divergence} && $(date -r "$run"/{divergence} +%s.%N) != "$diverged" ]]; then
  exit "$status"
fi
{limit}cd "$output" || exit 1
scontrol requeue "$job" || sbatch {again}--dependency="afterany:$job" {script} "$@"
exit "$status"
)";

constexpr std::string_view kLimit =
    R"(# A turn that was stopped before its first step counts as a failure.
if ((status != 75)) || [[ $(date -r "$run"/{2} +%s.%N 2>&1) == "$before" ]]; then
  date >>"$run"/{0}
  (($(wc -l <"$run"/{0}) <= {1})) || exit "$status"
fi
)";

constexpr double kPatienceSeconds = 600;

/// The most tasks that this cluster allows in one job array, which is at most `wanted`.
int64_t largest_array(int64_t wanted) {
  const std::string limits =
      ChildProcess({"scontrol", "show", "config"}).finish(kPatienceSeconds).output;
  for (const char* name : {"MaxArraySize", "max_array_tasks"}) {
    const size_t equals = limits.find('=', limits.find(name));
    if (equals == std::string::npos) continue;
    const int64_t limit = std::strtoll(&limits[equals + 1], nullptr, 10);
    if (limit > 0) wanted = std::min(wanted, limit);
  }
  return wanted;
}

/// Prints sbatch's answer, and returns the job's number.
std::string run_sbatch(const RunFolder& folder, Words options, const Words& arguments = {}) {
  options.insert(options.begin(), "sbatch");
  options.push_back(folder.slurm_script().filename());
  options.insert(options.end(), arguments.begin(), arguments.end());
  const auto [status, output] =
      ChildProcess(options, {.folder = folder.path()}).finish(kPatienceSeconds);
  if (status != 0) {
    throw Error(fmt::format("sbatch refused {} {}: {}", folder.slurm_script().string(),
                            fmt::join(arguments, " "), output));
  }
  fmt::print("{}", output);
  constexpr std::string_view kAnswer = "Submitted batch job ";
  const size_t answer = output.rfind(kAnswer);
  const size_t start = answer == std::string::npos ? 0 : answer + kAnswer.size();
  return std::to_string(std::strtoll(&output[start], nullptr, 10));
}

void submit_arrays(const RunFolder& folder, const SlurmArray& whole) {
  const int64_t size = largest_array(whole.trials);
  std::string previous;
  for (int64_t first = 0; first < whole.trials; first += size) {
    Words options{array_option({std::min(size, whole.trials - first), whole.most_parallel})};
    // Slurm limits the parallel tasks of each array by itself, so they take turns.
    if (whole.most_parallel && first > 0) options.push_back("--dependency=afterany:" + previous);
    previous = run_sbatch(folder, options, {std::to_string(first)});
  }
}

}  // namespace

std::string sbatch_script(const Setting& config, const std::filesystem::path& program,
                          const std::filesystem::path& working_folder,
                          const std::optional<SlurmArray>& array) {
  const Setting& slurm = config["slurm"];
  const RunFolder folder(config["output"].path());
  if (folder.path().native().find_first_of("%\\") != std::string::npos)
    config["output"].reject(
        "Slurm rewrites '%' and '\\' in the path of its log; choose a run folder without them");
  const auto name = [](const std::filesystem::path& file) { return file.filename().string(); };
  std::string setup;
  for (const Setting& line : slurm["setup"].items())
    setup += line.text() + "\n(($? == 0)) || exit 2\n";
  const Setting& restarts = config["launch"]["max_restarts"];
  // A sweep's trials are plain jobs.
  const bool is_elastic = config["launch"]["elastic"].flag() && !array;
  return fmt::format(
      kBatchScript,
      fmt::arg("directives",
               directives(slurm, folder, array) + (is_elastic ? "#SBATCH --no-kill\n" : "")),
      fmt::arg("command", is_elastic ? "launch --in-allocation" : "train"),
      fmt::arg("task", task_variables(folder, array.has_value())),
      fmt::arg("log",
               array ? fmt::format("exec >>{} 2>&1\n", SweepFolder({}).log(kTrial).string()) : ""),
      fmt::arg("again", array ? R"(--array="$SLURM_ARRAY_TASK_ID" )" : ""),
      fmt::arg("program", shell_quoted(program.string())),
      fmt::arg("divergence", name(folder.divergence())),
      fmt::arg("stop", name(folder.stop_request())),
      fmt::arg("folder", shell_quoted(working_folder.string())), fmt::arg("setup", setup),
      fmt::arg("start", start_of_ranks(slurm, is_elastic)),
      fmt::arg("limit", restarts.is("unlimited")
                            ? ""
                            : fmt::format(kLimit, name(folder.slurm_failures()), restarts.text(),
                                          name(folder.status()))),
      fmt::arg("status", name(folder.status())), fmt::arg("script", name(folder.slurm_script())));
}

Hosts allocated_hosts(const Setting& config) {
  const auto [status, names] =
      ChildProcess({"scontrol", "show", "hostnames"}).finish(kPatienceSeconds);
  if (status != 0) throw Error("scontrol cannot list the job's nodes: " + names);
  Hosts hosts = parse_hosts(names, "the job's nodes");
  const char* own = std::getenv("SLURMD_NODENAME");
  std::ranges::stable_partition(
      hosts, [own](const Host& host) { return own != nullptr && host.name == own; });
  hosts.at(0).is_local = true;
  for (Host& host : hosts) {
    host.slots = static_cast<int>(tasks_per_node(config["slurm"]));
    host.cores = *host.slots;
  }
  return hosts;
}

RankStarter allocated_starter(const Setting& config) {
  const Setting& choice = config["slurm"]["launcher"];
  if (!choice.is("auto")) return choice.is("srun") ? RankStarter::srun : RankStarter::mpirun;
  const std::string plugins = ChildProcess({"srun", "--mpi=list"}).finish(kPatienceSeconds).output;
  return plugins.find(slurm_mpi_plugin()) != std::string::npos ? RankStarter::srun
                                                               : RankStarter::mpirun;
}

void clear_stop_and_failures(const RunFolder& folder) {
  for (const auto& stale : {folder.stop_request(), folder.slurm_failures()})
    std::filesystem::remove(stale);
}

void submit_script(const Setting& config, const std::string& script,
                   const std::function<void()>& prepare, const std::optional<SlurmArray>& array) {
  const RunFolder folder(config["output"].path());
  // A job's working folder is its run's, and a waiting one has yet to read the config there.
  const std::string busy = ChildProcess({"squeue", "--me", "--noheader", "--format=<%Z>"})
                               .finish(kPatienceSeconds)
                               .output;
  if (busy.find("<" + std::filesystem::weakly_canonical(folder.path()).string() + ">") !=
      std::string::npos)
    config["output"].reject(
        "a job for this run folder is in the queue; cancel it, or choose another");
  {
    RunFolder claimed(folder.path());
    claimed.claim_for_launcher();
    prepare();
    write_file_atomically(folder.slurm_script(), script, access_for(config));
    clear_stop_and_failures(folder);
  }
  if (array) return submit_arrays(folder, *array);
  run_sbatch(folder, {});
}

}  // namespace tutti
