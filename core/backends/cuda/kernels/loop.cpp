// Fused loops: every map, copy and reduction. See loop_plan.h for how threads share one.

#include <fmt/format.h>

#include "core/backends/cuda/kernels/kernels.h"
#include "core/backends/cuda/kernels/loop_plan.h"
#include "core/base/overloaded.h"

namespace tutti::cuda {
namespace {

using op::Fused;

/// The pointers to a call's inputs, then to its outputs.
std::vector<std::string> parameters_of(const Call& call) {
  std::vector<std::string> names;
  for (size_t i = 0; i < call.inputs.size(); ++i) names.push_back(fmt::format("in{}", i));
  for (size_t i = 0; i < call.outputs.size(); ++i) names.push_back(fmt::format("out{}", i));
  return names;
}

/// Where the blocks of a split loop leave their results: in the workspace, as [parts, kept...].
struct Partials {
  Call join{Fused{}};                 ///< The loop that sums them up.
  std::vector<std::string> pointers;  ///< To its inputs, then its outputs.
  size_t bytes = 0;
};

Partials partials_of(const Call& call, const LoopPlan& plan) {
  Partials partials;
  if (plan.parts == 1) return partials;
  const auto& fused = std::get<Fused>(call.op);
  auto& join = std::get<Fused>(partials.join.op);
  join.shape = {plan.parts};
  join.reduced_axes = {0};
  for (const int level : plan.kept) join.shape.push_back(plan.levels[level].size);

  std::vector<std::string> outputs;
  for (size_t i = 0; i < fused.results.size(); ++i) {
    if (!fused.results[i].reduction) continue;
    Operand result{{call.outputs[i].type.dtype, join.shape}, {{0}, call.outputs[i].layout.offset}};
    result.type.shape[0] = 1;
    for (const int level : plan.kept) {
      result.layout.strides.push_back(plan.levels[level].strides[call.inputs.size() + i]);
    }
    const TensorType type{wide(result.type.dtype), join.shape};
    const auto n = static_cast<int>(outputs.size());
    join.instructions.push_back({type.dtype, Fused::Load{n}});
    join.results.push_back({n, fused.results[i].reduction});
    partials.join.inputs.push_back({type, row_major(type.shape)});
    partials.join.outputs.push_back(std::move(result));
    partials.pointers.push_back(fmt::format("reinterpret_cast<{}*>(workspace + {})",
                                            type_name(type.dtype), partials.bytes));
    partials.bytes += round_up(static_cast<int64_t>(type.bytes()), kOperandAlignment);
    outputs.push_back(fmt::format("out{}", i));
  }
  partials.pointers.insert(partials.pointers.end(), outputs.begin(), outputs.end());
  return partials;
}

class LoopWriter {
 public:
  /// The kernel takes the parameters of `whole`, and finds the operands of `loop` at `pointers`.
  LoopWriter(const Call& whole, const Call& loop, LoopPlan plan, std::vector<std::string> pointers)
      : kernel_(whole),
        call_(loop),
        fused_(std::get<Fused>(loop.op)),
        plan_(std::move(plan)),
        pointers_(std::move(pointers)),
        at_(plan_.levels.size(), "0") {
    for (const LoopNest::Level& level : plan_.levels) sizes_.push_back(level.size);
  }

  Stage run(const Partials& partials = {}) && {
    place_thread();
    for_each_total([&](size_t i, Reduction reduction, DType dtype) {
      kernel_.line("auto total{} = repeated<{}>({});", i, plan_.kept_width(),
                   literal(identity(reduction, dtype), dtype));
    });
    if (plan_.reduced_packs > 0) take_turns();
    store_totals(partials);
    return kernel_.finish(fused_.reduced_axes.empty() ? "map" : "reduce");
  }

