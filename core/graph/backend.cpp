#include "core/graph/backend.h"

#include "core/graph/trace.h"

namespace tutti {

Tensors Backend::lower(const Call& call, const Tensors& operands) const {
  return perform(call.op, operands);
}

}  // namespace tutti
