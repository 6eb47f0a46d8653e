#include "launch/experiments/sweep_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/base/philox.h"
#include "core/options/structure.h"
#include "launch/config/config_options.h"

namespace tutti {
namespace {

using Dimensions = std::vector<std::pair<std::string, Setting>>;

bool is_range(const Setting& values) {
  return values.keys().size() == 1 &&
         (values.find("uniform") != nullptr || values.find("log_uniform") != nullptr ||
          values.find("integer") != nullptr);
}

/// A key may be written whole, or as maps within maps, which is how an override arrives.
void collect(const Setting& values, const std::string& key, Dimensions& dimensions) {
  if (values.kind() == Setting::Kind::map && !is_range(values)) {
    for (const std::string& member : values.keys()) {
      Setting inner = values[member];
      inner.set_name(option::full_key(values.name(), member));
      collect(inner, option::full_key(key, member), dimensions);
    }
    return;
  }
  const std::string section = key.substr(0, key.find('.'));
  if (section == "output" || section == "sweep" || section == "slurm" || section == "extends")
    values.reject(fmt::format("'{}' is the same for all trials", section));
  if (values.items().empty()) values.reject_as_not("a list of the values to try");
  std::erase_if(dimensions, [&](const auto& earlier) { return earlier.first == key; });
  dimensions.emplace_back(key, values);
}

Dimensions dimensions_of(const Setting& section) {
  Dimensions dimensions;
  if (!section.keys().empty()) collect(section, {}, dimensions);
  return dimensions;
}

/// `chance` is from 0 to 1, exclusive.
Setting draw(const Setting& values, double chance) {
  if (!is_range(values))
    return values.items()[static_cast<size_t>(chance * static_cast<double>(values.items().size()))];
  const std::string& kind = values.keys()[0];
  Setting range = values[kind];
  range.set_name(values.name());
  const std::vector<double> ends = range.reals();
  if (ends.size() != 2 || ends[0] > ends[1]) range.reject_as_not("a least and a greatest value");
  if (kind == "log_uniform" && ends[0] <= 0) range.reject("log_uniform needs values above 0");
  Setting drawn;
  if (kind == "integer") {
    drawn = range.integers()[0] + static_cast<int64_t>(chance * (ends[1] - ends[0] + 1));
  } else {
    const double number = kind == "uniform" ? std::lerp(ends[0], ends[1], chance)
                                            : ends[0] * std::pow(ends[1] / ends[0], chance);
    // Few digits read well, and are the same on every machine.
    drawn = std::clamp(std::stod(fmt::format("{:.4g}", number)), ends[0], ends[1]);
  }
  drawn.set_origin(range.origin());
  return drawn;
}

}  // namespace

std::vector<Setting> plan_trials(const Setting& sweep) {
  const Dimensions grid = dimensions_of(sweep["grid"]);
  const Dimensions random = dimensions_of(sweep["random"]);
  if (grid.empty() && random.empty())
    sweep.reject(
        "there is nothing to try; add, for example, 'sweep: {grid: {optimizer.lr: [0.1, 0.01]}}'");
  std::vector<Setting> trials(random.empty() ? 1 : sweep["trials"].integer(), Setting::map());
  for (const auto& [key, values] : random) {
    const RandomStream chances{static_cast<uint64_t>(sweep["seed"].integer()), random_site(key), 0};
    for (size_t i = 0; i < trials.size(); ++i)
      trials[i].set(key, draw(values, std::ldexp(chances.word(i), -32)));
  }
  for (const auto& [key, values] : grid) {
    if (is_range(values)) values.reject("a range belongs in sweep.random");
    if (trials[0].find(key) != nullptr) values.reject("it is in sweep.random too; keep one");
    if (trials.size() * values.items().size() > kMostTrials)
      values.reject(fmt::format("that makes more than {} trials", kMostTrials));
    for (const Setting& trial : std::exchange(trials, {})) {
      for (const Setting& value : values.items()) trials.emplace_back(trial).set(key, value);
    }
  }
  return trials;
}

}  // namespace tutti
