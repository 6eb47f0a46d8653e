// Fused loops: every map, copy and reduction. See loop_plan.h for how threads share one.
//
// Each instruction becomes one line on a whole pack. A value that is the same for all of a pack's
// elements is a pack of one, and a value that is the same along the row is computed outside the
// passes. A loop without reductions has only values of that kind.

#include <fmt/format.h>

#include "core/backends/cuda/kernels/kernels.h"
#include "core/backends/cuda/kernels/loop_plan.h"
#include "core/base/overloaded.h"

namespace tutti::cuda {
namespace {

using op::Fused;

/// What the loops of one kernel have taken so far.
struct Resources {
  size_t inputs = 0;
  size_t outputs = 0;
  int64_t blocks = 0;
  size_t workspace_bytes = 0;
  int64_t counters = 0;
};

class LoopWriter {
 public:
  LoopWriter(KernelWriter& kernel, const Call& call, const LoopPlan& plan, Resources& used)
      : kernel_(kernel),
        call_(call),
        fused_(std::get<Fused>(call.op)),
        plan_(plan),
        used_(used),
        before_(fused_.passes_before()),
        at_(plan.levels.size(), "0") {
    for (const LoopNest::Level& level : plan.levels) sizes_.push_back(level.size);
    size_t next_random = call.inputs.size() + call.outputs.size();
    for (int i = 0; i < count(); ++i) {
      std::optional<size_t>& operand = operand_of_.emplace_back();
      if (const auto* load = fused_.action<Fused::Load>(i)) operand = load->input;
      if (const auto* gather = fused_.action<Fused::Gather>(i)) operand = gather->input;
      if (fused_.action<Fused::Random>(i) != nullptr) operand = next_random++;
      varies_.push_back(fused_.action<Fused::Reduce>(i) == nullptr &&
                        ((operand && plan.moves(*operand, plan.reduced)) ||
                         std::ranges::any_of(fused_.instructions[i].operands(),
                                             [&](int other) -> bool { return varies_[other]; })));
    }
  }

  void run() && {
    place_thread();
    write_row_values(0);
    if (plan_.is_resident) write_batched_loads(std::vector(count(), true), "lane");
    const int passes = fused_.pass_count();
    for (int pass = 0; pass < passes; ++pass) {
      write_pass(pass, /*stores=*/pass + 1 == passes);
      write_row_values(pass + 1);
    }
    const int outside = kernel_.depth();
    if (!plan_.reduced.empty()) kernel_.line("if (is_live && lane == 0) {{");
    write_stores(/*per_row=*/true);
    kernel_.close_to(outside);
    used_.inputs += call_.inputs.size();
    used_.outputs += call_.outputs.size();
    used_.blocks += plan_.blocks();
  }

 private:
  int count() const { return static_cast<int>(fused_.instructions.size()); }
  DType dtype(int instruction) const { return fused_.instructions[instruction].dtype; }
  int64_t lane_stride() const { return plan_.is_along_rows ? 1 : plan_.packs_in_block(); }
  int64_t turn_stride() const { return plan_.parts * plan_.lanes; }
  bool is_per_row(const Fused::Result& result) const {
    return result.is_per_row || plan_.reduced.empty();
  }

  void place_thread() {
    const int64_t packs = plan_.packs_in_block();
    kernel_.line("const Index block = blockIdx.x - {};", used_.blocks);
    kernel_.line("const Index part = block % {};", plan_.parts);
    kernel_.line("const Index lane = threadIdx.x / {} % {};", lane_stride(), plan_.lanes);
    kernel_.line("const Index own = block / {} * {} + Index(threadIdx.x / {} % {});", plan_.parts,
                 packs, plan_.is_along_rows ? plan_.lanes : 1, packs);
    kernel_.line("const bool is_live = own < {};", plan_.kept_packs);
    // Where there are barriers, the threads that are left over must reach them.
    if (plan_.reduced.empty()) kernel_.line("if (!is_live) return;");
    kernel_.line("const Index k = is_live ? own : 0;");
    at_ = kernel_.unravel("k", sizes_, plan_.kept, plan_.kept_width());
  }

  std::string offset_of(size_t operand) const {
    Strides strides;
    for (const LoopNest::Level& level : plan_.levels) strides.push_back(level.strides[operand]);
    return offset({{DType::uint8, sizes_}, {strides}}, at_);
  }

  /// The arguments of `load` or `store` for the current pack of an operand.
  std::string access(size_t operand) const {
    const size_t inputs = call_.inputs.size();
    const std::string address =
        operand < inputs
            ? fmt::format("in{} + ({})", used_.inputs + operand, offset_of(operand))
            : fmt::format("out{} + ({})", used_.outputs + operand - inputs, offset_of(operand));
    const int64_t width = plan_.width_of(operand);
    const auto is_whole_packs = [&](const LoopNest::Level& level) {
      return level.strides[operand] % width == 0;
    };
    const Layout& layout =
        (operand < inputs ? call_.inputs[operand] : call_.outputs[operand - inputs]).layout;
    const bool is_packed =
        width == 1 || (plan_.step_of(operand) == 1 && layout.offset % width == 0 &&
                       std::all_of(plan_.levels.begin(), plan_.levels.end() - 1, is_whole_packs));
    return is_packed ? address : fmt::format("{}, {}", address, plan_.step_of(operand));
  }

