#pragma once

// What a template writes, and which message each part of that is for.

#include <cstddef>
#include <string>
#include <vector>

namespace tutti::jinja {

struct Rendering {
  /// The bytes of `text` that a loop wrote for one element of the variable `messages`. A message
  /// may have several turns, or none.
  struct Turn {
    size_t message;
    size_t begin;
    size_t end;
  };

  std::string text;
  std::vector<Turn> turns;  ///< In the order of the text. None is empty, and none overlap.
};

}  // namespace tutti::jinja
