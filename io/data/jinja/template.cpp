#include "io/data/jinja/template.h"

#include <nlohmann/json.hpp>

#include "io/data/jinja/interpreter.h"
#include "io/data/jinja/parser.h"
#include "io/data/jinja/runtime/builtins.h"

namespace tutti::jinja {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kMaxSourceBytes = size_t{1} << 20;

/// Gives the work a line to keep current, and puts it before the message of an error.
template <typename Work>
auto with_line(Work work) {
  int line = 1;
  try {
    return work(line);
  } catch (const InputError& error) {
    fail("line {}: {}", line, error.what());
  }
}

/// About the memory that it takes as a value.
size_t size_in_bytes(const Json& json, int depth = 0) {
  if (depth > kMaxValueDepth) fail("a variable is more than {} levels deep", kMaxValueDepth);
  size_t bytes = 64;
  if (json.is_string()) bytes += json.get_ref<const std::string&>().size();
  if (json.is_structured()) {
    for (auto part = json.begin(); part != json.end(); ++part) {
      bytes += size_in_bytes(*part, depth + 1) + (json.is_object() ? part.key().size() : 0);
    }
  }
  return bytes;
}

Value imported(const Json& json, int origin = Value::kNoOrigin) {
  Value value = Value::none();
  if (json.is_string()) {
    value = json.get<std::string>();
  } else if (json.is_object()) {
    auto dict = std::make_shared<Dict>();
    for (const auto& [key, part] : json.get_ref<const Json::object_t&>()) {
      dict->set(key, imported(part, origin));
    }
    value = {Kind::dict, std::move(dict)};
  } else if (json.is_array()) {
    Values items;
    for (const Json& part : json) items.push_back(imported(part, origin));
    value = std::move(items);
  } else if (json.is_boolean()) {
    value = json.get<bool>();
  } else if (json.is_number_float()) {
    value = json.get<double>();
  } else if (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX) {
    fail("the integer {} is too large", json.get<uint64_t>());
  } else if (json.is_number()) {
    value = json.get<int64_t>();
  }
  value.inherit_origin(origin);
  return value;
}

Value imported_messages(const Json& messages) {
  Values items;
  for (const Json& message : messages) {
    items.push_back(imported(message, static_cast<int>(items.size())));
  }
  return items;
}

/// The value of each symbol. `messages` is undefined unless that variable is a list.
Values initial_values(const Program& program, const Json& variables, const Value& messages) {
  const Value now = variables.contains("now") ? imported(variables["now"]) : Value();
  Values values;
  values.reserve(program.names.size());
  for (const std::string& name : program.names) {
    if (name == "messages" && messages.is(Kind::list)) {
      values.push_back(messages);
    } else if (const auto given = variables.find(name); given != variables.end()) {
      values.push_back(imported(*given));
    } else {
      values.push_back(find_global(name, now).value_or(Value::missing(name)));
    }
  }
  for (const Symbol symbol : program.hidden_inputs) {
    values[symbol] = Value::missing(program.names[symbol]);
  }
  return values;
}

}  // namespace

Template::Template(std::string_view source)
    : program_(with_line([&](int& line) {
        if (source.size() > kMaxSourceBytes) {
          fail("the template has more than {} bytes", kMaxSourceBytes);
        }
        return std::make_shared<const Program>(Parser(tokenize(source, line), line).parse());
      })) {}

Rendering Template::render(const Json& variables) const {
  return with_line([&](int& line) {
    if (!variables.is_object()) fail("the variables of a template must be an object");
    const auto chat = variables.find("messages");
    const bool has_chat = chat != variables.end() && chat->is_array();
    Budget budget(size_in_bytes(variables), has_chat ? chat->size() : 0);
    const Value messages = has_chat ? imported_messages(*chat) : Value();
    Values values = initial_values(*program_, variables, messages);
    return Interpreter(*program_, std::move(values), messages, line).run();
  });
}

}  // namespace tutti::jinja
