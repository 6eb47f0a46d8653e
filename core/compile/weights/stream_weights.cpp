#include "core/compile/passes.h"
#include "core/compile/weights/weight_reads.h"
#include "core/graph/routine.h"
#include "core/graph/trace.h"

namespace tutti {
namespace {

class ReadSource final : public Routine {
 public:
  explicit ReadSource(Variable variable) : variable_(std::move(variable)) {}

  std::string name() const override { return "read " + variable_.name(); }
  TensorTypes result_types(const TensorTypes& /*operands*/) const override {
    return {variable_.type()};
  }
  Kernel bind(const Call& /*call*/, Backend& /*backend*/) const override {
    return {[this](const Launch& launch) {
      const auto& [dtype, shape] = variable_.type();
      variable_.lazy().cast(dtype).read(0, element_count(shape), launch.outputs[0]);
    }};
  }
  bool is_pure() const override { return true; }

 private:
  Variable variable_;
};

}  // namespace

Graph stream_weights(const Graph& graph, int64_t kept_bytes) {
  const auto lacks_memory = [](const Variable& variable) { return !variable.has_memory(); };
  std::map<Variable, Tensor> copies;
  const auto rule = [&](const Node& node, Tensors operands, std::span<const WeightRead> reads) {
    for (const WeightRead& read : reads) {
      Tensor& copy = copies[read.variable];
      if (read.needs_new_copy)
        copy = perform(op::CallOut{std::make_shared<ReadSource>(read.variable)}, {})[0];
      operands[read.operand] = read.operand_from(copy);
    }
    return perform(node.op, operands);
  };
  return rewrite_weight_reads(graph, find_weight_reads(graph, lacks_memory, kept_bytes), rule);
}

}  // namespace tutti
