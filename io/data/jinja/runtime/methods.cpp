// The methods of dicts, lists and `loop`.

#include <algorithm>

#include "io/data/jinja/runtime/access.h"
#include "io/data/jinja/runtime/builtins.h"
#include "io/data/jinja/runtime/operators.h"

namespace tutti::jinja {
namespace methods {
namespace {

Value get(const Value& subject, const Arguments& arguments) {
  const auto [key, otherwise] = arguments.bind({{"key"}, {"default", Value::none()}});
  const Value* found = subject.as<Dict>().find(key);
  return found ? *found : otherwise;
}

Value items(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return {pairs_of(subject), Kind::view};
}

Value keys(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return {elements_of(subject), Kind::view};
}

Value values(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  Values all;
  for (const auto& entry : subject.as<Dict>().entries()) all.push_back(entry.second);
  return {std::move(all), Kind::view};
}

Value copy(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return subject;
}

Value count(const Value& subject, const Arguments& arguments) {
  const Value wanted = arguments.bind({{"value"}})[0];
  return std::ranges::count_if(elements_of(subject), std::bind_front(equal, wanted));
}

Value index(const Value& subject, const Arguments& arguments) {
  const auto [wanted] = arguments.bind({{"value"}});
  for (size_t i = 0; i < length_of(subject); ++i) {
    if (equal(element(subject, i), wanted)) return i;
  }
  fail("'index' does not find its value");
}

Value cycle(const Value& subject, const Arguments& arguments) {
  const Values& choices = arguments.positional;
  if (choices.empty() || !arguments.named.empty()) fail("'cycle' takes the values to go through");
  return choices[subject.as<Loop>().index % choices.size()];
}

/// Marks a method that would change its subject.
Value hidden(const Value& /*subject*/, const Arguments& /*arguments*/) { return {}; }

const BuiltinTable* table_of(Kind kind) {
  static const BuiltinTable kOfDict = {
      {"get", get},        {"items", items},       {"keys", keys},    {"values", values},
      {"copy", copy},      {"fromkeys", {}},       {"clear", hidden}, {"pop", hidden},
      {"popitem", hidden}, {"setdefault", hidden}, {"update", hidden}};
  static const BuiltinTable kOfList = {{"count", count},    {"index", index},  {"copy", copy},
                                       {"append", hidden},  {"clear", hidden}, {"extend", hidden},
                                       {"insert", hidden},  {"pop", hidden},   {"remove", hidden},
                                       {"reverse", hidden}, {"sort", hidden}};
  static const BuiltinTable kOfTuple = {{"count", count}, {"index", index}};
  static const BuiltinTable kOfLoop = {{"cycle", cycle}, {"changed", {}}};
  switch (kind) {
    case Kind::string: return &string_methods();
    case Kind::dict: return &kOfDict;
    case Kind::list: return &kOfList;
    case Kind::tuple:
    case Kind::range: return &kOfTuple;
    case Kind::loop: return &kOfLoop;
    default: return nullptr;
  }
}

}  // namespace
}  // namespace methods

std::optional<Value> find_method(const Value& subject, std::string_view name) {
  const BuiltinTable* table = methods::table_of(subject.kind());
  if (!table) return std::nullopt;
  const auto found = table->find(name);
  if (found == table->end()) return std::nullopt;
  if (found->second == methods::hidden) return Value();
  return function_value(found->first, found->second, subject);
}

}  // namespace tutti::jinja
