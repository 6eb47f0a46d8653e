#pragma once

// The Python values that a template computes with. Strings, lists and dicts are immutable and
// shared. Namespaces, which could hold themselves, are owned by the interpreter instead.

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include <nlohmann/json_fwd.hpp>
#include "io/data/jinja/runtime/budget.h"
#include "io/data/jinja/runtime/rendering.h"

namespace tutti::jinja {

enum class Kind : uint8_t {
  undefined,
  none,
  boolean,
  integer,
  real,
  string,
  list,
  tuple,
  view,  ///< A dict's keys, values or items.
  generator,
  range,
  dict,
  name_space,
  loop,
  function,
  macro,
};

class Value;
struct Arguments;
struct Statement;
using Values = std::vector<Value>;
using Turns = std::vector<Rendering::Turn>;
/// A filter, a test, a method or a global function.
using Builtin = Value (*)(const Value& subject, const Arguments&);

struct Object {
  Allocation allocation;
  int depth = 0;  ///< Limited, since comparing, printing and freeing recurse.

  /// Accounts for a value that it refers to.
  void hold(const Value& part);
};

class Value {
 public:
  static constexpr int kNoOrigin = -1;

  Value() = default;
  Value(bool value) : kind_(Kind::boolean), data_{.integer = value} {}
  template <std::integral Integer>
  Value(Integer value) : kind_(Kind::integer), data_{.integer = static_cast<int64_t>(value)} {}
  Value(double value) : kind_(Kind::real), data_{.real = value} {}
  Value(std::string text, bool is_markup = false);
  Value(std::string_view text) : Value(std::string(text)) {}
  Value(const char* text) : Value(std::string(text)) {}
  Value(Values items, Kind kind = Kind::list);
  Value(Kind kind, Object* borrowed) : kind_(kind), data_{.object = borrowed} {}
  Value(Kind kind, std::shared_ptr<Object> object)
      : kind_(kind), data_{.object = object.get()}, owner_(std::move(object)) {}

  static Value none() { return {Kind::none, nullptr}; }
  /// An undefined value that errors call by this name, which must outlive it.
  static Value missing(const std::string& name);
  /// A copy that this value must outlive. Threads then share no reference count.
  Value borrowed() const { return owner_ ? Value(kind_, data_.object) : *this; }

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_integer() const { return is(Kind::integer) || is(Kind::boolean); }
  bool is_number() const { return is_integer() || is(Kind::real); }
  bool is_list_or_tuple() const { return is(Kind::list) || is(Kind::tuple); }
  bool is_markup() const;
  bool is_true() const;
  std::string_view type_name() const;

  // These three fail for a value of another type.
  int64_t integer() const;
  double real() const;
  std::string_view text() const;

  /// Null for a scalar.
  Object* object() const { return kind_ >= Kind::string ? data_.object : nullptr; }
  template <std::derived_from<Object> Type>
  Type& as() const {
    return *static_cast<Type*>(data_.object);
  }
  /// Of a list, a tuple, a view or a generator.
  const Values& items() const;

  void require_defined() const;
  [[noreturn]] void fail_as_not(std::string_view expected) const;

  /// The index of the message that the value is, is a part of, or was computed from.
  int origin() const { return origin_; }
  void inherit_origin(int origin) {
    if (origin_ == kNoOrigin) origin_ = origin;
  }

 private:
  Kind kind_ = Kind::undefined;
  int origin_ = kNoOrigin;
  union {
    const std::string* name;
    int64_t integer;
    double real;
    Object* object;
  } data_{};
  std::shared_ptr<Object> owner_;
};

struct String : Object {
  std::string text;
  bool is_markup = false;  ///< From the filter `safe`. What `+` joins to it is escaped as HTML.
  Turns turns;             ///< Within the output of a macro or a block.

  /// In code points. The first call is not thread-safe.
  size_t length();

 private:
  std::optional<size_t> length_;
};

struct List : Object {
  Values items;
  bool was_read = false;  ///< Of a generator.
};

/// Unsigned, so that computing an item wraps to the right integer.
struct Range : Object {
  uint64_t start = 0;
  uint64_t step = 1;
  size_t size = 0;
};

/// Keeps the order of insertion. Also the attributes of a namespace.
class Dict : public Object {
 public:
  using Entries = std::vector<std::pair<Value, Value>>;

  const Entries& entries() const { return entries_; }
  const Value* find(const Value& key) const;
  const Value* find_text(std::string_view key) const;
  void set(const Value& key, Value value);

 private:
  Entries entries_;
  std::unordered_map<std::string_view, size_t> index_;  ///< Of the string keys, once it is large.
};

/// A dict that the template made. It has the origin of its role, or else of its first value.
Value dict_value(std::shared_ptr<Dict> dict);

struct Function : Object {
  std::string_view name;
  Builtin call = nullptr;  ///< Null if Python has it, but tutti does not.
  Value subject;
};

Value function_value(std::string_view name, Builtin call, const Value& subject = {});

struct Macro : Object {
  const Statement* definition = nullptr;
  size_t scope = 0;  ///< Where it was defined.
  uint64_t scope_serial = 0;
};

/// The variable `loop`. The condition of `for ... if` is tested as late as Jinja tests it, since
/// the body may change a namespace that it reads.
struct Loop : Object {
  Value sequence;
  std::function<bool(const Value&)> condition;
  size_t index = 0;

  std::optional<Value> item(size_t position);
  size_t length();

 private:
  Values accepted_;
  size_t tested_ = 0;
};

}  // namespace tutti::jinja
