#include "core/runtime/host_call.h"

#include <cstring>

#include "core/graph/context.h"
#include "core/graph/routine.h"
#include "core/graph/trace.h"

namespace tutti {
namespace {

/// Host tensors for one side of a call. They show the program's own memory where the host can
/// address it, and are otherwise copies.
class Side {
 public:
  Side(const std::vector<Operand>& operands, const Backend& backend)
      : is_shared_(backend.is_host()) {
    for (const Operand& operand : operands) {
      types_.push_back(operand.type);
      tensors_.push_back(is_shared_ ? Tensor() : Tensor::empty(operand.type));
    }
  }

  const Tensors& at(std::span<std::byte* const> addresses) {
    for (size_t i = 0; is_shared_ && i < tensors_.size(); ++i) {
      if (tensors_[i].defined() && tensors_[i].data() == addresses[i]) continue;
      tensors_[i] =
          Tensor::wrap(types_[i], row_major(types_[i].shape), Memory(Memory(), addresses[i]));
    }
    return tensors_;
  }

 private:
  bool is_shared_;
  TensorTypes types_;
  Tensors tensors_;
};

class HostRoutine final : public Routine {
 public:
  HostRoutine(std::string name, TensorTypes results, HostKernel kernel)
      : name_(std::move(name)), results_(std::move(results)), kernel_(std::move(kernel)) {}

  std::string name() const override { return name_; }
  bool is_pure() const override { return !results_.empty(); }

  // A node needs a result, so one without gets an empty one.
  TensorTypes result_types(const TensorTypes& /*operands*/) const override {
    return is_pure() ? results_ : TensorTypes{{DType::uint8, {0}}};
  }

  Kernel bind(const Call& call, Backend& backend) const override {
    Side inputs(call.inputs, backend);
    Side outputs(is_pure() ? call.outputs : std::vector<Operand>(), backend);
    return {[this, inputs, outputs, copies = !backend.is_host(),
             path = ModulePath::current()](const Launch& launch) mutable {
      const Tensors& operands = inputs.at(launch.inputs);
      const Tensors& results = outputs.at(launch.outputs);
      Stream& stream = *launch.stream;
      for (size_t i = 0; copies && i < operands.size(); ++i)
        stream.copy(operands[i].data(), launch.inputs[i], operands[i].type().bytes());
      stream.synchronize();
      for (const Tensor& result : results) std::memset(result.data(), 0, result.type().bytes());
      const Untraced now;
      const ModulePath site(path);
      kernel_(operands, results);
      for (size_t i = 0; copies && i < results.size(); ++i)
        stream.copy(launch.outputs[i], results[i].data(), results[i].type().bytes());
    }};
  }

 private:
  std::string name_;
  TensorTypes results_;
  HostKernel kernel_;
};

}  // namespace

Tensors host_call(std::string name, const Tensors& operands, TensorTypes results,
                  HostKernel kernel) {
  if (name.empty() || !kernel) refuse("host_call", "it needs a name and a kernel");
  const size_t count = results.size();
  Tensors made = perform(op::CallOut{std::make_shared<HostRoutine>(
                             std::move(name), std::move(results), std::move(kernel))},
                         operands);
  made.resize(count);
  return made;
}

}  // namespace tutti
