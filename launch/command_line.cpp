#include "launch/command_line.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include "core/version.h"
#include "io/onnx/import/operators.h"
#include "launch/commands/commands.h"
#include "launch/config_options.h"
#include "launch/console.h"
#include "launch/signals.h"
#include "train/agreement.h"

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
};

/// For a command that takes a signal as a request to save and stop. It does so from before MPI
/// starts, so that there is no moment at which one would kill a rank.
Command stoppable(Command command) {
  catch_stop_signals();
  return command;
}

void add_config_arguments(CLI::App& command, ConfigArguments& arguments, bool is_required = true) {
  command.add_option("CONFIG", arguments.file, "The job's YAML file")
      ->required(is_required)
      ->type_name("");
  command
      .add_option("KEY=VALUE", arguments.overrides,
                  "Settings that override it, such as optimizer.lr=1e-3")
      ->type_name("");
}

Command printing(std::string text) {
  return [text = std::move(text)](const Invocation& invocation) {
    if (invocation.communicator.rank() == 0) fmt::print("{}", text);
  };
}

/// Faults in the arguments are thrown by the command too, so that only one rank shows them.
Command parse(int argc, const char* const* argv) {
  CLI::App app("Distributed data-parallel training. Start several ranks with mpirun or srun.",
               "tutti");
  app.footer(
      "Exit status: 0 done, 1 failed while running, 2 bad arguments, config or data, 75 stopped "
      "with a checkpoint.");
  app.set_version_flag("--version", fmt::format("tutti {}", version()));
  app.require_subcommand(0, 1);
  ConfigArguments config;
  std::filesystem::path run;
  std::filesystem::path output;
  CheckOptions checking;
  InferArguments inferring;
  PredictArguments predicting;
  std::string device = "auto";

  CLI::App& train = *app.add_subcommand("train", "Train a model, or resume its run");
  add_config_arguments(train, config);
  train.add_flag("--launched", config.is_launched)->group("");
  LaunchOptions launching;
  CLI::App& launch =
      *app.add_subcommand("launch", "Start a job's ranks, watch them and restart them");
  add_config_arguments(launch, config);
  launch.add_option("-n,--ranks", launching.ranks, "How many (default: one for each slot or GPU)")
      ->check(CLI::Range(1, 1 << 16));
  launch.add_option("--hostfile", launching.host_file, "Lines of 'HOST' or 'HOST slots=N'")
      ->type_name("FILE");
  const CLI::App& probe = *app.add_subcommand("probe")->group("");
  bool is_dry_run = false;
  CLI::App& submit = *app.add_subcommand("submit", "Write a job's Slurm script and submit it");
  add_config_arguments(submit, config);
  submit.add_flag("--dry-run", is_dry_run, "Only print the script");
  CLI::App& status = *app.add_subcommand("status", "Show a live job's ranks, or how it ended");
  CLI::App& stop = *app.add_subcommand("stop", "Make a live job save and end");
  for (CLI::App* command : {&status, &stop})
    command->add_option("RUN", run, "Its run folder")->required()->type_name("");
  CLI::App& check = *app.add_subcommand(
      "check", "Check a config and its data, or MODEL.onnx; show the model, memory and traffic");
  add_config_arguments(check, config);
  check.add_option("-n,--ranks", checking.ranks, "Plan for so many ranks")
      ->check(CLI::Range(1, 1 << 16));
  check
      .add_option("--ranks-per-host", checking.ranks_per_host, "Plan for hosts with so many ranks")
      ->check(CLI::Range(1, 1 << 16));
  check
      .add_option("--link", checking.megabits_per_second,
                  "Predict step times for a link of so many Mbit/s a rank")
      ->check(CLI::PositiveNumber);
  check
      .add_option("--latency", checking.latency_milliseconds,
                  "That link's latency in ms (default 0.1)")
      ->check(CLI::NonNegativeNumber);
  check.add_option("--samples", checking.samples, "Read only so many samples of each set")
      ->check(CLI::PositiveNumber);
  check.add_option("--preview", checking.preview, "Draw the first batch, as augmented")
      ->type_name("FILE.png");
  check.add_flag("--graph", checking.shows_graph, "Also list the compiled step, node by node");
  check.add_option("--draw", checking.drawing, "Write the compiled step for Graphviz")
      ->type_name("FILE.dot");
  CLI::App& eval =
      *app.add_subcommand("eval", "Print a run's metrics on a config's data.eval, as JSON");
  eval.add_option("RUN", run, "A run folder, one of its checkpoints, or MODEL.onnx")
      ->required()
      ->type_name("");
  add_config_arguments(eval, config, false);
  CLI::App& exporting = *app.add_subcommand("export", "Write a run's model as ONNX");
  exporting.add_option("RUN", run, "A run folder, or one of its checkpoints")
      ->required()
      ->type_name("");
  exporting.add_option("-o,--output", output, "The file to write")
      ->required()
      ->type_name("MODEL.onnx");
  CLI::App& infer = *app.add_subcommand("infer", "Run an ONNX model on tensors in files");
  infer.add_option("MODEL.onnx", inferring.model, "The model")->required()->type_name("");
  infer.add_option("INPUT", inferring.inputs, "A .npy or ONNX .pb file for each input, in order")
      ->type_name("");
  infer.add_option("-o,--output", inferring.folder, "The folder for output_0.npy and so on")
      ->required()
      ->type_name("DIR");
  infer.add_option("--device", inferring.device, "Where to compute (default auto)")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}));
  CLI::App& predict = *app.add_subcommand(
      "predict",
      "Print a trained model's predictions for raw images, rows or texts, as JSON lines");
  predict.add_option("MODEL.onnx", predicting.model, "The model")->required()->type_name("");
  predict
      .add_option("FILE", predicting.files, "Images or folders of them, tables, or lines of text")
      ->required()
      ->type_name("");
  predict.add_option("-o,--output", predicting.folder, "The folder for predicted masks")
      ->type_name("DIR");
  predict.add_option("--batch-size", predicting.batch_size, "Samples at a time (default 32)")
      ->check(CLI::Range(1, 1 << 20));
  predict.add_option("--on-error", predicting.on_error, "What a bad sample does (default stop)")
      ->check(CLI::IsMember({"stop", "skip"}));
  predict.add_option("--device", predicting.device, "Where to compute (default auto)")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}));
  CLI::App& selftest = *app.add_subcommand(
      "selftest", "Check this machine's kernels and, under mpirun, collectives");
  selftest.add_option("--device", device, "Where to compute (default auto)")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}));
  const CLI::App& operators =
      *app.add_subcommand("operators", "List the ONNX operators that are supported, as Markdown");
  const CLI::App& keys = *app.add_subcommand("keys", "List every key of a config, as Markdown");

  std::string fault =
      "name a command: train, check, eval, export, predict, infer, selftest, keys or operators";
  try {
    app.parse(argc, argv);
    if (train)
      return stoppable([=](const Invocation& call) { return train_command(call, config); });
    if (launch)
      return stoppable(
          [=](const Invocation& call) { return launch_command(call, config, launching); });
    if (probe) return [](const Invocation&) { probe_command(); };
    if (submit) return [=](const Invocation& call) { submit_command(call, config, is_dry_run); };
    if (status) return [=](const Invocation&) { status_command(run); };
    if (stop) return [=](const Invocation& call) { stop_command(call, run); };
    if (check) return [=](const Invocation& call) { check_command(call, config, checking); };
    if (eval) return [=](const Invocation& call) { eval_command(call, run, config); };
    if (exporting) return [=](const Invocation& call) { export_command(call, run, output); };
    if (infer) return [=](const Invocation& call) { infer_command(call, inferring); };
    if (predict) return [=](const Invocation& call) { predict_command(call, predicting); };
    if (operators) return printing(onnx_import::describe_operators());
    if (selftest) return [=](const Invocation& call) { selftest_command(call, device); };
    if (keys)
      return printing("# Configuration\n\nThis is what `tutti keys` prints.\n\n" +
                      describe(config_options()));
  } catch (const CLI::CallForVersion& asked) {
    return printing(fmt::format("{}\n", asked.what()));
  } catch (const CLI::CallForHelp&) {
    return printing(app.help());
  } catch (const CLI::ParseError& error) {
    fault = error.what();
  }
  return [fault](const Invocation& call) {
    together(call.communicator, [&] { throw InputError(fault + "; see 'tutti --help'"); });
  };
}

}  // namespace

int run_command_line(int argc, const char* const* argv) {
  std::unique_ptr<Communicator> communicator;
  try {
    const Command command = parse(argc, argv);
    communicator = join_job();
    report_crashes(fmt::format("rank {} ({})", communicator->rank(), communicator->host_name()));
    Console console;
    Reporter silence;
    return static_cast<int>(
        command.run({*communicator, communicator->rank() == 0 ? console : silence}));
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
