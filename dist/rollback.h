#pragma once

// Takes back a traced program's assignments, for a step that is not finite or was not committed.

#include "core/graph/variable.h"

namespace tutti {

/// Those of the variables that the trace has assigned keep their old values unless the condition
/// holds. The choice fuses into the loops that compute the new ones.
void undo_unless(const Tensor& condition, const Variables& variables);

}  // namespace tutti
