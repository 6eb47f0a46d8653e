#include "core/compile/bind_kernels.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "core/compile/bind_chain.h"
#include "core/compile/bind_scan.h"
#include "core/compile/cost.h"
#include "core/graph/context.h"
#include "core/ops/composites/scan.h"

namespace tutti {
namespace {

/// A lone map or reduction as a loop, so that a back end that fuses needs no other kernel.
op::Fused as_loop(const Call& call) {
  op::Fused loop{call.inputs[0].type.shape};
  std::vector<int> loads;
  for (const Operand& input : call.inputs) {
    loads.push_back(static_cast<int>(loads.size()));
    loop.instructions.push_back({input.type.dtype, op::Fused::Load{loads.back()}});
  }
  if (const auto* reduce = std::get_if<op::Reduce>(&call.op)) {
    loop.reduced_axes = reduce->axes;
    loop.instructions.push_back(
        {call.inputs[0].type.dtype, op::Fused::Reduce{reduce->reduction, 0}});
    loop.results = {{1, true}};
  } else {
    const auto& map = std::get<op::Map>(call.op);
    loop.instructions.push_back({map.result, op::Fused::Apply{map.scalar, loads}});
    loop.results = {{static_cast<int>(loads.size())}};
  }
  return loop;
}

struct PendingCopy {
  Call call;
  Place from;
  Place to;
};

class Binder {
 public:
  Binder(const Graph& graph, Backend& backend, const CompileOptions& options,
         std::optional<int> first_invariant)
      : graph_(graph), backend_(backend), options_(options), first_invariant_(first_invariant) {}

  Executable run() && {
    std::vector<Kernel> kernels;
    std::vector<size_t> workspace_bytes;
    for (const Node& node : graph_.nodes) {
      const ModulePath site(node.site);
      workspace_bytes.push_back(kernels.emplace_back(kernel_for(node)).workspace_bytes);
    }
    const MemoryPlan plan = plan_memory(graph_, workspace_bytes, options_.reuse_memory);
    arena_bytes_ = plan.arena_bytes;
    for (int n = 0; n < graph_.size(); ++n) add_steps(n, std::move(kernels[n]), plan);

    for (int i = 0; i < std::ssize(graph_.updates); ++i) {
      const Value value = graph_.updates[i].value;
      const Operand dense{graph_.type(value), row_major(graph_.type(value).shape)};
      add_copy(dense, plan.places[value], dense.layout, {Place::Block::update, i});
    }
    launch_copies(-1);
    return {std::move(steps_), std::move(prologue_), arena_bytes_};
  }

 private:
  Kernel bind(Call call) const {
    if (is<op::Map, op::Reduce>(call.op) && backend_.fuses(call)) call.op = as_loop(call);
    if (is<op::Chain>(call.op))
      return bind_chain(call, [this](const Call& link) { return bind(link); });
    return is<op::Scan>(call.op) ? bind_scan(call, backend_, options_) : backend_.bind(call);
  }

  Kernel kernel_for(const Node& node) const {
    if (const auto* call_out = std::get_if<op::CallOut>(&node.op)) {
      return call_out->routine->bind(graph_.call(node), backend_);
    }
    if (const auto* await = std::get_if<op::Await>(&node.op)) {
      return {[routine = await->routine](const Launch& launch) { routine->await(*launch.stream); }};
    }
    const auto is_empty = [](const TensorType& type) { return type.count() == 0; };
    if (is_stored(node.op) || is_view(node.op) || is<op::Pad, op::Concat>(node.op) ||
        std::ranges::all_of(node.types, is_empty)) {
      return {};
    }
    Call call = graph_.call(node);
    for (size_t i = 0; first_invariant_ && i < call.inputs.size(); ++i) {
      const auto* input = op_cast<op::Input>(graph_.producer(graph_.viewed(node.inputs[i])).op);
      if (input != nullptr && input->index >= *first_invariant_) call.invariant_inputs.push_back(i);
    }
    return bind(std::move(call));
  }

  /// The copy outlives each run of the steps, so it lies beyond the planned arena.
  void add_prepacking(const Prepacking& prepacking, Step& step) {
    const int64_t start = round_up(static_cast<int64_t>(arena_bytes_), kBlockAlignment);
    const Place packed{.offset = start};
    const Place source = std::exchange(step.inputs[prepacking.input], packed);
    prologue_.push_back({{prepacking.pack}, {source}, {packed}, step.workspace, step.node});
    arena_bytes_ = start + round_up(static_cast<int64_t>(prepacking.bytes), kBlockAlignment);
  }

