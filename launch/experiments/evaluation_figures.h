#pragma once

// The sections of the report's page that judge and compare finished models. Each gives HTML.

#include "launch/experiments/run_view.h"

namespace tutti {

/// ROC and precision-recall curves: of the runs together for two classes, and else of each run's
/// classes.
std::string ranking_curves(const std::vector<RunView>& runs);
/// A table of one run's classes, or nothing.
std::string class_table(const RunView& run);
/// The sweep's metric against each setting in which the runs differ.
std::string setting_figures(const std::vector<RunView>& runs);
std::string fold_table(const std::vector<RunView>& runs);

}  // namespace tutti
