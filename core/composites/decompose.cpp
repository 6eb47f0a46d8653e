#include "core/composites/definitions.h"
#include "core/context.h"

namespace tutti {

Tensors decompose(const Op& composite, const Tensors& operands) {
  if (const auto* custom = std::get_if<op::CustomGradient>(&composite))
    return {operands.begin() + custom->operand_count, operands.end()};
  return std::visit(
      [&](const auto& op) -> Tensors {
        if constexpr (requires { composites::define(op, operands); }) {
          return composites::define(op, operands);
        } else {
          refuse(name_of(composite), "it is not a composite");
        }
      },
      composite);
}

}  // namespace tutti
