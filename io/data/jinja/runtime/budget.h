#pragma once

// How much time and memory a rendering may take. A template comes with a downloaded model, so
// whatever it can repeat or grow is counted.

#include <fmt/core.h>

#include <cstddef>
#include <cstdint>

#include "core/base/error.h"

namespace tutti::jinja {

constexpr int kMaxSyntaxDepth = 64;       ///< Of brackets and tags.
constexpr int kMaxExpressionDepth = 200;  ///< Each filter or subscript of a chain counts.
constexpr int kMaxEvaluationDepth = 400;  ///< Of expressions and tags, through macro calls.
constexpr int kMaxValueDepth = 100;       ///< Of lists and dicts.
constexpr size_t kMaxRange = 100'000;     ///< As in Jinja's sandbox.

/// The line is added where the error leaves `Template`.
template <typename... Values>
[[noreturn]] void fail(fmt::format_string<Values...> format, Values&&... values) {
  throw InputError(fmt::vformat(format, fmt::make_format_args(values...)));
}

/// While it lives, all work on its thread is charged to it. It must outlive what is charged.
class Budget {
 public:
  Budget(size_t input_bytes, size_t messages);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  /// A step is about the time of evaluating one node.
  static void spend(size_t steps);
  static void spend_on_scan(size_t bytes) { spend(1 + bytes / 8); }
  /// Call it before a string or a list grows to this size.
  static void check_size(size_t count, size_t bytes_each = 1);

 private:
  friend class Allocation;

  size_t max_steps_;
  size_t max_value_bytes_;
  size_t max_live_bytes_;
  size_t steps_ = 0;
  size_t live_bytes_ = 0;
};

/// Counts an object's memory for as long as the object lives.
class Allocation {
 public:
  Allocation() = default;
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  void grow(size_t bytes);

 private:
  Budget* budget_ = nullptr;
  size_t bytes_ = 0;
};

/// One level of a recursion.
class Nesting {
 public:
  Nesting(int& depth, int limit) : depth_(depth) {
    if (depth >= limit) fail("the template nests or recurses more than {} levels deep", limit);
    ++depth;
  }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  int& depth_;
};

}  // namespace tutti::jinja
