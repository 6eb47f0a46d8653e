#include "launch/experiments/sweep_record.h"

#include <fmt/core.h>

#include "core/options/wording.h"
#include "launch/config/config_options.h"
#include "launch/config/secrets.h"
#include "launch/config/yaml.h"
#include "launch/experiments/sweep_plan.h"

namespace tutti {
namespace {

/// The goal of the metric that some trial measures under this key.
Goal usual_goal(const Setting& metric, const std::vector<Setting>& trials) {
  std::map<std::string, Goal> goals{{"loss", Goal::low},
                                    {"seconds", Goal::low},
                                    {"samples_per_second", Goal::high},
                                    {"tokens_per_second", Goal::high}};
  for (const Setting& trial : trials) {
    const Setting& listed = trial["eval"]["metrics"];
    const Setting usual = Setting::list({"accuracy", "perplexity", "mae", "rmse"});
    for (const Setting& name : (listed.is_null() ? usual : listed).items()) {
      const std::unique_ptr<Metric> measured = metrics().create(name);
      goals[measured->key()] = measured->goal();
    }
  }
  if (goals.contains(metric.text())) return goals.at(metric.text());
  if (metric.text().ends_with("_loss")) return Goal::low;
  std::vector<std::string> known;
  known.reserve(goals.size());
  for (const auto& [key, goal] : goals) known.push_back(key);
  metric.reject(fmt::format("no trial measures '{}', which eval.metrics would have to list; {}",
                            metric.text(), option::suggestion(metric.text(), known)));
}

bool is_contrastive(const Setting& loss) {
  return loss["name"].is("contrastive") ||
         (loss["name"].is("sum") && std::ranges::any_of(loss["terms"].items(), is_contrastive));
}

void require_one_loss(const Setting& metric, const std::vector<Setting>& trials) {
  const auto loss_of = [](const Setting& trial) {
    const Setting& source = trial["data"]["train"];
    const auto format = data_formats().traits_of<FormatTraits>(source);
    const Setting& task = trial["task"];
    std::string all = to_string(trial["loss"]);
    if (const Setting* units = source.find("standardize_target")) all += units->text();
    if (const Setting* tokenizer = source.find("tokenizer");
        tokenizer != nullptr && (format.is_token_stream || format.packed_task != nullptr))
      all += to_string(*tokenizer);
    if (task["name"].is("dpo") || task["name"].is("vae")) all += to_string(task);
    return all;
  };
  const auto differs = [&](const Setting& trial) {
    return loss_of(trial) != loss_of(trials.front());
  };
  if (metric.is("loss") && std::ranges::any_of(trials, differs)) {
    metric.reject(
        "the trials have different losses, whose values cannot be compared; set sweep.metric to "
        "one of eval.metrics, such as accuracy or rmse");
  }
  const auto has_other_negatives = [&](const Setting& trial) {
    return is_contrastive(trial["loss"]) &&
           !trial["train"]["batch_size"].is(trials.front()["train"]["batch_size"].text());
  };
  // It may have no other metric, so one who names this is taken at their word.
  if (metric.origin().source.empty() && std::ranges::any_of(trials, has_other_negatives)) {
    metric.reject(
        "a contrastive loss grows with the batch, so these trials cannot be compared by it; set "
        "it to 'loss' to run them all the same, and compare their models on a task of yours");
  }
}

}  // namespace

void write_sweep(const SweepFolder& folder, const Setting& sweep,
                 const std::vector<Setting>& trials) {
  require_one_loss(sweep["metric"], trials);
  const Goal usual = usual_goal(sweep["metric"], trials);
  const bool is_high =
      sweep["goal"].is("auto") ? usual == Goal::high : sweep["goal"].text().starts_with("max");
  std::error_code shows_when_writing;
  for (const std::filesystem::path& inner : {folder.configs(), folder.logs()})
    create_directories(inner, shows_when_writing);
  for (size_t i = 0; i < trials.size(); ++i)
    write_file_atomically(folder.config(std::to_string(i)), to_yaml(trials[i]),
                          access_for(trials[i]));
  write_file_atomically(folder.record(), to_yaml(Setting::map({{"metric", sweep["metric"]},
                                                               {"goal", is_high ? "max" : "min"},
                                                               {"trials", trials.size()}})));
}

std::vector<RunView> ranked_trials(const SweepFolder& folder) {
  const Setting sweep =
      parse_yaml(read_file(folder.record(), kMaxYamlBytes + 1), {folder.record().string(), 1});
  const Goal goal = sweep["goal"].is("max") ? Goal::high : Goal::low;
  std::vector<RunView> runs;
  for (int64_t i = 0; i < std::min(sweep["trials"].integer(), kMostTrials); ++i) {
    const std::string trial = std::to_string(i);
    RunView& run = runs.emplace_back(SweepFolder::name(trial), RunFolder(folder.run(trial)),
                                     folder.config(trial));
    run.ranked_by = sweep["metric"].text();
    run.goal = goal;
  }
  rank_runs(runs, sweep["metric"].text(), goal);
  return runs;
}

}  // namespace tutti