 private:
  template <typename Visit>
  void for_each_total(const Visit& visit) const {
    for (size_t i = 0; i < fused_.results.size(); ++i) {
      const auto& [instruction, reduction] = fused_.results[i];
      if (reduction) visit(i, *reduction, fused_.instructions[instruction].dtype);
    }
  }

  int64_t packs_in_block() const { return kThreads / plan_.lanes; }
  int64_t lane_stride() const { return plan_.is_along_rows ? 1 : packs_in_block(); }

  void place_thread() {
    kernel_.set_blocks(ceil_div(plan_.kept_packs, packs_in_block()) * plan_.parts);
    kernel_.line("const Index part = blockIdx.x % {};", plan_.parts);
    kernel_.line("const Index lane = threadIdx.x / {} % {};", lane_stride(), plan_.lanes);
    kernel_.line("const Index k = Index(blockIdx.x / {}) * {} + Index(threadIdx.x / {} % {});",
                 plan_.parts, packs_in_block(), plan_.is_along_rows ? plan_.lanes : 1,
                 packs_in_block());
    at_ = kernel_.unravel("k", sizes_, plan_.kept, plan_.kept_width());
  }

  /// The arguments of `load` or `store` for the current pack of an operand.
  std::string access(size_t index, int64_t width) const {
    const size_t inputs = call_.inputs.size();
    const Operand& given = index < inputs ? call_.inputs[index] : call_.outputs[index - inputs];
    Operand operand{{given.type.dtype, sizes_}, {{}, given.layout.offset}};
    for (const LoopNest::Level& level : plan_.levels) {
      operand.layout.strides.push_back(level.strides[index]);
    }
    std::string address = fmt::format("{} + ({})", pointers_[index], offset(operand, at_));
    if (width == 1) return address;
    const Strides& strides = operand.layout.strides;
    const auto is_whole_packs = [&](int64_t elements) { return elements % width == 0; };
    const bool is_packed = strides.back() == 1 && is_whole_packs(operand.layout.offset) &&
                           std::all_of(strides.begin(), strides.end() - 1, is_whole_packs);
    return is_packed ? address : fmt::format("{}, {}", address, strides.back());
  }

  /// Loads the inputs that change from one iteration to the next, or else the others. The compiler
  /// cannot move those out of the loop itself, since results may alias inputs.
  void load_inputs(bool changing) {
    for (size_t i = 0; i < call_.inputs.size(); ++i) {
      const auto moves = [&](int level) { return plan_.levels[level].strides[i] != 0; };
      if (std::ranges::any_of(plan_.reduced, moves) != changing) continue;
      kernel_.line("const auto x{} = load<{}>({});", i, plan_.width, access(i, plan_.width));
    }
  }

  void take_turns() {
    kernel_.line("if (k < {}) {{", plan_.kept_packs);
    load_inputs(false);
    if (!plan_.reduced.empty()) {
      // A short body keeps several loads in flight.
      constexpr size_t kShort = 16;
      kernel_.line("#pragma unroll {}", fused_.instructions.size() <= kShort ? 4 : 1);
      kernel_.line("for (Index r = part * {} + lane; r < {}; r += {}) {{", plan_.lanes,
                   plan_.reduced_packs, plan_.parts * plan_.lanes);
      const Coordinates within = kernel_.unravel("r", sizes_, plan_.reduced, plan_.reduced_width());
      for (const int level : plan_.reduced) at_[level] = within[level];
      load_inputs(true);
    }
    compute_pack();
    kernel_.close_to(1);
  }

