#pragma once

// The text that a template writes, and which message each part of it was written for.

#include "io/data/jinja/runtime/value.h"

namespace tutti::jinja {

class Output {
 public:
  struct Mark {
    size_t bytes;
    size_t turns;
  };

  void write(const Value& value);
  Mark mark() const { return {text_.size(), turns_.size()}; }

  /// Gives what was written since `start` to a message. Within it, the turns of later messages
  /// stay theirs, as when a template looks ahead for the results of a tool call.
  void claim(size_t message, Mark start);

  /// Removes what was written since `start`. The string remembers its turns.
  Value take_since(Mark start);
  Rendering finish() &&;

 private:
  void add_turn(size_t message, size_t begin, size_t end);

  std::string text_;
  Turns turns_;
};

}  // namespace tutti::jinja
