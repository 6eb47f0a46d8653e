#pragma once

// Shell tab completion, for `tutti completion`.

#include "core/options/option.h"
#include "launch/cluster/child_process.h"

namespace tutti {

struct CommandWords {
  std::string name;
  Words flags;
  bool takes_settings;
};

/// A script for bash, and for zsh, that completes commands, their flags and the keys of overrides.
std::string completion_script(const std::vector<CommandWords>& commands, const Option& config);

}  // namespace tutti
