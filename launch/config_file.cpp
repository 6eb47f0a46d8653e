#include "launch/config_file.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/error.h"
#include "io/file.h"
#include "launch/yaml.h"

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

/// "optimizer.lr=0.1" as {optimizer: {lr: 0.1}}.
Setting parse_override(std::string_view text) {
  const Origin origin = {.source = "command line"};
  const size_t equals = text.find('=');
  std::string key(text.substr(0, equals));
  if (equals == std::string_view::npos ||
      fmt::format(".{}.", key).find("..") != std::string::npos ||
      std::ranges::count(key, '.') >= kMaxKeyParts) {
    origin.reject(fmt::format("expected key=value, such as optimizer.lr=1e-3, not '{}'", text));
  }
  Setting setting = parse_yaml(text.substr(equals + 1), origin);
  while (!key.empty()) {
    const size_t dot = key.rfind('.');
    const bool is_outermost = dot == std::string::npos;
    setting = Setting::map({{is_outermost ? key : key.substr(dot + 1), setting}});
    setting.set_origin(origin);
    key.resize(is_outermost ? 0 : dot);
  }
  return setting;
}

}  // namespace

Setting with_overrides(const Option& declaration, const Setting& base,
                       const std::vector<std::string>& overrides) {
  // The overrides form one layer, so that a new name drops the file's keys but never one of theirs.
  Setting command_line = Setting::map();
  for (const std::string& text : overrides) {
    command_line = merge(declaration, command_line, parse_override(text));
  }
  return resolve(declaration, merge(declaration, base, command_line));
}

Setting load_config(const Option& declaration, const fs::path& path,
                    const std::vector<std::string>& overrides) {
  return with_overrides(declaration, read_with_bases(declaration, path, Setting(), {}), overrides);
}

}  // namespace tutti
