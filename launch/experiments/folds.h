#pragma once

// Cross-validation: runs that differ only in `data.split.fold` are summed up together.

#include "launch/experiments/run_view.h"

namespace tutti {

struct CrossValidation {
  struct Summary {
    double mean;
    double deviation;  ///< Of the sample of folds, so with one degree of freedom less.
  };

  std::string settings;  ///< Those that tell it from the others, if there are any.
  int folds = 0;         ///< That have finished.
  int planned_folds = 0;
  std::map<std::string, Summary> metrics;
};

/// Of each set with at least two finished folds, those of a sweep from the best mean on.
std::vector<CrossValidation> cross_validations(const std::vector<RunView>& runs);
/// For a terminal. Empty if there are none.
std::string to_string(const std::vector<CrossValidation>& all);

}  // namespace tutti
