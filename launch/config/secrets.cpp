#include "launch/config/secrets.h"

#include <algorithm>
#include <array>
#include "launch/config/config_options.h"

namespace tutti {
namespace {

constexpr auto kSecretKeys = std::to_array<std::string_view>(
    {"launch.mpirun_options", "launch.remote_shell", "slurm.options", "slurm.setup"});

/// A sweep may name them too, whole or as maps within maps.
bool is_secret(std::string_view key) {
  return std::ranges::any_of(kSecretKeys, [&](auto secret) { return key.ends_with(secret); });
}

Setting filtered(const Setting& setting, const std::string& prefix) {
  if (setting.kind() != Setting::Kind::map) return setting;
  Setting kept = Setting::map();
  for (size_t i = 0; i < setting.keys().size(); ++i) {
    const std::string& key = setting.keys()[i];
    if (!is_secret(prefix + key)) kept.set(key, filtered(setting.items()[i], prefix + key + '.'));
  }
  return kept;
}

}  // namespace

Setting without_secrets(const Setting& config) {
  Setting kept = config;
  for (const std::string section : {"launch", "slurm", "sweep"}) {
    if (const Setting* own = config.find(section)) kept.set(section, filtered(*own, section + '.'));
  }
  return kept;
}

Access access_for(const Setting& config) {
  const auto has_secret = [&](const Option& section) {
    const Setting& own = config[section.name];
    return to_string(own) != to_string(resolve(section, filtered(own, section.name + '.')));
  };
  return has_secret(launch_options()) || has_secret(slurm_options()) ? Access::owner
                                                                     : Access::usual;
}

}  // namespace tutti
