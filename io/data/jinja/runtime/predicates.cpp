// Jinja's tests, as in `x is defined`.

#include "io/data/jinja/runtime/builtins.h"
#include "io/data/jinja/runtime/operators.h"
#include "io/data/jinja/runtime/printing.h"

namespace tutti::jinja {
namespace predicates {
namespace {

template <Kind... kinds>
Value is_one_of(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return (subject.is(kinds) || ...);
}

Value is_defined(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return !subject.is(Kind::undefined);
}

template <bool wanted>
Value is_exactly(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return subject.is(Kind::boolean) && subject.is_true() == wanted;
}

template <int remainder>
Value has_parity(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return equal(modulo(subject, 2), remainder);
}

Value is_divisible(const Value& subject, const Arguments& arguments) {
  return equal(modulo(subject, arguments.bind({{"num"}})[0]), 0);
}

Value is_same(const Value& subject, const Arguments& arguments) {
  const auto [other] = arguments.bind({{"other"}});
  if (subject.kind() != other.kind() || subject.is(Kind::undefined)) return false;
  if (subject.is(Kind::string) || !subject.object()) return equal(subject, other);
  return subject.object() == other.object();
}

Value is_markup(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return subject.is_markup();
}

Value is_lower(const Value& subject, const Arguments& arguments) {
  return string_methods().at("islower")(to_string(subject), arguments);
}

Value is_upper(const Value& subject, const Arguments& arguments) {
  return string_methods().at("isupper")(to_string(subject), arguments);
}

template <char... symbol>
Value holds(const Value& subject, const Arguments& arguments) {
  static const BinaryOperator kOperator = find_operator(std::string{symbol...});
  return kOperator(subject, arguments.bind({{"other"}})[0]);
}

const BuiltinTable& table() {
  using enum Kind;
  static const BuiltinTable kTests = {
      {"boolean", is_one_of<boolean>},
      {"callable", is_one_of<undefined, loop, function, macro>},
      {"defined", is_defined},
      {"divisibleby", is_divisible},
      {"escaped", is_markup},
      {"even", has_parity<0>},
      {"false", is_exactly<false>},
      {"float", is_one_of<real>},
      {"in", holds<'i', 'n'>},
      {"integer", is_one_of<integer>},
      {"iterable", is_one_of<undefined, string, list, tuple, view, generator, range, dict, loop>},
      {"lower", is_lower},
      {"mapping", is_one_of<dict>},
      {"none", is_one_of<none>},
      {"number", is_one_of<boolean, integer, real>},
      {"odd", has_parity<1>},
      {"sameas", is_same},
      {"sequence", is_one_of<undefined, string, list, tuple, range, dict>},
      {"string", is_one_of<string>},
      {"true", is_exactly<true>},
      {"undefined", is_one_of<undefined>},
      {"upper", is_upper},
      {"==", holds<'=', '='>},
      {"eq", holds<'=', '='>},
      {"equalto", holds<'=', '='>},
      {"!=", holds<'!', '='>},
      {"ne", holds<'!', '='>},
      {"<", holds<'<'>},
      {"lt", holds<'<'>},
      {"lessthan", holds<'<'>},
      {"<=", holds<'<', '='>},
      {"le", holds<'<', '='>},
      {">", holds<'>'>},
      {"gt", holds<'>'>},
      {"greaterthan", holds<'>'>},
      {">=", holds<'>', '='>},
      {"ge", holds<'>', '='>},
  };
  return kTests;
}

}  // namespace
}  // namespace predicates

Builtin test_named(std::string_view name) {
  const auto found = predicates::table().find(name);
  if (found == predicates::table().end()) fail("the test '{}' is not supported", name);
  return found->second;
}

}  // namespace tutti::jinja
