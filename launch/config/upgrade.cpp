#include "launch/config/upgrade.h"

#include <span>

#include "core/base/error.h"
#include "dist/collectives.h"
#include "io/checkpoint/checkpoint.h"
#include "io/files/file.h"
#include "io/run/run_folder.h"
#include "launch/config/config_options.h"
#include "launch/config/yaml.h"

namespace tutti {
namespace {

using Path = std::span<const std::string_view>;

struct Change {
  std::vector<std::string_view> key;
  Setting before;  ///< What a config meant before it had the key.
};

const std::vector<Change>& changes() {
  static const std::vector<Change> all{
      {{"model", "verbatim"}, true},       {{"model", "head", "find_channels"}, false},
      {{"sync", "local_loss"}, true},      {{"sync", "compression", "threshold"}, nullptr},
      {{"data", "group_by_length"}, true}, {{"data", "train", "buckets"}, nullptr}};
  return all;
}

const Setting* find(const Setting& whole, Path key) {
  if (key.empty()) return &whole;
  const Setting* member = whole.kind() == Setting::Kind::map ? whole.find(key[0]) : nullptr;
  return member != nullptr ? find(*member, key.subspan(1)) : nullptr;
}

Setting with(Setting whole, Path key, const Setting& value) {
  if (key.empty()) return value;
  whole.set(std::string(key[0]), with(whole[key[0]], key.subspan(1), value));
  return whole;
}

}  // namespace

Setting read_stored_config(const std::string& text, const Origin& origin) {
  const Setting stored = parse_yaml(text, origin);
  Setting config = resolve(config_options(), stored);
  for (const auto& [key, before] : changes()) {
    if (find(config, key) != nullptr && find(stored, key) == nullptr)
      config = with(config, key, before);
  }
  return config;
}

// Resuming compares with the checkpoint's own copy, and names what differs. So a copy that is
// missing or damaged is no fault here.

std::string config_to_resume(const std::filesystem::path& run) {
  const RunFolder folder(run);
  try {
    return newest_checkpoint_step(folder.checkpoints()) ? read_file(folder.config()) : "";
  } catch (const Error&) {
    return "";
  }
}

Setting with_defaults_of_run(Setting config, const std::string& stored_text) {
  if (stored_text.empty()) return config;
  Setting stored;
  try {
    stored = read_stored_config(stored_text, {});
  } catch (const Error&) {
    return config;
  }
  for (const auto& [key, before] : changes()) {
    const Setting* now = find(config, key);
    const Setting* then = find(stored, key);
    if (now != nullptr && then != nullptr && now->origin().source.empty())
      config = with(config, key, *then);
  }
  return config;
}

Setting with_defaults_of_its_run(const Setting& config, Communicator& communicator) {
  const bool is_first = communicator.rank() == 0;
  const std::string stored = is_first ? config_to_resume(config["output"].path()) : "";
  return with_defaults_of_run(config, broadcast(communicator, stored));
}

}  // namespace tutti