  std::string loaded(size_t input) const {
    return fmt::format("load<{}>({})", plan_.width_of(input), access(input));
  }

  void write_value(int i) {
    const std::string_view type = type_name(dtype(i));
    const auto input = [&](int number) { return used_.inputs + number; };
    const size_t operand = operand_of_[i].value_or(0);
    const std::string value = std::visit(
        Overloaded{
            [&](const Fused::Load& load) {
              return fmt::format("upcast_each({})",
                                 is_batched(i) ? fmt::format("x{}[turn]", i) : loaded(load.input));
            },
            [&](const Fused::Gather& gather) {
              return fmt::format("gather<{}>(in{} + ({}), {}, t{}, {}, {}, fault)",
                                 plan_.width_of(operand), input(gather.input), offset_of(operand),
                                 plan_.step_of(operand), gather.index, gather.size, gather.stride);
            },
            [&](const Fused::Random& random) {
              return fmt::format("random_words<{}>(*in{} ^ {:#x}ULL, *in{}, *in{} + {} + ({}), {})",
                                 plan_.width_of(operand), input(random.key), random.site,
                                 input(random.key + 1), input(random.key + 2), random.layout.offset,
                                 offset_of(operand), plan_.step_of(operand));
            },
            [&](const Scalar& number) {
              return fmt::format("repeated<1>({})", literal(number, dtype(i)));
            },
            [&](const Fused::Apply& apply) {
              return fmt::format("apply<{}, {}>(t{})", type,
                                 function_name(apply.scalar, dtype(apply.operands.back())),
                                 fmt::join(apply.operands, ", t"));
            },
            [&](const Fused::Reduce&) {
              return fmt::format("apply<{}, {}>(total{})", type,
                                 function_name(ScalarOp::cast, dtype(i)), i);
            }},
        fused_.instructions[i].action);
    kernel_.line("const auto t{} = {};", i, value);
  }

  void write_row_values(int passes_done) {
    for (int i = 0; i < count(); ++i) {
      if (!varies_[i] && before_[i] == passes_done) write_value(i);
    }
  }

  void write_stores(bool per_row) {
    for (size_t r = 0; r < fused_.results.size(); ++r) {
      if (is_per_row(fused_.results[r]) != per_row) continue;
      const size_t operand = call_.inputs.size() + r;
      kernel_.line("store(downcast_each<{}, {}>(t{}), {});", type_name(call_.outputs[r].type.dtype),
                   plan_.width_of(operand), fused_.results[r].instruction, access(operand));
    }
  }

  bool is_batched(int i) const {
    return fused_.action<Fused::Load>(i) != nullptr && plan_.is_streamed(*operand_of_[i]);
  }

  /// Opens a loop over the turns of one batch.
  void for_each_turn(std::string_view first) {
    kernel_.line("#pragma unroll");
    kernel_.line("for (int turn = 0; turn < {}; ++turn) {{", plan_.batch);
    kernel_.line("const Index r = {} + turn * {};", first, turn_stride());
    kernel_.line("if (is_live && r < {}) {{", plan_.reduced_packs);
    const Coordinates within = kernel_.unravel("r", sizes_, plan_.reduced, plan_.reduced_width());
    for (const int level : plan_.reduced) at_[level] = within[level];
  }

  /// All of a batch's loads are in flight before its first store. The compiler cannot arrange that
  /// itself, since results may alias inputs.
  void write_batched_loads(const std::vector<bool>& is_needed, std::string_view first) {
    std::vector<int> loads;
    for (int i = 0; i < count(); ++i) {
      if (!is_needed[i] || !is_batched(i)) continue;
      loads.push_back(i);
      kernel_.line("Pack<{}, {}> x{}[{}];", type_name(dtype(i)), plan_.width_of(*operand_of_[i]), i,
                   plan_.batch);
    }
    const int outside = kernel_.depth();
    for_each_turn(first);
    for (const int i : loads) kernel_.line("x{}[turn] = {};", i, loaded(*operand_of_[i]));
    kernel_.close_to(outside);
  }

  std::string joiner(int i) const {
    return function_name(combiner(fused_.action<Fused::Reduce>(i)->reduction), dtype(i));
  }

  std::string empty_total(int i) const {
    return fmt::format(
        "repeated<{}>({})", plan_.kept_width(),
        literal(identity(fused_.action<Fused::Reduce>(i)->reduction, dtype(i)), dtype(i)));
  }

