#include "launch/command_line.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cerrno>
#include <cstring>
#include <map>
#include <set>

#include "core/backends/cuda/described_gpu.h"
#include "core/base/version.h"
#include "dist/agreement.h"
#include "io/onnx/import/operators.h"
#include "launch/commands/commands.h"
#include "launch/completion.h"
#include "launch/config/config_options.h"
#include "launch/config/schema.h"
#include "launch/process/console.h"
#include "launch/process/signals.h"
#include "train/state/exporters.h"

namespace tutti {
namespace {

struct Command {
  /// From a function that returns a status, or nothing when it is done.
  template <std::invocable<const Invocation&> Work>
  Command(const Work& work)
      : run([work](const Invocation& invocation) {
          if constexpr (std::is_void_v<decltype(work(invocation))>) {
            work(invocation);
            return ExitStatus::done;
          } else {
            return work(invocation);
          }
        }) {}

  std::function<ExitStatus(const Invocation&)> run;
  /// Whether it computes with the other ranks. One that does not also works where srun has started
  /// tasks that cannot find each other.
  bool needs_ranks = true;
};

Command solitary(Command command) {
  command.needs_ranks = false;
  return command;
}

std::unique_ptr<Communicator> ranks_for(const Command& command) {
  // Under mpirun it joins all the same, so that only one rank prints.
  return command.needs_ranks || ranks_of_mpirun() ? join_job() : single_process();
}

/// A file that took the number of a closed stream would get all that is printed. These refuse it.
void fill_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) std::ignore = open("/dev/null", O_RDONLY);
  }
}

void require_output_written() {
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return;
  throw IoError(fmt::format("cannot write to standard output: {}", std::strerror(errno)));
}

void add_config_arguments(CLI::App& command, ConfigArguments& arguments, bool is_required = true) {
  command.add_option("CONFIG", arguments.file, "The job's YAML file")
      ->required(is_required)
      ->type_name("");
  command
      .add_option("SETTING", arguments.overrides,
                  "Settings that override it, such as optimizer.lr=1e-3")
      ->type_name("KEY=VALUE");
}

Command printing(const std::function<std::string()>& text) {
  return solitary([text](const Invocation& invocation) {
    if (invocation.communicator.rank() == 0) fmt::print("{}", text());
  });
}

template <typename Value>
CLI::Option* add_required(CLI::App& command, const std::string& name, Value& value,
                          const std::string& help) {
  return command.add_option(name, value, help)->required()->type_name("");
}

void add_device(CLI::App& command, std::string& device) {
  command.add_option("--device", device, "Where to compute (default auto)")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}));
}

void add_data_settings(CLI::App& command, std::vector<std::string>& settings,
                       const std::string& help) {
  command.add_option("--set", settings, help)->type_name("KEY=VALUE")->allow_extra_args(false);
}

/// The commands, and the arguments that they are given.
class CommandLine {
 public:
  CommandLine() {
    app_.footer(
        "Exit status: 0 done, 1 failed while running, 2 bad arguments, config or data, 75 stopped "
        "with a checkpoint.");
    app_.set_version_flag("--version", fmt::format("tutti {}", version()));
    app_.require_subcommand(0, 1);
    add_preparing();
    add_training();
    add_watching();
    add_using();
    add_generate();
    add_references();
  }

  /// Faults in the arguments are thrown by the command too, so that only one rank shows them.
  Command parse(int argc, const char* const* argv) {
    std::string fault = "name a command, such as init, check or train";
    try {
      app_.parse(argc, argv);
      if (const auto chosen = app_.get_subcommands(); !chosen.empty()) {
        // From before MPI starts, so that there is no moment at which a signal would kill a rank.
        if (stoppable_.contains(chosen[0])) catch_stop_signals();
        return commands_.at(chosen[0]);
      }
    } catch (const CLI::CallForVersion& asked) {
      return printing([text = fmt::format("{}\n", asked.what())] { return text; });
    } catch (const CLI::CallForHelp&) {
      return printing([this] { return app_.help(); });
    } catch (const CLI::ParseError& error) {
      fault = error.what();
    }
    return solitary([fault](const Invocation& call) {
      together(call.communicator, [&] { throw InputError(fault + "; see 'tutti --help'"); });
    });
  }

 private:
  using Call = const Invocation&;

  CLI::App& add(const std::string& name, const std::string& help, const Command& command) {
    CLI::App* added = app_.add_subcommand(name, help);
    commands_.emplace(added, command);
    return *added;
  }

