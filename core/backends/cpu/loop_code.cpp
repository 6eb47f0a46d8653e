#include "core/backends/cpu/loop_code.h"

#include <algorithm>

#include "core/backends/cpu/simd/simd.h"

namespace tutti::cpu {
namespace {

using op::Fused;

constexpr int32_t kMoves = -1;

/// Values are numbered by their instructions.
class Translator {
 public:
  Translator(const Fused& loop, const std::vector<Access>& operands, const VectorMachine& machine)
      : loop_(loop),
        operands_(operands),
        machine_(machine),
        count_(static_cast<int>(loop.instructions.size())),
        first_result_(static_cast<int>(operands.size() - loop.results.size())),
        slots_(count_),
        readers_(count_) {
    const auto first_immediate = static_cast<int>(operands.size());
    for (int i = 0; i < count_; ++i) {
      const auto& action = loop.instructions[i].action;
      if (const auto* load = std::get_if<Fused::Load>(&action)) {
        const bool is_scalar = operands[load->input] == Access::scalar;
        slots_[i] = {load->input, is_scalar ? 0 : kMoves, is_scalar};
      } else if (const auto* number = std::get_if<Scalar>(&action)) {
        slots_[i] = {first_immediate + static_cast<int>(code_.immediates.size()), 0, true};
        code_.immediates.push_back(static_cast<float>(number->real()));
      } else if (applied(i) != nullptr) {
        for (const int operand : applied(i)->operands) {
          readers_[operand].push_back(i);
          if (applied(operand) == nullptr && !slots_[operand].is_scalar) last_load_ = i;
        }
      }
    }
    first_temporary_ = first_immediate + static_cast<int>(code_.immediates.size());
  }

  LoopCode run() && {
    for (int i = 0; i < std::ssize(operands_); ++i) {
      if (operands_[i] == Access::stream) code_.steps.push_back(machine_.fetch({i, kMoves}));
    }
    for (int i = 0; i < count_; ++i) {
      if (applied(i) == nullptr) store_results(i, false);
    }
    for (int i = 0; i < count_; ++i) {
      if (applied(i) == nullptr) continue;
      compute(i);
      store_results(i, false);
      if (is_stored_late(i)) readers_[i].push_back(count_);
      if (!readers_[i].empty() && readers_[i] != std::vector{next_operation(i)}) spill(i);
    }
    for (int i = 0; i < count_; ++i) store_results(i, true);
    code_.steps.push_back(machine_.end);
    code_.temporaries = static_cast<int>(holders_.size());
    return std::move(code_);
  }

 private:
  const Fused::Apply* applied(int value) const { return loop_.action<Fused::Apply>(value); }

  int next_operation(int value) const {
    while (++value < count_ && applied(value) == nullptr) {
    }
    return value;
  }

  /// A result may alias an input, so it waits until the last of those has been read.
  bool is_late(const Fused::Result& result) const {
    return !result.is_per_row && result.instruction < last_load_;
  }
  bool is_stored_late(int value) const {
    return std::ranges::any_of(loop_.results, [&](const Fused::Result& result) {
      return result.instruction == value && is_late(result);
    });
  }

  void hold(int value) {
    if (held_ != value) code_.steps.push_back(machine_.load(slots_[value]));
    held_ = value;
  }

  void compute(int value) {
    const auto& [scalar, operands] = *applied(value);
    if (std::ranges::find(operands, held_) == operands.end()) hold(operands[0]);
    const auto position = static_cast<int>(std::ranges::find(operands, held_) - operands.begin());
    std::array<Slot, 2> others;
    for (int i = 0, filled = 0; i < std::ssize(operands); ++i) {
      if (i != position) others[filled++] = slots_[operands[i]];
    }
    const DType dtype = loop_.instructions[value].dtype;
    if (scalar != ScalarOp::cast && scalar != ScalarOp::stop_gradient) {
      code_.steps.push_back(machine_.apply(scalar, position, others));
    } else if (scalar == ScalarOp::cast && dtype != DType::float32) {
      code_.steps.push_back(machine_.call(simd::rounding(dtype)));
    }
    held_ = value;
  }

  void store_results(int value, bool late) {
    for (int r = 0; r < std::ssize(loop_.results); ++r) {
      const Fused::Result& result = loop_.results[r];
      const auto* reduce = loop_.action<Fused::Reduce>(result.instruction);
      if ((reduce != nullptr ? reduce->operand : result.instruction) != value ||
          is_late(result) != late)
        continue;
      hold(value);
      const Slot to{first_result_ + r, kMoves};
      code_.steps.push_back(operands_[to.index] == Access::joined
                                ? machine_.join(reduce->reduction, to)
                                : machine_.store(to));
    }
  }

  /// Takes over the temporary of a value that nothing reads any more.
  void spill(int value) {
    auto spent = std::ranges::find_if(holders_,
                                      [&](int holder) { return readers_[holder].back() <= value; });
    if (spent == holders_.end()) spent = holders_.insert(spent, value);
    *spent = value;
    slots_[value] = {first_temporary_ + static_cast<int>(spent - holders_.begin())};
    code_.steps.push_back(machine_.store(slots_[value]));
  }

  const Fused& loop_;
  const std::vector<Access>& operands_;
  const VectorMachine& machine_;
  int count_;
  int first_result_;
  int first_temporary_ = 0;
  int last_load_ = -1;  ///< The last operation that reads a line of an input.
  int held_ = -1;       ///< By the accumulator.
  std::vector<Slot> slots_;
  std::vector<std::vector<int>> readers_;  ///< In order, once for each use.
  std::vector<int> holders_;               ///< The latest value in each temporary.
  LoopCode code_;
};

}  // namespace

LoopCode translate_loop(const Fused& loop, const std::vector<Access>& operands,
                        const VectorMachine& machine) {
  return Translator(loop, operands, machine).run();
}

}  // namespace tutti::cpu
