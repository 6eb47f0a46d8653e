#include "io/data/jinja/runtime/value.h"

#include <array>

#include "io/data/jinja/runtime/access.h"
#include "io/data/jinja/runtime/operators.h"
#include "io/data/jinja/runtime/text.h"

namespace tutti::jinja {
namespace {

constexpr size_t kUnindexedEntries = 16;

void require_hashable(const Value& key) {
  if (key.is(Kind::list) || key.is(Kind::dict)) fail("a {} cannot be a key", key.type_name());
}

}  // namespace

void Object::hold(const Value& part) {
  const Object* object = part.object();
  if (!object || part.is(Kind::name_space)) return;
  if (object->depth >= kMaxValueDepth) fail("a value is more than {} levels deep", kMaxValueDepth);
  depth = std::max(depth, object->depth + 1);
}

Value::Value(std::string text, bool is_markup) : Value(Kind::string, std::make_shared<String>()) {
  auto& string = as<String>();
  string.allocation.grow(sizeof(String) + text.size());
  string.text = std::move(text);
  string.is_markup = is_markup;
}

Value::Value(Values items, Kind kind) : Value(kind, std::make_shared<List>()) {
  auto& list = as<List>();
  list.allocation.grow(sizeof(List) + items.size() * sizeof(Value));
  list.items = std::move(items);
  for (const Value& item : list.items) {
    list.hold(item);
    inherit_origin(item.origin());
  }
}

Value Value::missing(const std::string& name) {
  Value value;
  value.data_.name = &name;
  return value;
}

bool Value::is_markup() const { return is(Kind::string) && as<String>().is_markup; }

bool Value::is_true() const {
  switch (kind_) {
    case Kind::undefined:
    case Kind::none: return false;
    case Kind::boolean:
    case Kind::integer: return data_.integer != 0;
    case Kind::real: return data_.real != 0;
    case Kind::string: return !text().empty();
    case Kind::list:
    case Kind::tuple:
    case Kind::view:
    case Kind::range:
    case Kind::dict: return length_of(*this) > 0;
    default: return true;
  }
}

std::string_view Value::type_name() const {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"undefined", "None", "bool", "int", "float", "str", "list", "tuple", "dict view",
       "generator", "range", "dict", "namespace", "loop", "function", "macro"});
  return kNames[static_cast<size_t>(kind_)];
}

int64_t Value::integer() const {
  if (!is_integer()) fail_as_not("an integer");
  return data_.integer;
}

double Value::real() const {
  if (!is_number()) fail_as_not("a number");
  return is(Kind::real) ? data_.real : static_cast<double>(data_.integer);
}

std::string_view Value::text() const {
  if (!is(Kind::string)) fail_as_not("a string");
  return as<String>().text;
}

const Values& Value::items() const { return as<List>().items; }

void Value::require_defined() const {
  if (!is(Kind::undefined)) return;
  if (data_.name) fail("'{}' is undefined", *data_.name);
  fail("a value is undefined");
}

void Value::fail_as_not(std::string_view expected) const {
  require_defined();
  fail("expected {}, but found {}", expected, type_name());
}

size_t String::length() {
  if (!length_) length_ = count_characters(text);
  return *length_;
}

const Value* Dict::find_text(std::string_view key) const {
  if (key.size() > 64) Budget::spend_on_scan(key.size());
  if (entries_.size() > kUnindexedEntries) {
    const auto found = index_.find(key);
    return found == index_.end() ? nullptr : &entries_[found->second].second;
  }
  for (const auto& [name, value] : entries_) {
    if (name.is(Kind::string) && name.as<String>().text == key) return &value;
  }
  return nullptr;
}

const Value* Dict::find(const Value& key) const {
  if (key.is(Kind::string)) return find_text(key.text());
  require_hashable(key);
  for (const auto& [name, value] : entries_) {
    if (equal(name, key)) return &value;
  }
  return nullptr;
}

void Dict::set(const Value& key, Value value) {
  hold(key);
  hold(value);
  if (const Value* found = find(key)) {
    *const_cast<Value*>(found) = std::move(value);
    return;
  }
  allocation.grow(sizeof(Entries::value_type) + (entries_.empty() ? sizeof(Dict) : 0));
  entries_.emplace_back(key, std::move(value));
  if (entries_.size() <= kUnindexedEntries) return;
  const bool is_indexed = entries_.size() > kUnindexedEntries + 1;
  for (size_t i = is_indexed ? entries_.size() - 1 : 0; i < entries_.size(); ++i) {
    if (entries_[i].first.is(Kind::string)) index_.emplace(entries_[i].first.text(), i);
  }
}

Value dict_value(std::shared_ptr<Dict> dict) {
  Value result(Kind::dict, std::move(dict));
  if (const Value* role = result.as<Dict>().find_text("role"))
    result.inherit_origin(role->origin());
  for (const auto& entry : result.as<Dict>().entries())
    result.inherit_origin(entry.second.origin());
  return result;
}

Value function_value(std::string_view name, Builtin call, const Value& subject) {
  auto function = std::make_shared<Function>();
  function->allocation.grow(sizeof(Function));
  function->hold(subject);
  function->name = name;
  function->call = call;
  function->subject = subject;
  return {Kind::function, std::move(function)};
}

std::optional<Value> Loop::item(size_t position) {
  const size_t size = length_of(sequence);
  if (!condition)
    return position < size ? std::optional(element(sequence, position)) : std::nullopt;
  while (accepted_.size() <= position && tested_ < size) {
    Value candidate = element(sequence, tested_++);
    if (!condition(candidate)) continue;
    allocation.grow(sizeof(Value));
    accepted_.push_back(std::move(candidate));
  }
  return position < accepted_.size() ? std::optional(accepted_[position]) : std::nullopt;
}

size_t Loop::length() {
  if (!condition) return length_of(sequence);
  item(SIZE_MAX);
  return accepted_.size();
}

}  // namespace tutti::jinja
