#include "launch/completion.h"

#include <fmt/format.h>

#include <set>

#include "core/options/registry.h"
#include "core/options/structure.h"

namespace tutti {
namespace {

constexpr std::string_view kCompletionScript = R"script(# Completion for tutti, in bash or zsh.
if [[ -n ${{ZSH_VERSION-}} ]]; then autoload -U +X bashcompinit && bashcompinit; fi

_tutti() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} choice
  local -a commands=({commands}) flags=() keys=() choices=()
  local -a all_keys=({keys})
  case ${{COMP_WORDS[1]}} in
{cases}  esac
  if ((COMP_CWORD == 1)); then
    choices=("${{commands[@]}}")
  elif [[ $word == -* ]]; then
    choices=("${{flags[@]}}")
  elif ((COMP_CWORD > 2)) && [[ ${{COMP_WORDS[COMP_CWORD - 1]}} != [=-]* ]]; then
    choices=("${{keys[@]}}")
  fi
  COMPREPLY=()
  for choice in "${{choices[@]}}"; do
    [[ $choice != "$word"* ]] || COMPREPLY+=("$choice")
  done
  [[ ${{COMPREPLY[*]}} != *= ]] || compopt -o nospace 2>/dev/null || true
}}
complete -o default -F _tutti tutti
)script";

void collect_keys(const Option& option, const std::string& parent, std::set<std::string>& keys) {
  const std::string key = option::full_key(parent, option.name);
  if (option.kind == Option::Kind::section) {
    for (const Option& member : option.children) collect_keys(member, key, keys);
    return;
  }
  keys.insert(key + '=');
  if (option.kind != Option::Kind::component) return;
  keys.insert(option::full_key(key, option.catalog->tag()) + '=');
  for (const Catalog::Entry& entry : option.catalog->entries()) {
    for (const Option& member : entry.options)
      keys.insert(option::full_key(option.has_keys_beside ? parent : key, member.name) + '=');
  }
}

}  // namespace

std::string completion_script(const std::vector<CommandWords>& commands, const Option& config) {
  std::set<std::string> keys;
  collect_keys(config, {}, keys);
  Words names;
  std::string cases;
  for (const auto& [name, flags, takes_settings] : commands) {
    names.push_back(name);
    cases += fmt::format("    {}) flags=({}){} ;;\n", name, shell_command(flags),
                         takes_settings ? R"( keys=("${all_keys[@]}"))" : "");
  }
  return fmt::format(kCompletionScript, fmt::arg("commands", shell_command(names)),
                     fmt::arg("keys", shell_command({keys.begin(), keys.end()})),
                     fmt::arg("cases", cases));
}

}  // namespace tutti
