#pragma once

// A compiled graph, for people.

#include "core/base/profile.h"
#include "core/compile/bind_kernels.h"

namespace tutti {

/// What a profile says of a launch, but for its time.
Span describe(const Graph& graph, const Step& step);

/// The kernels and what passes between them, in Graphviz's language. Views are looked through.
std::string to_dot(const Graph& graph);

}  // namespace tutti
