#pragma once

// The one place that knows how oneDNN 2 and 3 differ.

#include <oneapi/dnnl/dnnl.hpp>

namespace tutti::cpu {

/// Describes a primitive. `arguments` are those between the engine and the hint in version 3, and
/// `hint` is the forward primitive of a backward one.
template <typename Primitive, typename... Arguments, typename... Hint>
typename Primitive::primitive_desc describe(const dnnl::engine& engine,
                                            const std::tuple<Arguments...>& arguments,
                                            const Hint&... hint) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return std::apply(
      [&](const auto&... each) -> typename Primitive::primitive_desc {
#if DNNL_VERSION_MAJOR >= 3
        return {engine, each..., hint..., attributes};
#else
        return {typename Primitive::desc(each...), attributes, engine, hint...};
#endif
      },
      arguments);
}

}  // namespace tutti::cpu