  void add_preparing() {
    CLI::App& init = add("init", "Write a first config for some data, a model, or both",
                         [this](Call call) { init_command(call, starting_); });
    add_required(init, "PATH", starting_.paths,
                 "A folder or file of data, MODEL.onnx, or a Hugging Face model");
    init.add_option("-o,--output", starting_.file, "The file to write (default: print it)")
        ->type_name("FILE.yaml");
    init.add_option("--target", starting_.target, "A table's column to predict")
        ->type_name("COLUMN");
    init.add_option("--text", starting_.text, "A table's column of text")->type_name("COLUMN");
    CLI::Option* group = init.add_option("--group", starting_.group,
                                         "A column whose groups of rows the split keeps together")
                             ->type_name("COLUMN");
    init.add_option("--time", starting_.time, "A column by which to evaluate on the latest rows")
        ->type_name("COLUMN")
        ->excludes(group);
    init.add_option("--folds", starting_.folds,
                    "Cross-validate over so many folds, with 'tutti sweep'")
        ->check(CLI::Range(2, 1000));
    add_data_settings(init, starting_.settings, "A key of the data's format, such as drop=id");

    CLI::App& check = add(
        "check", "Check a config and its data, or MODEL.onnx; show the model, memory and traffic",
        [this](Call call) { check_command(call, config_, checking_); });
    add_config_arguments(check, config_);
    check.add_option("-n,--ranks", checking_.ranks, "Plan for so many ranks")->check(ranks_);
    check
        .add_option("--ranks-per-host", checking_.ranks_per_host,
                    "Plan for hosts with so many ranks")
        ->check(ranks_);
    check
        .add_option("--link", checking_.megabits_per_second,
                    "Predict step times for a link of so many Mbit/s a rank")
        ->check(CLI::Range(0.001, 1e9));
    check
        .add_option("--latency", checking_.latency_milliseconds,
                    "That link's latency in ms (default 0.1)")
        ->check(CLI::NonNegativeNumber);
    std::vector<std::string> gpus;
    for (const GpuModel& gpu : gpu_models()) gpus.emplace_back(gpu.key);
    check
        .add_option("--gpu", checking_.gpu, "Estimate the step for such a GPU, without needing one")
        ->transform(CLI::IsMember(gpus, CLI::ignore_case));
    check.add_option("--samples", checking_.samples, "Read only so many samples of each set")
        ->check(CLI::PositiveNumber);
    check.add_option("--preview", checking_.preview, "Draw the first batch, as augmented")
        ->type_name("FILE.png");
    check.add_flag("--json", checking_.is_json, "Print only the figures of a step, as JSON");
    check.add_flag("--graph", checking_.shows_graph, "Also list the compiled step, node by node");
    check.add_option("--draw", checking_.drawing, "Write the compiled step for Graphviz")
        ->type_name("FILE.dot");

    add_device(add("selftest", "Check this machine's kernels and, under mpirun, collectives",
                   [this](Call call) { selftest_command(call, device_); }),
               device_);
  }

  void add_training() {
    CLI::App& train = add("train", "Train a model, or resume its run",
                          [this](Call call) { return train_command(call, config_); });
    CLI::App& launch = add("launch", "Start a job's ranks, watch them and restart them",
                           [this](Call call) { return launch_command(call, config_, launching_); });
    CLI::App& submit = add("submit", "Write a job's Slurm script and submit it",
                           [this](Call call) { submit_command(call, config_, is_dry_run_); });
    CLI::App& sweep =
        add("sweep", "Train with each of the settings in a config's 'sweep', and rank them",
            [this](Call call) { return sweep_command(call, config_, sweeping_); });
    CLI::App& join = add("join", "Add a group of ranks to an elastic job",
                         [this](Call call) { return join_command(call, joining_); });
    add_required(join, "ADDRESS", joining_.address, "The HOST:PORT that its launcher has printed");
    add_required(join, "--token-file", joining_.token_file,
                 "Its run folder's join.token, or a copy")
        ->type_name("FILE");
    join.add_option("SETTING", joining_.overrides,
                    "Settings of this group, such as the data's paths")
        ->type_name("KEY=VALUE");
    join.add_option("--launched", joining_.launched_in)->group("");
    add("probe", "", solitary([](Call) { probe_command(); })).group("");
    for (CLI::App* command : {&train, &launch, &submit, &sweep})
      add_config_arguments(*command, config_);
    stoppable_ = {&train, &launch, &join, &sweep};

    for (CLI::App* command : {&train, &launch})
      command->add_flag("--restart", config_.restarts, "Move the old run aside, and start anew");
    train.add_flag("--launched", config_.is_launched)->group("");
    launch
        .add_option("-n,--ranks", launching_.ranks, "How many (default: one for each slot or GPU)")
        ->check(ranks_);
    launch.add_option("--hostfile", launching_.host_file, "Lines of '[USER@]HOST [slots=N]'")
        ->type_name("FILE");
    launch.add_flag("--in-allocation", launching_.is_in_allocation)->group("");
    submit.add_flag("--dry-run", is_dry_run_, "Only print the script");
    CLI::Option* slurm =
        sweep.add_flag("--slurm", sweeping_.uses_slurm, "Submit the trials as an array");
    sweep.add_flag("--dry-run", sweeping_.is_dry_run, "Only print the script")->needs(slurm);
    CLI::Option* trial =
        sweep.add_option("--trial", sweeping_.trial, "Run only this one, as 'train' would")
            ->check(CLI::NonNegativeNumber)
            ->excludes(slurm);
    sweep.add_option("-n,--ranks", sweeping_.ranks, "Ranks of each trial on this host (default 1)")
        ->check(ranks_)
        ->excludes(slurm, trial);
  }