  void compute_pack() {
    const size_t results = fused_.results.size();
    const auto type_of = [&](size_t i) { return type_name(call_.outputs[i].type.dtype); };
    for (size_t i = 0; i < results; ++i) {
      if (!fused_.results[i].reduction)
        kernel_.line("Pack<{}, {}> y{};", type_of(i), plan_.width, i);
    }
    const int outside = kernel_.depth();
    for_each_element(plan_.width);
    for (size_t i = 0; i < fused_.instructions.size(); ++i) {
      kernel_.line("const auto t{} = {};", i, expression(fused_.instructions[i]));
    }
    for (size_t i = 0; i < results; ++i) {
      const auto& [value, reduction] = fused_.results[i];
      if (reduction) {
        kernel_.line("total{0}.at[{1}] = {2}(total{0}.at[{1}], t{3});", i,
                     plan_.is_along_rows ? '0' : 'v',
                     function_name(combiner(*reduction), fused_.instructions[value].dtype), value);
      } else {
        kernel_.line("y{}.at[v] = downcast<{}>(t{});", i, type_of(i), value);
      }
    }
    kernel_.close_to(outside);
    for (size_t i = 0; i < results; ++i) {
      if (fused_.results[i].reduction) continue;
      kernel_.line("store(y{}, {});", i, access(call_.inputs.size() + i, plan_.width));
    }
  }

  void for_each_element(int64_t width) {
    kernel_.line("#pragma unroll");
    kernel_.line("for (int v = 0; v < {}; ++v) {{", width);
  }

  std::string expression(const Fused::Instruction& instruction) const {
    return std::visit(
        Overloaded{
            [](const Fused::Load& load) { return fmt::format("upcast(x{}.at[v])", load.input); },
            [&](const Scalar& number) { return literal(number, instruction.dtype); },
            [&](const Fused::Apply& apply) {
              const DType operands = fused_.instructions[apply.operands.back()].dtype;
              return fmt::format("rounded<{}>({}(t{}))", type_name(instruction.dtype),
                                 function_name(apply.scalar, operands),
                                 fmt::join(apply.operands, ", t"));
            }},
        instruction.action);
  }

  void store_totals(const Partials& partials) {
    const int64_t width = plan_.kept_width();
    size_t stored = 0;
    for_each_total([&](size_t i, Reduction reduction, DType dtype) {
      for_each_element(width);
      kernel_.line("total{0}.at[v] = combine<{1}, {2}, {3}, {4}>(total{0}.at[v]);", i, plan_.lanes,
                   lane_stride(), type_name(wide(dtype)),
                   function_name(combiner(reduction), dtype));
      kernel_.close_to(1);
      kernel_.line("if (k < {} && lane == 0) {{", plan_.kept_packs);
      if (plan_.parts > 1) {
        kernel_.line("store(total{}, {} + (part * {} + k) * {});", i, partials.pointers[stored++],
                     plan_.kept_packs, width);
      } else {
        kernel_.line("store(downcast_each<{}>(total{}), {});",
                     type_name(call_.outputs[i].type.dtype), i,
                     access(call_.inputs.size() + i, width));
      }
      kernel_.close_to(1);
    });
  }

  KernelWriter kernel_;
  const Call& call_;
  const Fused& fused_;
  LoopPlan plan_;
  std::vector<std::string> pointers_;
  Shape sizes_;     ///< Of the levels.
  Coordinates at_;  ///< Of the current pack, on each level.
};

}  // namespace

Recipe write(const op::Fused& /*fused*/, const Call& call) {
  const LoopPlan plan = plan_loop(call, /*may_split=*/true);
  const Partials partials = partials_of(call, plan);
  Recipe recipe{{LoopWriter(call, call, plan, parameters_of(call)).run(partials)}, partials.bytes};
  if (partials.bytes > 0) {
    const Call& join = partials.join;
    recipe.stages.push_back(
        LoopWriter(call, join, plan_loop(join, /*may_split=*/false), partials.pointers).run());
  }
  return recipe;
}

Stage write_copy(const Call& call) {
  const TensorType& type = call.outputs[0].type;
  const Call copy{Fused{type.shape, {}, {{type.dtype, Fused::Load{0}}}, {{0}}},
                  {call.inputs[0]},
                  {call.outputs[0]}};
  return LoopWriter(call, copy, plan_loop(copy, /*may_split=*/false), parameters_of(copy)).run();
}

}  // namespace tutti::cuda
