#include "io/data/jinja/runtime/access.h"

#include <algorithm>

#include "io/data/jinja/runtime/builtins.h"
#include "io/data/jinja/runtime/text.h"

namespace tutti::jinja {
namespace {

Value loop_attribute(Loop& loop, std::string_view name) {
  if (name == "index0") return loop.index;
  if (name == "index") return loop.index + 1;
  if (name == "first") return loop.index == 0;
  if (name == "last") return !loop.item(loop.index + 1).has_value();
  if (name == "length") return loop.length();
  if (name == "revindex") return loop.length() - loop.index;
  if (name == "revindex0") return loop.length() - loop.index - 1;
  if (name == "nextitem") return loop.item(loop.index + 1).value_or(Value());
  if (name == "previtem" && loop.index > 0) return loop.item(loop.index - 1).value_or(Value());
  if (name == "depth") return 1;
  if (name == "depth0") return 0;
  return {};
}

bool is_indexable(const Value& value) {
  return value.is_list_or_tuple() || value.is(Kind::string) || value.is(Kind::range);
}

/// The characters from `first` on, `count` of them.
std::string_view substring(String& string, size_t first, size_t count) {
  std::string_view text = string.text;
  if (string.length() == text.size()) return text.substr(first, count);
  text.remove_prefix(offset_of(text, first));
  return text.substr(0, offset_of(text, count));
}

size_t count_steps(int64_t start, int64_t stop, int64_t step) {
  if (step == 0) fail("a step cannot be zero");
  if (step > 0 ? start >= stop : start <= stop) return 0;
  // Unsigned, since the distance between two integers may not fit in one.
  const uint64_t from = start, to = stop, stride = step;
  return 1 + (step > 0 ? (to - from - 1) / stride : (from - to - 1) / -stride);
}

Value make_range(uint64_t start, uint64_t step, size_t size) {
  if (size > kMaxRange) fail("a range has more than {} items", kMaxRange);
  auto range = std::make_shared<Range>();
  range->allocation.grow(sizeof(Range));
  range->start = start;
  range->step = step;
  range->size = size;
  return {Kind::range, std::move(range)};
}

}  // namespace

Value attribute_of(const Value& subject, std::string_view name) {
  subject.require_defined();
  if (auto method = find_method(subject, name)) return *std::move(method);
  if (subject.is(Kind::dict) || subject.is(Kind::name_space)) {
    if (const Value* found = subject.as<Dict>().find_text(name)) return *found;
  }
  if (subject.is(Kind::loop)) return loop_attribute(subject.as<Loop>(), name);
  if (subject.is(Kind::macro)) fail("the attributes of a macro are not supported");
  return {};
}

Value item_of(const Value& subject, const Value& key) {
  subject.require_defined();
  if (subject.is(Kind::dict) && !key.is(Kind::list) && !key.is(Kind::dict)) {
    if (const Value* found = subject.as<Dict>().find(key)) return *found;
  }
  if (key.is(Kind::string)) return attribute_of(subject, key.text());
  if (!key.is_integer() || !is_indexable(subject)) return {};

  const auto size = static_cast<int64_t>(length_of(subject));
  const int64_t index = key.integer() + (key.integer() < 0 ? size : 0);
  if (index < 0 || index >= size) return {};
  if (!subject.is(Kind::string)) return element(subject, index);
  return {std::string(substring(subject.as<String>(), index, 1)), subject.is_markup()};
}

Value slice_of(const Value& subject, const Value& start, const Value& stop, const Value& step) {
  if (!is_indexable(subject)) subject.fail_as_not("a string or a list to slice");
  const auto size = static_cast<int64_t>(length_of(subject));
  const int64_t stride = step.is(Kind::none) ? 1 : step.integer();
  const int64_t lowest = stride < 0 ? -1 : 0;
  const int64_t highest = lowest + size;
  const auto resolve = [&](const Value& bound, int64_t otherwise) {
    if (bound.is(Kind::none)) return otherwise;
    return std::clamp(bound.integer() + (bound.integer() < 0 ? size : 0), lowest, highest);
  };
  const int64_t first = resolve(start, stride < 0 ? highest : lowest);
  const size_t count = count_steps(first, resolve(stop, stride < 0 ? lowest : highest), stride);

  if (subject.is(Kind::string) && stride == 1) {
    return {std::string(substring(subject.as<String>(), first, count)), subject.is_markup()};
  }
  if (subject.is(Kind::range)) {
    const auto& range = subject.as<Range>();
    return make_range(range.start + first * range.step, stride * range.step, count);
  }
  const Value sequence = sequence_of(subject);
  Values items;
  items.reserve(count);
  for (size_t i = 0; i < count; ++i) items.push_back(element(sequence, first + i * stride));
  if (!subject.is(Kind::string)) {
    return {std::move(items), subject.is(Kind::tuple) ? Kind::tuple : Kind::list};
  }
  std::string text;
  for (const Value& character : items) text += character.text();
  return {std::move(text), subject.is_markup()};
}

size_t length_of(const Value& value) {
  switch (value.kind()) {
    case Kind::undefined: return 0;
    case Kind::string: return value.as<String>().length();
    case Kind::list:
    case Kind::tuple:
    case Kind::view: return value.items().size();
    case Kind::range: return value.as<Range>().size;
    case Kind::dict: return value.as<Dict>().entries().size();
    case Kind::loop: return value.as<Loop>().length();
    default: value.fail_as_not("something with a length");
  }
}

Value element(const Value& sequence, size_t index) {
  if (!sequence.is(Kind::range)) return sequence.items()[index];
  const auto& range = sequence.as<Range>();
  return range.start + index * range.step;
}

Value sequence_of(const Value& iterable) {
  const bool is_ready =
      iterable.is_list_or_tuple() || iterable.is(Kind::view) || iterable.is(Kind::range);
  return is_ready ? iterable : Value(elements_of(iterable));
}

Values elements_of(const Value& iterable) {
  Values items;
  switch (iterable.kind()) {
    case Kind::undefined: break;
    case Kind::generator:
      if (std::exchange(iterable.as<List>().was_read, true)) {
        fail("reading a generator twice is not supported; put '| list' after its filter");
      }
      [[fallthrough]];
    case Kind::list:
    case Kind::tuple:
    case Kind::view: items = iterable.items(); break;
    case Kind::range:
      for (size_t i = 0; i < length_of(iterable); ++i) items.push_back(element(iterable, i));
      break;
    case Kind::string:
      for (auto rest = iterable.text(); !rest.empty();) items.emplace_back(take_first(rest));
      break;
    case Kind::dict:
      for (const auto& entry : iterable.as<Dict>().entries()) items.push_back(entry.first);
      break;
    default: iterable.fail_as_not("something to iterate over");
  }
  Budget::spend(items.size());
  return items;
}

Values pairs_of(const Value& dict) {
  if (!dict.is(Kind::dict)) dict.fail_as_not("a dict");
  Values pairs;
  for (const auto& [key, value] : dict.as<Dict>().entries()) {
    pairs.emplace_back(Values{key, value}, Kind::tuple);
  }
  return pairs;
}

Value range_value(int64_t start, int64_t stop, int64_t step) {
  return make_range(start, step, count_steps(start, stop, step));
}

}  // namespace tutti::jinja
