#include <fmt/core.h>

#include "launch/commands/commands.h"
#include "launch/experiments/comparison.h"
#include "launch/experiments/folds.h"
#include "launch/experiments/page.h"
#include "launch/experiments/sweep_record.h"

namespace tutti {
namespace {

/// A sweep's folder stands for its trials, and for the run of its config, if that has been trained.
std::vector<RunView> view_runs(const std::vector<std::filesystem::path>& folders) {
  std::vector<RunView> runs;
  for (const std::filesystem::path& given : folders) {
    const std::filesystem::path path = (given / "").parent_path();
    if (const SweepFolder sweep(path); exists(sweep.record())) {
      for (RunView& trial : ranked_trials(sweep)) {
        if (folders.size() > 1) trial.name = path / trial.name;
        runs.push_back(std::move(trial));
      }
      if (!exists(RunFolder(path).metrics())) continue;
    }
    const RunFolder folder(path);
    if (!folder.was_claimed() && !exists(folder.metrics()))
      throw InputError(fmt::format("{} is the folder of neither a run nor a sweep", path.string()));
    runs.emplace_back(path.string(), RunFolder(path));
  }
  return runs;
}

/// A table of data has the same extension, but not the same first column.
bool is_comparison(const std::filesystem::path& file, const std::vector<RunView>& runs) {
  const std::string ours = Comparison(runs).csv();
  return !is_regular_file(file) || file_size(file) == 0 ||
         map_file(file).view().starts_with(ours.substr(0, ours.find(',') + 1));
}

}  // namespace

void report_command(const Invocation& invocation, const ReportArguments& arguments) {
  together(invocation.communicator, [&] {
    if (invocation.communicator.rank() > 0) return;
    const std::vector<RunView> runs = view_runs(arguments.runs);
    const bool is_csv = arguments.is_csv || has_extension(arguments.file, ".csv");
    if (arguments.file.empty()) {
      const Comparison comparison(runs);
      fmt::print(
          "{}", is_csv ? comparison.csv() : comparison.text() + to_string(cross_validations(runs)));
      return;
    }
    if (!is_csv && !has_extension(arguments.file, ".html") &&
        !has_extension(arguments.file, ".htm"))
      throw InputError("-o takes a name that ends in .html or .csv");
    if (is_csv && exists(arguments.file) && !is_comparison(arguments.file, runs))
      throw InputError(arguments.file.string() + " exists and is no report; name another file");
    try {
      write_file_atomically(arguments.file, is_csv ? Comparison(runs).csv() : report_page(runs));
    } catch (const IoError& fault) {
      throw InputError(fault.what());
    }
  });
}

}  // namespace tutti
