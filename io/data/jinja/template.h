#pragma once

// Jinja, as Hugging Face's chat templates use it. The text is what `transformers` renders; what is
// not supported is refused by name, and a template that runs away is stopped.

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string_view>
#include "io/data/jinja/runtime/rendering.h"

namespace tutti::jinja {

struct Program;

/// Cheap to copy, immutable, and usable from many threads at once. Whatever goes wrong, in parsing
/// or in rendering, is an `InputError` that starts "line N: ".
class Template {
 public:
  explicit Template(std::string_view source);

  /// Takes an object. `strftime_now` formats its `now`, in Unix seconds, or else 2025-01-01 UTC.
  Rendering render(const nlohmann::ordered_json& variables) const;

 private:
  std::shared_ptr<const Program> program_;
};

}  // namespace tutti::jinja
