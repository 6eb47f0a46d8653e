#pragma once

// Hyperparameter search: expands a config's `sweep` into the trials of a grid or random search.

#include <vector>

#include "core/options/option.h"

namespace tutti {

/// The settings that each trial overrides in the config, as maps from full keys to values. Trial N
/// stays the same if `trials` grows, or a list of the grid's first key where nothing is drawn.
std::vector<Setting> plan_trials(const Setting& sweep);

}  // namespace tutti
