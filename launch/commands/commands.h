#pragma once

// Every rank runs a command. Results go to standard output, from rank 0.

#include <optional>

#include "launch/invocation.h"

namespace tutti {

void train_command(const Invocation& invocation, const ConfigArguments& arguments);

struct CheckOptions {
  std::optional<int> ranks;  ///< To plan for, in place of as many as run the command.
  std::optional<int> ranks_per_host;
  std::optional<double> megabits_per_second;  ///< Of a link to plan for, in place of measuring one.
  std::optional<double> latency_milliseconds;
  bool shows_graph = false;
};
void check_command(const Invocation& invocation, const ConfigArguments& arguments,
                   const CheckOptions& options);

/// Without a config file, it takes the run's own.
void eval_command(const Invocation& invocation, const std::filesystem::path& run,
                  ConfigArguments arguments);

void export_command(const Invocation& invocation, const std::filesystem::path& run,
                    const std::filesystem::path& output);

/// `device` is what the config's key of that name could be.
void selftest_command(const Invocation& invocation, const std::string& device);

}  // namespace tutti
