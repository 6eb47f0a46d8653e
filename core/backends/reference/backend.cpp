#include "core/backends/host_backend.h"
#include "core/backends/reference/kernels.h"
#include "core/graph/context.h"

namespace tutti {
namespace {

class ReferenceBackend final : public HostBackend {
 public:
  std::string name() const override { return "reference"; }
  bool supports(const Call& call) const override { return !is_composite(call.op); }
  bool fuses(const Call& /*call*/) const override { return false; }

  void choose_layouts(Call& call) const override {
    if (!is<op::Conv, op::ConvInputGrad, op::ConvWeightGrad, op::Pool, op::PoolGrad>(call.op))
      return;
    for (Operand& input : call.inputs) input.layout = row_major(input.type.shape);
  }

  Kernel bind(const Call& call) override {
    return std::visit(
        [&](const auto& op) -> Kernel {
          if constexpr (requires { reference::bind(op, call); }) {
            return reference::bind(op, call);
          } else {
            refuse(name_of(call.op), "it is not a primitive");
          }
        },
        call.op);
  }
};

}  // namespace

Backend& reference_backend() {
  static ReferenceBackend backend;
  return backend;
}

}  // namespace tutti
