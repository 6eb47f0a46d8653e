#include "core/options/option.h"

#include <utility>

namespace tutti {

Option Option::defaults_to(Setting value) && {
  fallback = std::move(value);
  return std::move(*this);
}

Option Option::at_least(double bound) && {
  lower = {.value = bound, .inclusive = true};
  return std::move(*this);
}

Option Option::above(double bound) && {
  lower = {.value = bound, .inclusive = false};
  return std::move(*this);
}

Option Option::at_most(double bound) && {
  upper = {.value = bound, .inclusive = true};
  return std::move(*this);
}

Option Option::below(double bound) && {
  upper = {.value = bound, .inclusive = false};
  return std::move(*this);
}

Option Option::displaces(std::string key) && {
  displaced = std::move(key);
  return std::move(*this);
}

Option Option::operational() && {
  is_operational = true;
  return std::move(*this);
}

Option Option::with_keys_beside() && {
  has_keys_beside = true;
  return std::move(*this);
}

Option Option::from_working_folder() && {
  is_from_working_folder = true;
  return std::move(*this);
}

namespace option {
namespace {

using Kind = Option::Kind;

Option make(Kind kind, std::string name, std::string help, Options children = {}) {
  return {.kind = kind,
          .name = std::move(name),
          .help = std::move(help),
          .children = std::move(children)};
}

}  // namespace

Option flag(std::string name, std::string help) {
  return make(Kind::flag, std::move(name), std::move(help));
}

Option integer(std::string name, std::string help) {
  return make(Kind::integer, std::move(name), std::move(help));
}

Option real(std::string name, std::string help) {
  return make(Kind::real, std::move(name), std::move(help));
}

Option text(std::string name, std::string help) {
  return make(Kind::text, std::move(name), std::move(help));
}

Option choice(std::string name, std::string help, std::vector<std::string> words) {
  Option option = make(Kind::choice, std::move(name), std::move(help));
  option.words = std::move(words);
  return option;
}

Option word(std::string word) { return choice({}, {}, {std::move(word)}); }

Option path(std::string name, std::string help) {
  return make(Kind::path, std::move(name), std::move(help)).operational();
}

Option duration(std::string name, std::string help) {
  return make(Kind::duration, std::move(name), std::move(help));
}

Option list(std::string name, std::string help, Option element) {
  return make(Kind::list, std::move(name), std::move(help), {std::move(element)});
}

Option named(std::string name, std::string help, Option element) {
  return make(Kind::named, std::move(name), std::move(help), {std::move(element)});
}

Option either(std::string name, std::string help, Options alternatives) {
  return make(Kind::either, std::move(name), std::move(help), std::move(alternatives));
}

Option section(std::string name, std::string help, Options members) {
  return make(Kind::section, std::move(name), std::move(help), std::move(members));
}

Option component(std::string name, std::string help, const Catalog& catalog) {
  Option option = make(Kind::component, std::move(name), std::move(help));
  option.catalog = &catalog;
  return option;
}

}  // namespace option
}  // namespace tutti
