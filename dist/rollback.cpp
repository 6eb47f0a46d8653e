#include "dist/rollback.h"

#include "core/graph/trace.h"
#include "core/ops/elementwise.h"

namespace tutti {

void undo_unless(const Tensor& condition, const Variables& variables) {
  Trace& trace = *Trace::current();
  for (const Variable& variable : variables) {
    if (trace.has_written(variable))
      variable.assign(where(condition, variable, trace.initial(variable)));
  }
}

}  // namespace tutti
