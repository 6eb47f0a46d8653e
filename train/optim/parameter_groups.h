#pragma once

// Parameter groups, as in `torch.optim`: a learning rate, weight decay or optimiser for each set of
// parameters.

#include <map>

#include "core/graph/variable.h"
#include "train/optim/optimizer.h"

namespace tutti {

/// Which optimiser updates each parameter, by the keys `groups`, `decay` and `layer_decay`.
class ParameterGroups {
 public:
  struct Rule {
    std::unique_ptr<Optimizer> optimizer;
    std::string name;
    /// Its rate over `optimizer.lr`, which is the one that the schedule moves.
    double rate_factor;
    std::string summary;  ///< "adamw, lr 0.001, weight_decay 0"

    Optimizer::Progress scaled(const Optimizer::Progress& progress) const;
  };

  /// Takes the resolved `optimizer`, and rejects it if it does not fit the parameters. With
  /// `layer_decay`, they must come in the order of their use.
  ParameterGroups(const Setting& settings, const Variables& parameters);

  /// Parameters with equal settings share one rule.
  /// A shard has its parameter's.
  const Rule& rule_for(const Variable& parameter) const {
    return *of_parameter_.at(parameter.name());
  }
  bool has_one_rule() const { return rules_.size() <= 1; }
  [[noreturn]] void reject(const std::string& problem) const { settings_.reject(problem); }

 private:
  const Rule& add_rule(const Setting& settings, double base_rate);

  Setting settings_;
  std::map<std::string, Rule> rules_;  ///< By the text of their settings.
  std::map<std::string, const Rule*> of_parameter_;
};

}  // namespace tutti
