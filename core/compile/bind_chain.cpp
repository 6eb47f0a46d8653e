#include "core/compile/bind_chain.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/graph/chain.h"

namespace tutti {
namespace {

const Operand& operand_at(const Call& call, size_t port) {
  return port < call.inputs.size() ? call.inputs[port] : call.outputs[port - call.inputs.size()];
}

/// A link's call for `count` of the chain's samples.
Call chunk_of(const ChainBody::Link& link, int64_t count, int64_t samples) {
  Call call = link.call;
  auto port = link.ports.begin();
  for (std::vector<Operand>* operands : {&call.inputs, &call.outputs}) {
    for (Operand& operand : *operands) {
      if (const int axis = port++->axis; axis != ChainBody::kWhole)
        operand.type.shape[axis] = operand.type.shape[axis] / samples * count;
    }
  }
  if (link.runs_once) return call;
  if (auto* loop = std::get_if<op::Fused>(&call.op))
    loop->shape[0] = loop->shape[0] / samples * count;
  if (auto* conv = std::get_if<op::ConvInputGrad>(&call.op))
    conv->input_shape = call.outputs[0].type.shape;
  if (auto* pool = std::get_if<op::PoolGrad>(&call.op))
    pool->input_shape = call.outputs[0].type.shape;
  return call;
}

/// The workspace holds the temporaries, the terms of the sums, and then what the kernels need.
class ChainKernel {
 public:
  ChainKernel(const Call& call, const std::function<Kernel(const Call&)>& bind)
      : body_(std::get<op::Chain>(call.op).body), slots_(call.inputs.size() + call.outputs.size()) {
    const size_t first_temporary = slots_.size();
    for (const int64_t bytes : body_->temporaries)
      temporaries_.push_back(reserve(bytes * body_->chunk));
    const int64_t rest = body_->samples % body_->chunk;
    for (const ChainBody::Link& link : body_->links) {
      Bound& bound = links_.emplace_back();
      bound.whole = bind(chunk_of(link, body_->chunk, body_->samples));
      if (rest > 0 && !link.runs_once) bound.last = bind(chunk_of(link, rest, body_->samples));
      for (size_t i = 0; i < link.ports.size(); ++i) {
        const auto& [slot, offset, axis] = link.ports[i];
        const Operand& operand = operand_at(link.call, i);
        const bool moves = axis != ChainBody::kWhole && slot < first_temporary;
        bound.steps.push_back(moves ? operand.type.shape[axis] / body_->samples *
                                          operand.layout.strides[axis] *
                                          static_cast<int64_t>(size_of(operand.type.dtype))
                                    : 0);
        if (axis != ChainBody::kWhole || i < link.call.inputs.size() || link.runs_once) continue;
        bound.sums.push_back(
            {i, reserve(static_cast<int64_t>(operand.type.bytes())),
             bind({op::Map{ScalarOp::add, DType::float32}, {operand, operand}, {operand}})});
        kernel_bytes_ = std::max(kernel_bytes_, bound.sums.back().add.workspace_bytes);
      }
      kernel_bytes_ =
          std::max({kernel_bytes_, bound.whole.workspace_bytes, bound.last.workspace_bytes});
      pointers_.resize(std::max(pointers_.size(), link.ports.size()));
    }
    slots_.resize(first_temporary + temporaries_.size());
  }

  size_t workspace_bytes() const { return reserved_ + kernel_bytes_; }

  void operator()(const Launch& launch) {
    auto slot = std::ranges::copy(launch.inputs, slots_.begin()).out;
    slot = std::ranges::copy(launch.outputs, slot).out;
    for (const int64_t offset : temporaries_) *slot++ = launch.workspace + offset;
    for (int64_t first = 0; first < body_->samples; first += body_->chunk) {
      for (size_t i = 0; i < links_.size(); ++i) {
        if (first == 0 || !body_->links[i].runs_once)
          run(body_->links[i], links_[i], first, launch);
      }
    }
  }

 private:
  struct Sum {
    size_t port;
    int64_t term;  ///< Where a later chunk's is in the workspace.
    Kernel add;
  };
  struct Bound {
    Kernel whole;
    Kernel last;                 ///< For a shorter chunk.
    std::vector<int64_t> steps;  ///< Of each port, in bytes a sample.
    std::vector<Sum> sums;
  };

  int64_t reserve(int64_t bytes) {
    return std::exchange(reserved_, reserved_ + round_up(bytes, kBlockAlignment));
  }

  void run(const ChainBody::Link& link, const Bound& bound, int64_t first, const Launch& launch) {
    for (size_t i = 0; i < link.ports.size(); ++i)
      pointers_[i] = slots_[link.ports[i].slot] + link.ports[i].offset + (first * bound.steps[i]);
    const std::span sums = std::span(bound.sums).first(first > 0 ? bound.sums.size() : 0);
    for (const Sum& sum : sums) pointers_[sum.port] = launch.workspace + sum.term;
    const std::span ports = std::span(pointers_).first(link.ports.size());
    const size_t inputs = link.call.inputs.size();
    std::byte* workspace = launch.workspace + reserved_;
    (first + body_->chunk <= body_->samples ? bound.whole : bound.last)
        .launch({ports.first(inputs), ports.subspan(inputs), workspace, launch.stream});
    for (const Sum& sum : sums) {
      const std::array operands{slots_[link.ports[sum.port].slot], launch.workspace + sum.term};
      sum.add.launch({operands, std::span(operands).first(1), workspace, launch.stream});
    }
  }

  std::shared_ptr<const ChainBody> body_;
  std::vector<std::byte*> slots_;
  std::vector<int64_t> temporaries_;
  std::vector<Bound> links_;
  int64_t reserved_ = 0;
  size_t kernel_bytes_ = 0;
  std::vector<std::byte*> pointers_;
};

}  // namespace

Kernel bind_chain(const Call& call, const std::function<Kernel(const Call&)>& bind) {
  const auto kernel = std::make_shared<ChainKernel>(call, bind);
  return {[kernel](const Launch& launch) { (*kernel)(launch); }, kernel->workspace_bytes()};
}

}  // namespace tutti
