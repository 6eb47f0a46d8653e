#pragma once

#include <vector>

#include "core/options/option.h"

namespace tutti {

inline constexpr int64_t kMostTrials = 10'000;

/// The section `sweep`.
Option sweep_options();

/// The settings that each trial lays over the config, as maps from full keys to values. Trial N
/// stays the same if `trials` grows, or a list of the grid's first key where nothing is drawn.
std::vector<Setting> plan_trials(const Setting& sweep);

}  // namespace tutti
