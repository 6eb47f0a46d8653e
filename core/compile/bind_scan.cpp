#include "core/compile/bind_scan.h"

#include <algorithm>
#include <span>

#include "core/compile/bind_kernels.h"
#include "core/compile/passes.h"
#include "core/graph/trace.h"
#include "core/ops/composites/scan.h"

namespace tutti {
namespace {

size_t step_bytes(const Operand& series) { return series.type.bytes() / series.type.shape[0]; }

/// The workspace holds the body's arena, and a spare for each carry. Iterations write to the spare
/// and to the result in turn, so that none overwrites what it reads and the last fills the result.
class ScanKernel {
 public:
  ScanKernel(const Call& call, Backend& backend, CompileOptions options)
      : scan_(*op_cast<op::Scan>(call.op)),
        length_(call.inputs[scan_.carries].type.shape[0]),
        arguments_(call.inputs.size()),
        results_(call.outputs.size()) {
    TensorTypes operands;
    for (const Operand& input : call.inputs) operands.push_back(input.type);
    options.recompute_segments = 1;
    options.gather_order = nullptr;
    body_ = optimise(trace(*scan_.body, scan_.step_types(operands)), backend, options);
    executable_ = bind_kernels(body_, backend, options, scan_.first_invariant());

    constants_.resize(body_.size());
    for (int n = 0; n < body_.size(); ++n) {
      if (const auto* constant = op_cast<op::Constant>(body_.nodes[n].op))
        constants_[n] = constant->data.to(backend);
    }
    workspace_bytes_ = executable_.arena_bytes;
    for (int i = 0; i < scan_.carries; ++i) {
      spares_.push_back(workspace_bytes_);
      workspace_bytes_ += round_up(static_cast<int64_t>(operands[i].bytes()), kBlockAlignment);
    }
    for (const Step& step : executable_.steps)
      operands_.resize(std::max(operands_.size(), step.inputs.size() + step.outputs.size()));
  }

  size_t workspace_bytes() const { return workspace_bytes_; }
  int64_t launches() const { return length_ * std::ssize(executable_.steps); }

  void operator()(const Launch& launch) {
    std::ranges::copy(launch.inputs, arguments_.begin());
    const auto address = [&](const Place& place) { return block(place, launch) + place.offset; };
    for (const Step& step : executable_.prologue) step.launch(address, operands_, *launch.stream);
    for (int64_t i = 0; i < length_; ++i) {
      const auto t = static_cast<size_t>(scan_.position(i, length_));
      for (int c = 0; c < scan_.carries; ++c) {
        if (i > 0) arguments_[c] = results_[c];
        results_[c] = (length_ - i) % 2 == 1 ? launch.outputs[c] : launch.workspace + spares_[c];
      }
      for (int s = scan_.carries; s < scan_.first_invariant(); ++s)
        arguments_[s] = launch.inputs[s] + (t * body_.input_types[s].bytes());
      for (size_t r = scan_.carries; r < results_.size(); ++r)
        results_[r] = launch.outputs[r] + (t * body_.type(body_.outputs[r]).bytes());
      for (const Step& step : executable_.steps) step.launch(address, operands_, *launch.stream);
    }
  }

 private:
  std::byte* block(const Place& place, const Launch& launch) const {
    if (place.block == Place::Block::arena) return launch.workspace;
    if (place.block == Place::Block::output) return results_[place.index];
    const auto* input = op_cast<op::Input>(body_.nodes[place.index].op);
    return input != nullptr ? arguments_[input->index] : constants_[place.index].data();
  }

  op::Scan scan_;
  int64_t length_;
  Graph body_;
  Executable executable_;
  Tensors constants_;  ///< By node.
  std::vector<size_t> spares_;
  size_t workspace_bytes_ = 0;
  std::vector<std::byte*> arguments_;
  std::vector<std::byte*> results_;
  std::vector<std::byte*> operands_;
};

}  // namespace

bool can_loop(const Call& scan, const Backend& backend) {
  const op::Scan& loop = *op_cast<op::Scan>(scan.op);
  const auto is_aligned = [](const Operand& series) {
    return step_bytes(series) % kOperandAlignment == 0;
  };
  return backend.is_host() ||
         (std::ranges::all_of(std::span(scan.inputs).subspan(loop.carries, loop.sequences),
                              is_aligned) &&
          std::ranges::all_of(std::span(scan.outputs).subspan(loop.carries), is_aligned));
}

Kernel bind_scan(const Call& call, Backend& backend, const CompileOptions& options) {
  const auto kernel = std::make_shared<ScanKernel>(call, backend, options);
  return {[kernel](const Launch& launch) { (*kernel)(launch); },
          kernel->workspace_bytes(),
          {},
          kernel->launches()};
}

}  // namespace tutti
