#pragma once

// The layout of a sweep's folder, which holds a run folder for each trial.

#include <filesystem>
#include <string>

namespace tutti {

class SweepFolder {
 public:
  explicit SweepFolder(std::filesystem::path path) : path_(std::move(path)) {}

  const std::filesystem::path& path() const { return path_; }
  /// The metric, the goal and the number of trials.
  std::filesystem::path record() const { return path_ / "sweep.yaml"; }
  std::filesystem::path configs() const { return path_ / "configs"; }
  std::filesystem::path logs() const { return path_ / "logs"; }

  // `trial` is a number, or whatever stands for one.
  static std::string name(const std::string& trial) { return "trial-" + trial; }
  std::filesystem::path run(const std::string& trial) const { return path_ / name(trial); }
  std::filesystem::path config(const std::string& trial) const {
    return configs() / (name(trial) + ".yaml");
  }
  std::filesystem::path log(const std::string& trial) const {
    return logs() / (name(trial) + ".log");
  }

 private:
  std::filesystem::path path_;
};

}  // namespace tutti
