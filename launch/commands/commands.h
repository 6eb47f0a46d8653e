#pragma once

// Every rank runs a command. Results go to standard output, from rank 0.

#include <memory>
#include <optional>

#include "dist/agreement.h"
#include "launch/process/invocation.h"

namespace tutti {

class ParameterGroups;
struct Job;
struct StepPlan;
struct TrainResult;

ExitStatus train_command(const Invocation& invocation, const ConfigArguments& arguments);
/// The same for a resolved config.
ExitStatus train_job(const Invocation& invocation, const Setting& config, bool is_launched,
                     bool restarts = false);
/// The same, but without installing signal handlers.
TrainResult train_monitored(const Invocation& invocation, const Setting& config, bool is_launched,
                            bool restarts = false);

/// Opens a job on all ranks, of which the first alone indexes the data. One that `restarts` takes
/// nothing from the run in its folder.
std::unique_ptr<Job> open_job(Communicator& communicator, Setting config, bool restarts = false);

struct JoinArguments {
  std::string address;
  std::filesystem::path token_file;
  std::vector<std::string> overrides;
  std::filesystem::path launched_in;  ///< The run folder, if the job's launcher has started it.
};
ExitStatus join_command(const Invocation& invocation, const JoinArguments& arguments);

struct InitArguments {
  std::vector<std::filesystem::path> paths;  ///< Data, a model, or both.
  std::filesystem::path file;                ///< Without one, the config is printed.
  std::string target;
  std::string text;
  std::string group;
  std::string time;
  std::optional<int> folds;
  std::vector<std::string> settings;  ///< KEY=VALUE, for the data's format.
};
void init_command(const Invocation& invocation, const InitArguments& arguments);

struct SweepOptions {
  int ranks = 1;                 ///< Of each trial that runs on this host.
  std::optional<int64_t> trial;  ///< The only one to run, on the ranks that run the command.
  bool uses_slurm = false;
  bool is_dry_run = false;
};
ExitStatus sweep_command(const Invocation& invocation, const ConfigArguments& arguments,
                         const SweepOptions& options);

struct ReportArguments {
  std::vector<std::filesystem::path> runs;
  std::filesystem::path file;  ///< Without one, the comparison is printed.
  bool is_csv = false;
};
void report_command(const Invocation& invocation, const ReportArguments& arguments);

struct LaunchOptions {
  std::optional<int> ranks;
  std::optional<std::filesystem::path> host_file;
  bool is_in_allocation = false;  ///< Whether it is the script of `submit` that runs it.
};
ExitStatus launch_command(const Invocation& invocation, const ConfigArguments& arguments,
                          const LaunchOptions& options);
/// What `launch` runs on each host first, with the config on standard input.
void probe_command();
void submit_command(const Invocation& invocation, const ConfigArguments& arguments,
                    bool is_dry_run);
void status_command(const std::filesystem::path& run, bool is_json);
void stop_command(const Invocation& invocation, const std::filesystem::path& run);

struct CheckOptions {
  std::optional<int> ranks;  ///< To plan for, in place of as many as run the command.
  std::optional<int> ranks_per_host;
  std::optional<double> megabits_per_second;  ///< Of a link to plan for, in place of measuring one.
  std::optional<double> latency_milliseconds;
  std::optional<std::string> gpu;  ///< A described one to plan for, in place of this device.
  bool is_json = false;
  bool shows_graph = false;
  std::optional<std::filesystem::path> drawing;  ///< A file for the graph, in Graphviz's language.
  std::optional<int64_t> samples;                ///< How many of each set to read, in place of all.
  std::filesystem::path preview;
};
void check_command(const Invocation& invocation, const ConfigArguments& arguments,
                   const CheckOptions& options);

struct DataReport {
  std::string text;  ///< Counts, the balance of classes and the bad samples.
  std::vector<std::string> faults;
};
/// Reads at most so many samples of each set.
DataReport report_data(const Job& job, std::optional<int64_t> most);
/// Writes the start of the first batch as a PNG file.
void write_preview(const StepPlan& plan, const std::filesystem::path& file);

/// The resolved section `model` for an ONNX file, with overrides of its keys.
Setting onnx_settings_with(const std::filesystem::path& file,
                           const std::vector<std::string>& overrides);
/// Takes an ONNX file in place of the config, and overrides of the keys of `model`.
void check_onnx_command(const Invocation& invocation, const ConfigArguments& arguments);
/// With `groups` that have several rules, it prints each parameter's.
void print_parameters(const Module& model, const std::string& name,
                      const ParameterGroups* groups = nullptr);

/// Without a config file, it takes the run's own. An ONNX file may stand for the run.
void eval_command(const Invocation& invocation, const std::filesystem::path& run,
                  ConfigArguments arguments);

struct ExportArguments {
  std::filesystem::path run;
  std::filesystem::path output;
  std::string format;  ///< Without one, the output's extension tells.
  std::optional<std::string> shard_size;
  std::optional<std::string> dtype;
};
void export_command(const Invocation& invocation, const ExportArguments& arguments);

/// What is not given follows the model's `generation_config.json`.
struct GenerateArguments {
  std::string model;  ///< A run, or what `model.hf` could be.
  std::vector<std::string> prompts;
  bool is_chat = false;
  int64_t max_tokens = 256;
  std::optional<double> temperature;
  std::optional<double> top_p;
  std::optional<int64_t> top_k;
  uint64_t seed = 0;
  std::string device = "auto";
};
void generate_command(const Invocation& invocation, const GenerateArguments& arguments);

struct InferArguments {
  std::filesystem::path model;
  std::vector<std::filesystem::path> inputs;
  std::filesystem::path folder;
  std::string device = "auto";
};
void infer_command(const Invocation& invocation, const InferArguments& arguments);

struct PredictArguments {
  std::filesystem::path model;
  std::vector<std::filesystem::path> files;
  std::filesystem::path output;       ///< A file, or a folder for masks.
  std::vector<std::string> settings;  ///< KEY=VALUE, for a table.
  std::string format;                 ///< Without one, the output's extension tells.
  bool is_verbatim = false;
  std::vector<std::string> kept;
  std::string tensor;  ///< To give in the place of the output.
  std::optional<int64_t> batch_size;
  std::string on_error = "stop";
  std::string device = "auto";
};
void predict_command(const Invocation& invocation, const PredictArguments& arguments);

/// `device` is what the config's key of that name could be.
void selftest_command(const Invocation& invocation, const std::string& device);

}  // namespace tutti
