#pragma once

// Writes the first config that `tutti init` proposes for some data or a model.

#include <filesystem>
#include <optional>
#include <string>

#include "core/options/setting.h"
#include "io/run/reporter.h"

namespace tutti {

/// What a first config is to be about. At least one of the data and the model is given.
struct Starter {
  std::filesystem::path data;  ///< A folder or a file.
  std::filesystem::path onnx;
  Setting hf;          ///< What `model.hf` is to be, or null.
  std::string target;  ///< A table's column to predict.
  std::string text;    ///< A table's column of text.
  std::string group;   ///< A table's column to split by, or else
  std::string time;    ///< that of its time.
  std::optional<int> folds;
  Setting settings;  ///< A map of further keys for the data's format.
};

inline constexpr const char* kStarterHeading =
    "# Check it with 'tutti check FILE', and run it with 'tutti train FILE'. 'tutti keys' lists "
    "every key.\n";

/// YAML with comments, for a file in `folder`. It opens the data and the model to learn their
/// sizes, and throws an `InputError` if it cannot tell what they are.
std::string starter_config(const Starter& starter, const std::filesystem::path& folder,
                           Reporter& reporter);

}  // namespace tutti