  void add_watching() {
    CLI::App& status = add("status", "Show a live job's ranks, or how it ended",
                           solitary([this](Call) { status_command(run_, is_json_); }));
    add_required(status, "RUN", run_, "Its run folder");
    status.add_flag("--json", is_json_, "Print that as JSON");
    add_required(add("stop", "Make a live job save and end",
                     solitary([this](Call call) { stop_command(call, run_); })),
                 "RUN", run_, "Its run folder");
    CLI::App& report = add("report", "Compare runs in a table, or show them on a page",
                           solitary([this](Call call) { report_command(call, reporting_); }));
    add_required(report, "RUN", reporting_.runs, "Folders of runs or of sweeps");
    report
        .add_option("-o,--output", reporting_.file, "The page to write, or FILE.csv for the table")
        ->type_name("FILE.html");
    report.add_flag("--csv", reporting_.is_csv, "Give the table as CSV");
  }

  void add_using() {
    CLI::App& eval = add("eval", "Print a run's metrics on a config's data.eval, as JSON",
                         [this](Call call) { eval_command(call, run_, config_); });
    add_required(eval, "RUN", run_, "A run folder, one of its checkpoints, or MODEL.onnx");
    add_config_arguments(eval, config_, false);

    CLI::App& exporting =
        add("export",
            "Write a run's model as ONNX, safetensors, a Hugging Face folder or a PEFT adapter",
            [this](Call call) { export_command(call, exporting_); });
    add_required(exporting, "RUN", exporting_.run, "A run folder, or one of its checkpoints");
    add_required(exporting, "-o,--output", exporting_.output,
                 "The file to write, ending in .onnx or .safetensors, or a folder")
        ->type_name("FILE");
    exporting.add_option("--format", exporting_.format, "By default the output's extension tells")
        ->check(CLI::IsMember(exporters().names()));
    exporting.add_option("--shard-size", exporting_.shard_size,
                         "The most in each file of a folder of safetensors (default 5GB)");
    exporting
        .add_option("--dtype", exporting_.dtype, "Of the weights in hf and peft (default fp32)")
        ->check(CLI::IsMember({"fp32", "bf16", "fp16"}));

    CLI::App& predict =
        add("predict", "Print a trained model's predictions for raw images, rows or texts",
            [this](Call call) { predict_command(call, predicting_); });
    add_required(predict, "MODEL.onnx", predicting_.model, "The model, or its run's folder");
    add_required(predict, "FILE", predicting_.files,
                 "Images or folders of them, tables, or lines of text");
    predict
        .add_option("-o,--output", predicting_.output,
                    "FILE.csv or FILE.jsonl to write, or the folder for masks")
        ->type_name("PATH");
    predict
        .add_option("--format", predicting_.format,
                    "JSON lines (the default), or a table with all probabilities")
        ->check(CLI::IsMember({"jsonl", "csv"}));
    predict.add_flag("--verbatim", predicting_.is_verbatim,
                     "In CSV, put no ' before text that looks like a formula");
    predict.add_option("--keep", predicting_.kept, "A column of the input to copy, such as an id")
        ->type_name("COLUMN")
        ->allow_extra_args(false);
    predict
        .add_option("--tensor", predicting_.tensor, "Give this inner tensor, such as an embedding")
        ->type_name("NAME");
    predict
        .add_option("--batch-size", predicting_.batch_size,
                    "Samples at a time on each rank (default 32, or 512 rows)")
        ->check(CLI::Range(1, 1 << 20));
    predict.add_option("--on-error", predicting_.on_error, "What a bad sample does (default stop)")
        ->check(CLI::IsMember({"stop", "skip"}));
    add_data_settings(predict, predicting_.settings, "How a table is saved, such as decimal=comma");
    add_device(predict, predicting_.device);

    CLI::App& infer = add("infer", "Run an ONNX model on tensors in files",
                          [this](Call call) { infer_command(call, inferring_); });
    add_required(infer, "MODEL.onnx", inferring_.model, "The model");
    infer
        .add_option("INPUT", inferring_.inputs, "A .npy or ONNX .pb file for each input, in order")
        ->type_name("");
    add_required(infer, "-o,--output", inferring_.folder, "The folder for output_0.npy and so on")
        ->type_name("DIR");
    add_device(infer, inferring_.device);
  }

