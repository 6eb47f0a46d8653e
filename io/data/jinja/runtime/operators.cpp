#include "io/data/jinja/runtime/operators.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "io/data/jinja/runtime/access.h"
#include "io/data/jinja/runtime/formatting.h"
#include "io/data/jinja/runtime/printing.h"
#include "io/data/jinja/runtime/text.h"

namespace tutti::jinja {
namespace {

[[noreturn]] void fail_on_operands(std::string_view symbol, const Value& a, const Value& b) {
  a.require_defined();
  b.require_defined();
  fail("'{}' cannot take {} and {}", symbol, a.type_name(), b.type_name());
}

[[noreturn]] void fail_on_overflow() { fail("integers beyond 64 bits are not supported"); }

/// Fails unless both are numbers.
bool are_integers(std::string_view symbol, const Value& a, const Value& b) {
  if (!a.is_number() || !b.is_number()) fail_on_operands(symbol, a, b);
  return a.is_integer() && b.is_integer();
}

/// Holds every integer and every float exactly.
long double exactly(const Value& number) {
  if (number.is_integer()) return number.integer();
  return number.real();
}

int64_t checked_product(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail_on_overflow();
  return product;
}

Value subtract(const Value& a, const Value& b) {
  if (!are_integers("-", a, b)) return a.real() - b.real();
  int64_t difference = 0;
  if (__builtin_sub_overflow(a.integer(), b.integer(), &difference)) fail_on_overflow();
  return difference;
}

Value multiply(const Value& a, const Value& b) {
  if (a.is_integer() && (b.is(Kind::string) || b.is_list_or_tuple())) return multiply(b, a);
  if (a.is(Kind::string)) return {repeated(a.text(), b.integer()), a.is_markup()};
  if (a.is_list_or_tuple()) {
    const Values& once = a.items();
    const int64_t times = std::max<int64_t>(b.integer(), 0);
    Budget::check_size(times, once.size() * sizeof(Value));
    Values items;
    while (items.size() < times * once.size()) items.insert(items.end(), once.begin(), once.end());
    return {std::move(items), a.kind()};
  }
  if (are_integers("*", a, b)) return checked_product(a.integer(), b.integer());
  return a.real() * b.real();
}

Value divide(const Value& a, const Value& b) {
  if (!a.is_number() || !b.is_number()) fail_on_operands("/", a, b);
  if (!b.is_true()) fail("division by zero");
  return a.real() / b.real();
}

Value floor_divide(const Value& a, const Value& b) {
  const bool is_exact = are_integers("//", a, b);
  const Value remainder = modulo(a, b);
  if (!is_exact) {
    return std::copysign(std::round((a.real() - remainder.real()) / b.real()), a.real() / b.real());
  }
  if (b.integer() == -1) return negate(a);
  return a.integer() / b.integer() - (remainder.integer() != a.integer() % b.integer());
}

Value power(const Value& a, const Value& b) {
  if (!are_integers("**", a, b) || b.integer() < 0) {
    const double result = std::pow(a.real(), b.real());
    if (!std::isfinite(result)) fail("{} ** {} is not a finite real number", a.real(), b.real());
    return result;
  }
  int64_t result = 1;
  int64_t square = a.integer();
  for (int64_t exponent = b.integer(); exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = checked_product(result, square);
    if (exponent > 1) square = checked_product(square, square);
  }
  return result;
}

std::string joined(std::string_view a, std::string_view b) {
  Budget::check_size(a.size() + b.size());
  std::string text;
  text.reserve(a.size() + b.size());
  text.append(a).append(b);
  return text;
}

Value concatenate(const Value& a, const Value& b) {
  return joined(to_string(a).text(), to_string(b).text());
}

bool equal_dicts(const Dict& a, const Dict& b) {
  return a.entries().size() == b.entries().size() &&
         std::ranges::all_of(a.entries(), [&](const auto& entry) {
           const Value* other = b.find(entry.first);
           return other && equal(entry.second, *other);
         });
}

}  // namespace

BinaryOperator find_operator(std::string_view symbol) {
  using Operand = const Value&;
  static const std::map<std::string_view, BinaryOperator> kOperators = {
      {"+", add},
      {"-", subtract},
      {"*", multiply},
      {"/", divide},
      {"//", floor_divide},
      {"%", modulo},
      {"**", power},
      {"~", concatenate},
      {"==", [](Operand a, Operand b) -> Value { return equal(a, b); }},
      {"!=", [](Operand a, Operand b) -> Value { return !equal(a, b); }},
      {"<", [](Operand a, Operand b) -> Value { return std::is_lt(compare(a, b)); }},
      {"<=", [](Operand a, Operand b) -> Value { return std::is_lteq(compare(a, b)); }},
      {">", [](Operand a, Operand b) -> Value { return std::is_gt(compare(a, b)); }},
      {">=", [](Operand a, Operand b) -> Value { return std::is_gteq(compare(a, b)); }},
      {"in", [](Operand a, Operand b) -> Value { return contains(b, a); }},
      {"not in", [](Operand a, Operand b) -> Value { return !contains(b, a); }},
  };
  const auto found = kOperators.find(symbol);
  return found == kOperators.end() ? nullptr : found->second;
}

bool equal(const Value& a, const Value& b) {
  Budget::spend(1);
  if (a.is_number() && b.is_number()) return exactly(a) == exactly(b);
  if (a.kind() != b.kind()) return false;
  if (a.object() == b.object()) return true;
  switch (a.kind()) {
    case Kind::string:
      if (a.text().size() != b.text().size()) return false;
      Budget::spend(a.text().size() / 64);
      return a.text() == b.text();
    case Kind::list:
    case Kind::tuple: return std::ranges::equal(a.items(), b.items(), equal);
    case Kind::range: return std::ranges::equal(elements_of(a), elements_of(b), equal);
    case Kind::dict: return equal_dicts(a.as<Dict>(), b.as<Dict>());
    case Kind::view: fail("comparing dict views is not supported; put '| list' after them");
    default: return false;
  }
}

std::partial_ordering compare(const Value& a, const Value& b) {
  Budget::spend(1);
  if (a.is_number() && b.is_number()) return exactly(a) <=> exactly(b);
  if (a.is(Kind::string) && b.is(Kind::string)) {
    Budget::spend(std::min(a.text().size(), b.text().size()) / 64);
    return a.text() <=> b.text();
  }
  if (!a.is_list_or_tuple() || a.kind() != b.kind()) fail_on_operands("<", a, b);
  const auto [left, right] = std::ranges::mismatch(a.items(), b.items(), equal);
  if (left != a.items().end() && right != b.items().end()) return compare(*left, *right);
  return a.items().size() <=> b.items().size();
}

bool contains(const Value& container, const Value& item) {
  if (container.is(Kind::dict)) return container.as<Dict>().find(item) != nullptr;
  if (container.is(Kind::string)) {
    spend_on_search(container.text(), item.text());
    return container.text().find(item.text()) != std::string_view::npos;
  }
  const Value sequence = sequence_of(container);
  for (size_t i = 0, size = length_of(sequence); i < size; ++i) {
    if (equal(element(sequence, i), item)) return true;
  }
  return false;
}

Value add(const Value& a, const Value& b) {
  if (a.is(Kind::string) && b.is(Kind::string)) {
    if (!a.is_markup() && !b.is_markup()) return joined(a.text(), b.text());
    return {joined(to_markup(a).text(), to_markup(b).text()), true};
  }
  if (a.is_list_or_tuple() && a.kind() == b.kind()) {
    Values items;
    items.reserve(a.items().size() + b.items().size());
    items.insert(items.end(), a.items().begin(), a.items().end());
    items.insert(items.end(), b.items().begin(), b.items().end());
    return {std::move(items), a.kind()};
  }
  if (!are_integers("+", a, b)) return a.real() + b.real();
  int64_t sum = 0;
  if (__builtin_add_overflow(a.integer(), b.integer(), &sum)) fail_on_overflow();
  return sum;
}

Value modulo(const Value& a, const Value& b) {
  if (a.is(Kind::string)) return format_with_percent(a, b);
  const bool is_exact = are_integers("%", a, b);
  if (!b.is_true()) fail("division by zero");
  // The result has the divisor's sign.
  if (is_exact) {
    const int64_t rest = b.integer() == -1 ? 0 : a.integer() % b.integer();
    return rest != 0 && (rest < 0) != (b.integer() < 0) ? rest + b.integer() : rest;
  }
  const double rest = std::fmod(a.real(), b.real());
  if (rest == 0) return std::copysign(0.0, b.real());
  return (rest < 0) != (b.real() < 0) ? rest + b.real() : rest;
}

Value negate(const Value& value) {
  return value.is_integer() ? subtract(0, value) : Value(-value.real());
}

int64_t truncate_to_integer(double value) {
  if (!(std::abs(value) < 0x1p63)) fail_on_overflow();
  return static_cast<int64_t>(value);
}

}  // namespace tutti::jinja
