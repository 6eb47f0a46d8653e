// The filters of lists and dicts.

#include <algorithm>
#include <charconv>

#include "io/data/jinja/runtime/access.h"
#include "io/data/jinja/runtime/builtins.h"
#include "io/data/jinja/runtime/operators.h"
#include "io/data/jinja/runtime/printing.h"
#include "io/data/jinja/runtime/text.h"

namespace tutti::jinja {
namespace sequences {
namespace {

/// Follows a path such as "function.name" or "parts.0". None is the item itself.
Value follow(Value item, const Value& path, const Value& otherwise = Value::none()) {
  if (path.is(Kind::none)) return item;
  if (!path.is(Kind::string)) return item_of(item, path);
  for (std::string_view rest = path.text();;) {
    const std::string_view part = rest.substr(0, rest.find('.'));
    size_t index = 0;
    const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), index);
    const bool is_index = error == std::errc() && end == part.data() + part.size();
    item = item_of(item, is_index ? Value(index) : Value(part));
    if (item.is(Kind::undefined) && !otherwise.is(Kind::none)) item = otherwise;
    if (part.size() == rest.size()) return item;
    rest.remove_prefix(part.size() + 1);
  }
}

Value key_of(const Value& item, const Value& path, const Value& is_case_sensitive) {
  const Value key = follow(item, path);
  return key.is(Kind::string) && !is_case_sensitive.is_true() ? lower_case(key.text()) : key;
}

/// The arguments after the first few, which are for another filter or test.
Arguments passed_on(const Arguments& arguments, size_t used) {
  return {arguments.positional[used - 1].text(),
          Values(arguments.positional.begin() + static_cast<int>(used), arguments.positional.end()),
          arguments.named};
}

/// Jinja's `map` and `select` take anything false, such as None, for an empty list.
Values elements_if_any(const Value& subject) {
  return subject.is_true() ? elements_of(subject) : Values();
}

Value length(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return length_of(subject);
}

Value list(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return subject.is(Kind::list) ? subject : Value(elements_of(subject));
}

Value items(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return {subject.is(Kind::undefined) ? Values() : pairs_of(subject), Kind::generator};
}

Value first(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  const Value sequence = sequence_of(subject);
  return sequence.is_true() ? element(sequence, 0) : Value();
}

Value last(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  if (subject.is(Kind::string)) return item_of(subject, -1);
  const size_t size = length_of(subject);
  return size > 0 ? element(sequence_of(subject), size - 1) : Value();
}

Value reverse(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  if (subject.is(Kind::string)) return slice_of(subject, Value::none(), Value::none(), -1);
  Values all = elements_of(subject);
  std::ranges::reverse(all);
  return {std::move(all), subject.is(Kind::generator) ? Kind::list : Kind::generator};
}

Value join(const Value& subject, const Arguments& arguments) {
  const auto [between, path] = arguments.bind({{"d", ""}, {"attribute", Value::none()}});
  const Value glue = to_string(between);
  std::string out;
  std::string_view separator;
  for (const Value& item : elements_of(subject)) {
    append(out, std::exchange(separator, glue.text()));
    append(out, to_string(follow(item, path)).text());
  }
  return out;
}

Value sum(const Value& subject, const Arguments& arguments) {
  auto [path, total] = arguments.bind({{"attribute", Value::none()}, {"start", 0}});
  for (const Value& item : elements_of(subject)) total = add(total, follow(item, path));
  return total;
}

template <bool is_max>
Value extreme(const Value& subject, const Arguments& arguments) {
  const auto [exact, path] =
      arguments.bind({{"case_sensitive", false}, {"attribute", Value::none()}});
  Value best;
  std::optional<Value> best_key;
  for (const Value& item : elements_of(subject)) {
    Value key = key_of(item, path, exact);
    if (!best_key || std::is_lt(is_max ? compare(*best_key, key) : compare(key, *best_key))) {
      best = item;
      best_key = std::move(key);
    }
  }
  return best;
}

/// Takes each item after its key.
Value sorted(Dict::Entries keyed, bool is_reversed) {
  std::ranges::stable_sort(keyed, [&](const auto& a, const auto& b) {
    // Equal keys need no order: they may be None or undefined.
    if (equal(a.first, b.first)) return false;
    return std::is_lt(is_reversed ? compare(b.first, a.first) : compare(a.first, b.first));
  });
  Values all;
  for (auto& entry : keyed) all.push_back(std::move(entry.second));
  return all;
}

Value sort(const Value& subject, const Arguments& arguments) {
  const auto [is_reversed, exact, path] =
      arguments.bind({{"reverse", false}, {"case_sensitive", false}, {"attribute", Value::none()}});
  const Value paths = path.is(Kind::string) ? string_methods().at("split")(path, {"sort", {","}})
                                            : Value(Values{path});
  Dict::Entries keyed;
  for (const Value& item : elements_of(subject)) {
    Values keys;
    for (const Value& each : paths.items()) keys.push_back(key_of(item, each, exact));
    keyed.emplace_back(std::move(keys), item);
  }
  return sorted(std::move(keyed), is_reversed.is_true());
}

Value dictsort(const Value& subject, const Arguments& arguments) {
  const auto [exact, by, is_reversed] =
      arguments.bind({{"case_sensitive", false}, {"by", "key"}, {"reverse", false}});
  if (by.text() != "key" && by.text() != "value") fail("'dictsort' sorts by 'key' or by 'value'");
  Dict::Entries keyed;
  for (const Value& pair : pairs_of(subject)) {
    keyed.emplace_back(key_of(pair, by.text() == "key" ? 0 : 1, exact), pair);
  }
  return sorted(std::move(keyed), is_reversed.is_true());
}

Value unique(const Value& subject, const Arguments& arguments) {
  const auto [exact, path] =
      arguments.bind({{"case_sensitive", false}, {"attribute", Value::none()}});
  Dict seen;
  Values kept;
  for (const Value& item : elements_of(subject)) {
    const Value key = key_of(item, path, exact);
    if (seen.find(key)) continue;
    seen.set(key, true);
    kept.push_back(item);
  }
  return {std::move(kept), Kind::generator};
}

Value map(const Value& subject, const Arguments& arguments) {
  // `map('map', 'map', ...)` recurses, and a string is an endlessly nested sequence.
  thread_local int depth = 0;
  const Nesting nesting(depth, kMaxSyntaxDepth);
  Values all = elements_if_any(subject);
  if (arguments.positional.empty()) {
    const auto [path, otherwise] = arguments.bind({{"attribute"}, {"default", Value::none()}});
    for (Value& item : all) item = follow(item, path, otherwise);
  } else {
    Budget::spend(arguments.positional.size());
    const Arguments rest = passed_on(arguments, 1);
    const Builtin filter = filter_named(rest.callee);
    for (Value& item : all) item = filter(item, rest);
  }
  return {std::move(all), Kind::generator};
}

template <bool wanted, bool has_path>
Value select(const Value& subject, const Arguments& arguments) {
  const size_t test_position = has_path ? 1 : 0;
  if (arguments.positional.size() < test_position)
    fail("'{}' lacks its attribute", arguments.callee);
  const Value path = has_path ? arguments.positional[0] : Value::none();
  const bool has_test = arguments.positional.size() > test_position;
  const Arguments rest = has_test ? passed_on(arguments, test_position + 1) : Arguments();
  const Builtin test = has_test ? test_named(rest.callee) : nullptr;
  Values kept = elements_if_any(subject);
  std::erase_if(kept, [&](const Value& item) {
    const Value tested = follow(item, path);
    return (test ? test(tested, rest) : tested).is_true() != wanted;
  });
  kept.shrink_to_fit();
  return {std::move(kept), Kind::generator};
}

}  // namespace
}  // namespace sequences

const BuiltinTable& sequence_filters() {
  static const BuiltinTable kFilters = {
      {"count", sequences::length},
      {"dictsort", sequences::dictsort},
      {"first", sequences::first},
      {"items", sequences::items},
      {"join", sequences::join},
      {"last", sequences::last},
      {"length", sequences::length},
      {"list", sequences::list},
      {"map", sequences::map},
      {"max", sequences::extreme<true>},
      {"min", sequences::extreme<false>},
      {"reject", sequences::select<false, false>},
      {"rejectattr", sequences::select<false, true>},
      {"reverse", sequences::reverse},
      {"select", sequences::select<true, false>},
      {"selectattr", sequences::select<true, true>},
      {"sort", sequences::sort},
      {"sum", sequences::sum},
      {"unique", sequences::unique},
  };
  return kFilters;
}

}  // namespace tutti::jinja