  void write_pass(int pass, bool stores) {
    std::vector<int> reductions;
    std::vector<bool> is_needed(count());
    bool has_work = false;
    for (const Fused::Result& result : fused_.results) {
      if (stores && !is_per_row(result)) has_work = is_needed[result.instruction] = true;
    }
    for (int i = count() - 1; i >= 0; --i) {
      const bool ends_here = fused_.action<Fused::Reduce>(i) != nullptr && before_[i] == pass + 1;
      if (ends_here) reductions.insert(reductions.begin(), i);
      if (!ends_here && !(is_needed[i] && varies_[i])) continue;
      for (const int operand : fused_.instructions[i].operands())
        has_work = is_needed[operand] = true;
    }
    for (const int i : reductions) kernel_.line("auto total{} = {};", i, empty_total(i));
    if (!has_work) return;

    const int outside = kernel_.depth();
    if (!plan_.is_resident) {
      kernel_.line("#pragma unroll 1");
      kernel_.line("for (Index first = part * {} + lane; first < {}; first += {}) {{", plan_.lanes,
                   plan_.reduced_packs, plan_.batch * turn_stride());
      write_batched_loads(is_needed, "first");
    }
    for_each_turn(plan_.is_resident ? "lane" : "first");
    for (int i = 0; i < count(); ++i) {
      if (is_needed[i] && varies_[i]) write_value(i);
    }
    for (const int i : reductions) {
      kernel_.line("accumulate<{}, {}>(total{}, t{});", plan_.width, joiner(i), i,
                   fused_.action<Fused::Reduce>(i)->operand);
    }
    if (stores) write_stores(/*per_row=*/false);
    kernel_.close_to(outside);
    combine_lanes(reductions);
    if (plan_.parts > 1) combine_parts(reductions);
  }

  void combine_lanes(const std::vector<int>& reductions) {
    for (const int i : reductions)
      kernel_.line("combine_each<{}, {}, {}>(total{});", plan_.lanes, lane_stride(), joiner(i), i);
  }

  /// Each block leaves its totals in the workspace, as [parts, kept packs]. The last one to arrive
  /// adds them up in a fixed order, and goes on alone.
  void combine_parts(const std::vector<int>& reductions) {
    const int outside = kernel_.depth();
    for (const int i : reductions) {
      kernel_.line("auto* partial{0} = reinterpret_cast<decltype(total{0})*>(workspace + {1}) + k;",
                   i, used_.workspace_bytes);
      kernel_.line("if (is_live && lane == 0) partial{0}[part * {1}] = total{0};", i,
                   plan_.kept_packs);
      const auto pack_bytes = plan_.kept_width() * static_cast<int64_t>(size_of(wide(dtype(i))));
      used_.workspace_bytes +=
          round_up(plan_.parts * plan_.kept_packs * pack_bytes, kOperandAlignment);
    }
    kernel_.line("if (!arrives_last(counters + {} + block / {}, {})) return;", used_.counters,
                 plan_.parts, plan_.parts);
    used_.counters += plan_.blocks() / plan_.parts;
    for (const int i : reductions) kernel_.line("total{} = {};", i, empty_total(i));
    kernel_.line("#pragma unroll 4");
    kernel_.line("for (Index other = lane; is_live && other < {}; other += {}) {{", plan_.parts,
                 plan_.lanes);
    for (const int i : reductions) {
      kernel_.line("accumulate<{0}, {1}>(total{2}, partial{2}[other * {3}]);", plan_.kept_width(),
                   joiner(i), i, plan_.kept_packs);
    }
    kernel_.close_to(outside);
    combine_lanes(reductions);
  }

  KernelWriter& kernel_;
  const Call& call_;
  const Fused& fused_;
  const LoopPlan& plan_;
  Resources& used_;
  // By instruction.
  std::vector<int> before_;
  std::vector<std::optional<size_t>> operand_of_;  ///< Which strides of the nest it reads by.
  std::vector<bool> varies_;                       ///< Along the row.
  Shape sizes_;                                    ///< Of the levels.
  Coordinates at_;                                 ///< Of the current pack, on each level.
};

/// One kernel with the parameters of `whole`, in which each loop has a range of the blocks.
Recipe write_loops(const Call& whole, const std::vector<Call>& loops) {
  KernelWriter kernel(whole);
  Resources used;
  for (const Call& loop : loops) {
    const LoopPlan plan = plan_loop(loop);
    if (loops.size() > 1) kernel.line("if (blockIdx.x < {}) {{", used.blocks + plan.blocks());
    LoopWriter(kernel, loop, plan, used).run();
    kernel.line("return;");
    kernel.close_to(1);
  }
  kernel.set_blocks(used.blocks);
  return {{kernel.finish(loops.size() > 1 ? "loops" : "loop")},
          used.workspace_bytes,
          used.counters > 0};
}

}  // namespace

Recipe write(const op::Fused& /*fused*/, const Call& call) { return write_loops(call, {call}); }

Recipe write(const op::FusedGroup& /*group*/, const Call& call) {
  return write_loops(call, parts_of(call));
}

Stage write_copy(const Call& call) {
  const TensorType& type = call.outputs[0].type;
  const Call copy{Fused{type.shape, {}, {{type.dtype, Fused::Load{0}}}, {{0}}},
                  {call.inputs[0]},
                  {call.outputs[0]}};
  return write_loops(call, {copy}).stages[0];
}

}  // namespace tutti::cuda
