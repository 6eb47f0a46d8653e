#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "core/options/option.h"
#include "core/options/registry.h"
#include "core/options/structure.h"
#include "core/options/wording.h"

namespace tutti {
namespace {

constexpr std::string_view kTableHead =
    "| key | takes | default | meaning |\n| --- | --- | --- | --- |\n";

std::string cell(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (letter == '|') escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

/// Appends the rows for an option and the keys below it, and notes the catalogs that they name.
/// An option without a name, such as a list's element, has no row of its own.
void add_rows(const Option& option, const std::string& key, std::string& text,
              std::vector<const Catalog*>& catalogs) {
  if (!option.name.empty() && (option.kind != Option::Kind::section || option.fallback)) {
    const std::string fallback =
        option.fallback ? fmt::format("`{}`", to_string(*option.fallback)) : "required";
    text += fmt::format("| `{}` | {} | {} | {} |\n", key, cell(option::expectation(option)),
                        cell(fallback), cell(option.help));
  }
  if (option.catalog != nullptr && std::ranges::find(catalogs, option.catalog) == catalogs.end()) {
    catalogs.push_back(option.catalog);
  }
  for (const Option& child : option.children) {
    std::string child_key = key;
    if (option.kind == Option::Kind::section) child_key = option::full_key(key, child.name);
    if (option.kind == Option::Kind::named) child_key = option::full_key(key, "NAME");
    if (option.kind == Option::Kind::list) child_key += "[]";
    add_rows(child, child_key, text, catalogs);
  }
}

void add_table(std::span<const Option> options, std::string& text,
               std::vector<const Catalog*>& catalogs) {
  if (!options.empty()) text += fmt::format("\n{}", kTableHead);
  for (const Option& option : options) add_rows(option, option.name, text, catalogs);
}

}  // namespace

std::string describe(const Option& declaration) {
  std::vector<const Catalog*> catalogs;
  std::string text = fmt::format("## Keys\n\n{}", kTableHead);
  add_rows(declaration, declaration.name, text, catalogs);
  // A component's options may name further catalogs, so the list grows while it is walked.
  for (size_t described = 0; described < catalogs.size();) {
    const Catalog& catalog = *catalogs[described++];
    text += fmt::format("\n## Each {}, by `{}`\n", catalog.noun(), catalog.tag());
    if (!catalog.shared().empty()) text += "\nAll of them take these keys.\n";
    add_table(catalog.shared(), text, catalogs);
    for (const Catalog::Entry& entry : catalog.entries()) {
      text += fmt::format("\n### `{}`\n\n{}\n", entry.name, entry.help);
      add_table(std::span(entry.options).first(entry.options.size() - catalog.shared().size()),
                text, catalogs);
    }
  }
  return text;
}

}  // namespace tutti
