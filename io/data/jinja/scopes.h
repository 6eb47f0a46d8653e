#pragma once

// The variables of a rendering. Each iteration, block and macro call has a scope, so what it sets
// is gone when it ends. Scope 0 is the top level.

#include "io/data/jinja/syntax.h"

namespace tutti::jinja {

class Scopes {
 public:
  /// The current scope for as long as it lives.
  class Guard {
   public:
    Guard(Scopes& scopes, size_t parent);
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    ~Guard();

   private:
    Scopes& scopes_;
  };

  /// Takes the value of each symbol.
  explicit Scopes(Values top) : top_(std::move(top)) {}

  const Value& get(Symbol symbol) const;
  void set(Symbol symbol, Value value);

  size_t current() const { return frames_.size() - 1; }
  /// Tells a scope from a later one with the same index. Zero once it has ended.
  uint64_t serial(size_t scope) const { return scope < frames_.size() ? frames_[scope].serial : 0; }

 private:
  struct Frame {
    size_t parent;
    size_t first_binding;
    uint64_t serial;
  };

  Values top_;
  std::vector<std::pair<Symbol, Value>> bindings_;  ///< Of all other scopes, as a stack.
  std::vector<Frame> frames_ = {{0, 0, 1}};
  uint64_t last_serial_ = 1;
};

}  // namespace tutti::jinja
