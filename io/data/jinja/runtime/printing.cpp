#include "io/data/jinja/runtime/printing.h"

#include <algorithm>
#include <cmath>

#include "io/data/jinja/runtime/operators.h"
#include "io/data/jinja/runtime/text.h"

namespace tutti::jinja {
namespace {

std::string real_repr(double value) {
  if (std::isnan(value)) return "nan";
  std::string text = fmt::format("{}", value);
  if (text.find_first_not_of("-0123456789") == std::string::npos) text += ".0";
  return text;
}

void write_string_repr(std::string& out, std::string_view text) {
  Budget::spend(text.size() / 2);
  const bool has_only_single = text.find('\'') != text.npos && text.find('"') == text.npos;
  const char quote = has_only_single ? '"' : '\'';
  out += quote;
  while (!text.empty()) {
    const std::string_view character = take_first(text);
    const uint32_t code = code_point(character);
    if (character[0] == quote || code == '\\') out += '\\';
    if (is_printable(code)) {
      out += character;
    } else if (code == '\n' || code == '\r' || code == '\t') {
      out += code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t";
    } else {
      append(out, code < 0x100     ? fmt::format("\\x{:02x}", code)
                  : code < 0x10000 ? fmt::format("\\u{:04x}", code)
                                   : fmt::format("\\U{:08x}", code));
    }
  }
  append(out, {&quote, 1});
}

void write_repr(std::string& out, const Value& value) {
  std::string_view separator;
  switch (value.kind()) {
    case Kind::undefined: return append(out, "Undefined");
    case Kind::none: return append(out, "None");
    case Kind::boolean: return append(out, value.is_true() ? "True" : "False");
    case Kind::integer: return append(out, std::to_string(value.integer()));
    case Kind::real: return append(out, real_repr(value.real()));
    case Kind::string:
      if (value.is_markup()) out += "Markup(";
      write_string_repr(out, value.text());
      if (value.is_markup()) out += ')';
      return;
    case Kind::list:
    case Kind::tuple:
      out += value.is(Kind::list) ? '[' : '(';
      for (const Value& item : value.items()) {
        out += std::exchange(separator, ", ");
        write_repr(out, item);
      }
      return append(out, value.is(Kind::list) ? "]" : value.items().size() == 1 ? ",)" : ")");
    case Kind::dict:
      out += '{';
      for (const auto& [key, item] : value.as<Dict>().entries()) {
        out += std::exchange(separator, ", ");
        write_repr(out, key);
        out += ": ";
        write_repr(out, item);
      }
      return append(out, "}");
    default: fail("printing a {} is not supported", value.type_name());
  }
}

class JsonWriter {
 public:
  JsonWriter(std::string& out, const JsonStyle& style) : out_(out), style_(style) {}

  void write(const Value& value) {
    switch (value.kind()) {
      case Kind::string: return write_string(value.text());
      case Kind::list:
      case Kind::tuple:
        return write_each('[', value.items(), "]", [&](const Value& item) { write(item); });
      case Kind::dict: return write_dict(value.as<Dict>().entries());
      default: return append(out_, scalar(value));
    }
  }

 private:
  static std::string scalar(const Value& value) {
    if (value.is(Kind::none)) return "null";
    if (value.is(Kind::boolean)) return value.is_true() ? "true" : "false";
    if (!value.is_number()) value.fail_as_not("a value that JSON can hold");
    if (std::isnan(value.real())) return "NaN";
    if (std::isinf(value.real())) return value.real() > 0 ? "Infinity" : "-Infinity";
    return repr(value);
  }

  void write_string(std::string_view text) {
    constexpr std::string_view kEscaped = "\"\\\n\r\t\b\f";
    constexpr std::string_view kLetters = "\"\\nrtbf";
    const auto is_plain = [&](unsigned char byte) {
      return byte >= ' ' && byte != '"' && byte != '\\' && (byte < 0x7F || !style_.ensures_ascii);
    };
    Budget::spend_on_scan(text.size());
    out_ += '"';
    while (true) {
      const size_t plain = std::ranges::find_if_not(text, is_plain) - text.begin();
      append(out_, text.substr(0, plain));
      text.remove_prefix(plain);
      if (text.empty()) break;
      const size_t known = kEscaped.find(text[0]);
      const uint32_t code = code_point(take_first(text));
      if (known != kEscaped.npos) {
        out_ += {'\\', kLetters[known]};
      } else if (code < 0x10000) {
        out_ += fmt::format("\\u{:04x}", code);
      } else {
        out_ += fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
      }
    }
    out_ += '"';
  }

  void write_dict(Dict::Entries entries) {
    if (style_.sorts_keys) {
      std::ranges::stable_sort(entries, [](const auto& a, const auto& b) {
        return std::is_lt(compare(a.first, b.first));
      });
    }
    write_each('{', entries, "}", [&](const auto& entry) {
      const auto& [key, item] = entry;
      write(key.is(Kind::string) ? key : Value(scalar(key)));
      append(out_, style_.key_separator);
      write(item);
    });
  }

  void write_each(char open, const auto& items, std::string_view close, auto write_one) {
    out_ += open;
    ++level_;
    std::string_view separator;
    for (const auto& item : items) {
      append(out_, std::exchange(separator, style_.item_separator));
      break_line();
      write_one(item);
    }
    --level_;
    if (!items.empty()) break_line();
    append(out_, close);
  }

  void break_line() {
    if (!style_.indent) return;
    out_ += '\n';
    for (int i = 0; i < level_; ++i) append(out_, *style_.indent);
  }

  std::string& out_;
  const JsonStyle& style_;
  int level_ = 0;
};

}  // namespace

Value to_string(const Value& value) {
  if (value.is(Kind::string)) return value;
  return value.is(Kind::undefined) ? std::string() : repr(value);
}

std::string repr(const Value& value) {
  std::string out;
  write_repr(out, value);
  return out;
}

Value to_markup(const Value& value) {
  if (value.is_markup()) return value;
  const Value plain = to_string(value);
  Budget::spend_on_scan(plain.text().size());
  std::string out;
  for (const char byte : plain.text()) {
    switch (byte) {
      case '&': append(out, "&amp;"); break;
      case '<': append(out, "&lt;"); break;
      case '>': append(out, "&gt;"); break;
      case '"': append(out, "&#34;"); break;
      case '\'': append(out, "&#39;"); break;
      default: out += byte;
    }
  }
  return {std::move(out), true};
}

std::string to_json(const Value& value, const JsonStyle& style) {
  std::string out;
  JsonWriter(out, style).write(value);
  return out;
}

}  // namespace tutti::jinja
