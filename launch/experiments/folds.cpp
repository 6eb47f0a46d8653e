#include "launch/experiments/folds.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tutti {
namespace {

constexpr const char* kFoldKey = "data.split.fold";

CrossValidation::Summary summary_of(const std::vector<double>& values) {
  const auto count = static_cast<double>(values.size());
  const double mean = std::reduce(values.begin(), values.end()) / count;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return {mean, std::sqrt(squares / (count - 1))};
}

}  // namespace

std::vector<CrossValidation> cross_validations(const std::vector<RunView>& runs) {
  std::set<std::string> keys = differing_keys(runs);
  if (keys.erase(kFoldKey) == 0) return {};
  std::vector<CrossValidation> all;
  std::map<std::string, std::map<std::string, std::vector<double>>> values;
  for (const RunView& run : runs) {
    const auto folds = run.settings.find("data.split.folds");
    if (run.state != "finished" || folds == run.settings.end() || folds->second == "null") continue;
    std::vector<std::string> own;
    for (const std::string& key : keys) own.push_back(fmt::format("{}={}", key, run.setting(key)));
    const std::string settings = fmt::to_string(fmt::join(own, " "));
    if (!values.contains(settings))
      all.push_back({.settings = settings, .planned_folds = std::stoi(folds->second)});
    ++std::ranges::find(all, settings, &CrossValidation::settings)->folds;
    auto& of_set = values[settings];
    for (const auto& [curve, points] : run.history.curves) {
      if (curve.starts_with("eval/") && is_measure(curve))
        of_set[curve.substr(5)].push_back(run.value(curve).value());
    }
  }
  std::erase_if(all, [](const CrossValidation& one) { return one.folds < 2; });
  for (CrossValidation& one : all) {
    for (const auto& [metric, own] : values[one.settings]) one.metrics[metric] = summary_of(own);
  }
  std::ranges::stable_sort(all, {}, [&](const CrossValidation& one) {
    const auto found = one.metrics.find(runs[0].ranked_by);
    if (found == one.metrics.end() || std::isnan(found->second.mean)) return HUGE_VAL;
    return runs[0].goal == Goal::high ? -found->second.mean : found->second.mean;
  });
  return all;
}

std::string to_string(const std::vector<CrossValidation>& all) {
  std::string text;
  for (const auto& [settings, folds, planned_folds, metrics] : all) {
    text += fmt::format("\nmean ± deviation over {} of {} folds{}\n", folds, planned_folds,
                        settings.empty() ? "" : ", with " + printable(settings));
    for (const auto& [metric, summary] : metrics)
      text += fmt::format("  {:<20} {:.4g} ± {:.2g}\n", printable(metric), summary.mean,
                          summary.deviation);
  }
  return text;
}

}  // namespace tutti
