#include "launch/config/config_file.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/options/structure.h"
#include "io/files/file.h"
#include "launch/config/yaml.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtends = "extends";
constexpr size_t kMaxChain = 32;
constexpr int kMaxKeyParts = 32;

/// `mention` is the setting that names the file, and is blamed if that cannot be read.
Setting read_layer(const fs::path& path, const Setting& mention) {
  std::string text;
  try {
    text = read_file(path, kMaxYamlBytes + 1);
  } catch (const IoError& error) {
    mention.reject(fmt::format("{}; give the path of a YAML config", error.what()));
  }
  const Origin origin = {
      .source = path.string(), .line = 1, .folder = fs::absolute(path).parent_path()};
  Setting layer = parse_yaml(text, origin);
  if (layer.is_null()) {
    layer = Setting::map();
    layer.set_origin(origin);
  }
  if (layer.kind() != Setting::Kind::map) layer.reject_as_not("lines of 'key: value'");
  return layer;
}

/// A file's settings over all that it inherits. `chain` holds the files that led here.
Setting read_with_bases(const Option& declaration, const fs::path& path, const Setting& mention,
                        std::vector<std::string> chain) {
  const bool is_cycle = std::ranges::any_of(chain, [&](const std::string& earlier) {
    std::error_code missing;
    return fs::equivalent(earlier, path, missing);
  });
  chain.push_back(path.string());
  if (is_cycle) {
    mention.reject(
        fmt::format("these files extend each other in a cycle: {}", fmt::join(chain, " -> ")));
  }
  if (chain.size() > kMaxChain) {
    mention.reject(fmt::format("at most {} files may extend one another", kMaxChain));
  }

  Setting layer = read_layer(path, mention);
  if (layer.find(kExtends) == nullptr) return layer;
  Setting own = Setting::map();
  own.set_origin(layer.origin());
  for (const std::string& key : layer.keys()) {
    if (key != kExtends) own.set(key, layer[key]);
  }
  Setting base = layer[kExtends];
  if (base.is_null()) return own;
  base.set_name(std::string(kExtends));
  return merge(declaration, read_with_bases(declaration, base.path(), base, std::move(chain)), own);
}

bool is_key(const std::string& key) {
  return fmt::format(".{}.", key).find("..") == std::string::npos &&
         std::ranges::count(key, '.') < kMaxKeyParts;
}

/// "optimizer.lr" and 0.1 as {optimizer: {lr: 0.1}}.
Setting nested(std::string key, Setting setting, const Origin& origin) {
  while (!key.empty()) {
    const size_t dot = key.rfind('.');
    const bool is_outermost = dot == std::string::npos;
    setting = Setting::map({{is_outermost ? key : key.substr(dot + 1), setting}});
    setting.set_origin(origin);
    key.resize(is_outermost ? 0 : dot);
  }
  return setting;
}

/// The overrides form one layer, so that a new name drops the file's keys but never one of theirs.
Setting parse_overrides(const Option& declaration, const std::vector<std::string>& overrides) {
  const Origin origin = {.source = "command line"};
  Setting layer = Setting::map();
  for (const std::string& text : overrides) {
    const size_t equals = text.find('=');
    const std::string key = text.substr(0, equals);
    if (equals == std::string::npos || !is_key(key))
      origin.reject(fmt::format("expected key=value, such as optimizer.lr=1e-3, not '{}'", text));
    layer =
        merge(declaration, layer, nested(key, parse_yaml(text.substr(equals + 1), origin), origin));
  }
  return layer;
}

}  // namespace

Setting with_overrides(const Option& declaration, const Setting& base,
                       const std::vector<std::string>& overrides) {
  return resolve(declaration, merge(declaration, base, parse_overrides(declaration, overrides)));
}

Setting parse_assignments(const std::vector<std::string>& texts) {
  Setting all = Setting::map();
  for (const std::string& text : texts) {
    const Setting one = parse_overrides(option::anything(), {text});
    all.set(one.keys()[0], one.items()[0]);
  }
  return all;
}

Setting with_settings(const Option& declaration, const Setting& base, const Setting& by_key) {
  Setting layer = Setting::map();
  for (const std::string& key : by_key.keys()) {
    const Origin& origin = by_key[key].origin();
    if (!is_key(key)) origin.reject(fmt::format("'{}' is not a key such as optimizer.lr", key));
    layer = merge(declaration, layer, nested(key, by_key[key], origin));
  }
  return resolve(declaration, merge(declaration, base, layer));
}

Setting read_settings(const Option& declaration, const fs::path& path,
                      const std::vector<std::string>& overrides) {
  return merge(declaration, read_with_bases(declaration, path, Setting(), {}),
               parse_overrides(declaration, overrides));
}

Setting load_config(const Option& declaration, const fs::path& path,
                    const std::vector<std::string>& overrides) {
  return resolve(declaration, read_settings(declaration, path, overrides));
}

}  // namespace tutti