  void add_steps(int n, Kernel kernel, const MemoryPlan& plan) {
    const Node& node = graph_.nodes[n];
    const std::vector<Place> inputs = plan.places[node.inputs];
    if (is<op::Pad>(node.op)) add_pad(n, inputs, plan.places[Value{n}]);
    if (is<op::Concat>(node.op)) add_concat(n, inputs, plan.places[Value{n}]);
    if (!kernel.launch) return;

    if (const auto* call_out = std::get_if<op::CallOut>(&node.op)) {
      if (call_out->routine->is_asynchronous()) in_flight_.push_back(call_out->routine.get());
    } else if (const auto* await = std::get_if<op::Await>(&node.op)) {
      std::erase(in_flight_, await->routine.get());
    }
    Step step{std::move(kernel), inputs, {}, plan.workspaces[n], n};
    if (!is<op::CallOut, op::Await>(node.op)) step.bytes = bytes_moved(graph_.call(node));
    // A scatter in place touches only the places that it updates.
    if (is<op::Scatter>(node.op) && inputs[0] == plan.places[Value{n}]) {
      const TensorType& whole = node.types[0];
      const int64_t untouched =
          whole.count() - std::min(whole.count(), graph_.type(node.inputs[2]).count());
      step.bytes -= 2 * untouched * static_cast<int64_t>(size_of(whole.dtype));
      step.kernel.launches = 1;
    }
    for (int i = 0; i < std::ssize(node.types); ++i)
      step.outputs.push_back(plan.places[Value{n, i}]);
    if (step.kernel.prepacking) add_prepacking(*step.kernel.prepacking, step);
    add(std::move(step));
  }

  void add_pad(int n, const std::vector<Place>& inputs, Place result) {
    const Call call = graph_.call(graph_.nodes[n]);
    const auto& pad = std::get<op::Pad>(call.op);
    const auto& [type, layout] = call.outputs[0];
    const Operand fill{type, {Strides(type.rank(), 0), call.inputs[1].layout.offset}};
    add_copy(fill, inputs[1], layout, result);
    launch_copies(n);
    const op::Slice slot{pad.axis, pad.start, call.inputs[0].type.shape[pad.axis], pad.step};
    add_copy(call.inputs[0], inputs[0], *view_layout(slot, type.shape, layout), result);
    launch_copies(n);
  }

  void add_concat(int n, const std::vector<Place>& inputs, Place result) {
    const Call call = graph_.call(graph_.nodes[n]);
    const std::vector<Layout> slots = part_layouts(call);
    for (size_t i = 0; i < slots.size(); ++i) add_copy(call.inputs[i], inputs[i], slots[i], result);
    launch_copies(n);
  }

  /// Copies `source` to the slot that `layout` describes within `whole`, unless it is there.
  void add_copy(const Operand& source, Place from, const Layout& layout, Place whole) {
    Place to = whole;
    to.offset += layout.offset * static_cast<int64_t>(size_of(source.type.dtype));
    if (from == to || source.type.count() == 0) return;
    const Call copy{op::Map{ScalarOp::cast, source.type.dtype}, {source}, {{source.type, layout}}};
    copies_.push_back({copy, from, to});
  }

  /// In as few launches as the back end allows. None of the copies may depend on another.
  void launch_copies(int n) {
    const size_t most = backend_.groups_loops() ? op::FusedGroup::kMaxOperands / 2 : 1;
    for (std::span rest(copies_); !rest.empty(); rest = rest.subspan(std::min(most, rest.size()))) {
      Call call{op::FusedGroup()};
      Step step{.node = n};
      for (const auto& [copy, from, to] : rest.first(std::min(most, rest.size()))) {
        std::get<op::FusedGroup>(call.op).loops.push_back(as_loop(copy));
        call.inputs.push_back(copy.inputs[0]);
        call.outputs.push_back(copy.outputs[0]);
        step.inputs.push_back(from);
        step.outputs.push_back(to);
      }
      step.kernel = bind(step.inputs.size() > 1 ? call : rest[0].call);
      step.bytes = bytes_moved(call);
      add(std::move(step));
    }
    copies_.clear();
  }

  void add(Step step) {
    step.in_flight = in_flight_.empty() ? nullptr : in_flight_.front();
    steps_.push_back(std::move(step));
  }

  const Graph& graph_;
  Backend& backend_;
  CompileOptions options_;
  std::optional<int> first_invariant_;
  std::vector<Step> steps_;
  std::vector<Step> prologue_;
  size_t arena_bytes_ = 0;
  std::vector<PendingCopy> copies_;
  std::deque<const Routine*> in_flight_;
};

}  // namespace

Executable bind_kernels(const Graph& graph, Backend& backend, const CompileOptions& options,
                        std::optional<int> first_invariant) {
  return Binder(graph, backend, options, first_invariant).run();
}

}  // namespace tutti
