#pragma once

// The kernel of `op::Scan` on any back end: the body's own launches, repeated with moving pointers.

#include "core/compile/options.h"
#include "core/graph/op.h"

namespace tutti {

/// Whether each step of the sequences and outputs starts where the back end's kernels need it to.
bool can_loop(const Call& scan, const Backend& backend);

/// The operands and the results are row-major.
Kernel bind_scan(const Call& call, Backend& backend, const CompileOptions& options);

}  // namespace tutti