  void add_generate() {
    CLI::App& generate = add("generate", "Print what a language model writes after a prompt",
                             [this](Call call) { generate_command(call, generating_); });
    add_required(generate, "MODEL", generating_.model,
                 "A run, a Hugging Face folder or repository, or a PEFT adapter");
    generate
        .add_option("--prompt", generating_.prompts,
                    "The text to go on from. Several give JSON lines")
        ->required()
        ->allow_extra_args(false);
    generate.add_flag("--chat", generating_.is_chat, "The prompt is a user's turn, to be answered");
    generate.add_option("--max-tokens", generating_.max_tokens, "The most to write (default 256)")
        ->check(CLI::Range(1, 1 << 20));
    generate
        .add_option("--temperature", generating_.temperature,
                    "0 is greedy (default: the model's own)")
        ->check(CLI::Range(0.0, 100.0));
    generate
        .add_option("--top-p", generating_.top_p,
                    "Samples from the likeliest tokens that make up so much")
        ->check(CLI::Range(0.0, 1.0));
    generate.add_option("--top-k", generating_.top_k, "Samples from so many at most; 0 is all")
        ->check(CLI::Range(0, 1 << 24));
    generate.add_option("--seed", generating_.seed, "Of the sampling (default 0)");
    add_device(generate, generating_.device);
  }

  void add_references() {
    add("keys", "List every key of a config, as Markdown", printing([] {
          return "# Configuration\n\nThis is what `tutti keys` prints.\n\n" +
                 describe(config_options());
        }));
    add("operators", "List the ONNX operators that are supported, as Markdown",
        printing(onnx_import::describe_operators));
    add("schema", "Print a JSON Schema of configs, for editors",
        printing([] { return json_schema(config_options()); }));
    add("completion", "Print a script that completes commands in bash or zsh",
        printing([this] { return completion_script(words(), config_options()); }));
  }

  std::vector<CommandWords> words() const {
    std::vector<CommandWords> commands;
    const auto is_shown = [](const auto* part) { return !part->get_group().empty(); };
    for (const CLI::App* command : app_.get_subcommands(is_shown)) {
      CommandWords& own = commands.emplace_back(CommandWords{
          command->get_name(), {}, command->get_option_no_throw("SETTING") != nullptr});
      for (const CLI::Option* option : command->get_options(is_shown)) {
        for (const std::string& name : option->get_lnames()) own.flags.push_back("--" + name);
      }
    }
    return commands;
  }

  CLI::App app_{"Distributed data-parallel training. Start several ranks with mpirun or srun.",
                "tutti"};
  CLI::Range ranks_{1, 1 << 16};
  std::map<const CLI::App*, Command> commands_;
  std::set<const CLI::App*> stoppable_;  ///< Which take a signal as a request to save and stop.

  ConfigArguments config_;
  std::filesystem::path run_;
  ExportArguments exporting_;
  std::string device_ = "auto";
  bool is_dry_run_ = false;
  bool is_json_ = false;
  JoinArguments joining_;
  InitArguments starting_;
  CheckOptions checking_;
  LaunchOptions launching_;
  SweepOptions sweeping_;
  ReportArguments reporting_;
  PredictArguments predicting_;
  InferArguments inferring_;
  GenerateArguments generating_;
};

}  // namespace

int run_command_line(int argc, const char* const* argv) {
  fill_closed_streams();
  std::unique_ptr<Communicator> communicator;
  try {
    CommandLine line;
    const Command command = line.parse(argc, argv);
    communicator = ranks_for(command);
    report_crashes(fmt::format("rank {} ({})", communicator->rank(), communicator->host_name()));
    Console console;
    Reporter silence;
    const ExitStatus status =
        command.run({*communicator, communicator->rank() == 0 ? console : silence});
    require_output_written();
    return static_cast<int>(status);
  } catch (const JobError& error) {
    if (communicator->rank() == 0) show_error(error.what());
    return static_cast<int>(error.status());
  } catch (const std::exception& error) {
    const auto status = static_cast<int>(exit_status_of(error));
    if (!communicator || communicator->size() == 1) {
      show_error(error.what());
      return status;
    }
    // The others know nothing of it, and would wait for this rank until their timeout.
    show_error(fmt::format("rank {} ({}): {}", communicator->rank(), communicator->host_name(),
                           error.what()));
    communicator->abort(status);
    return status;
  }
}

}  // namespace tutti
