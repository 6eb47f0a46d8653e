#include "launch/experiments/run_view.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/options/structure.h"
#include "launch/cluster/run_status.h"
#include "launch/config/secrets.h"
#include "launch/config/yaml.h"

namespace tutti {
namespace {

void flatten(const Setting& setting, const std::string& key,
             std::map<std::string, std::string>& flat) {
  if (setting.kind() != Setting::Kind::map)
    flat[key] = setting.kind() == Setting::Kind::scalar ? setting.text() : to_string(setting);
  for (const std::string& member : setting.keys())
    flatten(setting[member], option::full_key(key, member), flat);
}

}  // namespace

RunView::RunView(std::string run_name, RunFolder run_folder, const std::filesystem::path& planned)
    : name(std::move(run_name)), folder(std::move(run_folder)), history(folder) {
  const std::optional<RunStatus> status = RunStatus::read(folder);
  if (folder.is_in_use()) {
    state = "running";
  } else if (status && status->state != "running") {
    state = status->state;
    message = status->message;
  } else {
    state = status || !history.curves.empty() ? "killed" : "not started";
  }
  // It is not resolved, since the run may be of a program with components of its own.
  const std::filesystem::path config = exists(folder.config()) ? folder.config() : planned;
  if (exists(config))
    settings = flattened(
        without_secrets(parse_yaml(read_file(config, kMaxYamlBytes + 1), {config.string(), 1})));
}

std::optional<int64_t> RunView::exported_step() const {
  if (history.exported_step || state != "finished") return history.exported_step;
  // Release 0.1 did not record it.
  const auto choice = settings.find("checkpoint.export");
  if (choice != settings.end() && choice->second == "best") return history.best_step;
  const auto steps = history.curves.find("train/step");
  if (steps == history.curves.end()) return std::nullopt;
  return steps->second.back().step;
}

std::optional<double> RunView::value(const std::string& curve) const {
  const auto found = history.curves.find(curve);
  if (found == history.curves.end()) return std::nullopt;
  const std::vector<RunHistory::Point>& points = found->second;
  if (curve.starts_with("eval/")) {
    const auto exported =
        std::ranges::find(points, exported_step().value_or(-1), &RunHistory::Point::step);
    if (exported != points.end()) return exported->value;
  }
  return points.back().value;
}

std::string RunView::setting(const std::string& key) const {
  const auto found = settings.find(key);
  return found != settings.end() ? found->second : "";
}

std::optional<double> RunView::score(const std::string& metric) const {
  const std::optional<double> evaluated = value("eval/" + metric);
  return evaluated ? evaluated : value("train/" + metric);
}

bool is_measure(std::string_view curve) {
  constexpr std::array kCounters{"step",
                                 "epoch",
                                 "count",
                                 "samples",
                                 "skipped_steps",
                                 "bytes_sent",
                                 "samples_per_second",
                                 "tokens_per_second",
                                 "lr",
                                 "gradient_norm"};
  const std::string_view key = curve.substr(curve.find('/') + 1);
  return !key.ends_with("seconds") && key.find('/') == std::string_view::npos &&
         std::ranges::find(kCounters, key) == kCounters.end();
}

std::map<std::string, std::string> flattened(const Setting& settings) {
  std::map<std::string, std::string> flat;
  flatten(settings, {}, flat);
  return flat;
}

std::set<std::string> differing_keys(const std::vector<RunView>& runs) {
  std::set<std::string> keys;
  for (const RunView& run : runs) {
    for (const auto& entry : run.settings) {
      const auto differs = [&](const RunView& other) {
        const auto found = other.settings.find(entry.first);
        return found == other.settings.end() ? !other.settings.empty()
                                             : found->second != entry.second;
      };
      const std::string section = entry.first.substr(0, entry.first.find('.'));
      if (section != "output" && section != "sweep" && std::ranges::any_of(runs, differs))
        keys.insert(entry.first);
    }
  }
  return keys;
}

std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char letter) { return std::iscntrl(letter) != 0; }, ' ');
  return text;
}

void rank_runs(std::vector<RunView>& runs, const std::string& metric, Goal goal) {
  // A run that has not finished is not comparable with one that has.
  std::ranges::stable_sort(runs, {}, [&](const RunView& run) {
    const double score = run.score(metric).value_or(NAN);
    return std::pair(run.state != "finished", std::isnan(score)   ? HUGE_VAL
                                              : goal == Goal::low ? score
                                                                  : -score);
  });
}

}  // namespace tutti
