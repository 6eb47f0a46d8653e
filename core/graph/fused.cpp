#include "core/graph/fused.h"

#include <algorithm>

namespace tutti::op {

std::span<const int> Fused::Instruction::operands() const {
  if (const auto* apply = std::get_if<Apply>(&action)) return apply->operands;
  if (const auto* reduce = std::get_if<Reduce>(&action)) return {&reduce->operand, 1};
  if (const auto* gather = std::get_if<Gather>(&action)) return {&gather->index, 1};
  return {};
}

int Fused::input_count() const {
  int count = 0;
  for (int i = 0; i < std::ssize(instructions); ++i) {
    if (const auto* load = action<Load>(i)) count = std::max(count, load->input + 1);
    if (const auto* gather = action<Gather>(i)) count = std::max(count, gather->input + 1);
    if (const auto* random = action<Random>(i)) count = std::max(count, random->key + 3);
  }
  return count;
}

Shape Fused::row_shape() const {
  Shape row = shape;
  for (const int axis : reduced_axes) row[axis] = 1;
  return row;
}

std::vector<int> Fused::passes_before() const {
  std::vector<int> passes;
  for (const Instruction& instruction : instructions) {
    int most = 0;
    for (const int operand : instruction.operands()) most = std::max(most, passes[operand]);
    passes.push_back(std::holds_alternative<Reduce>(instruction.action) ? most + 1 : most);
  }
  return passes;
}

int Fused::pass_count() const {
  const std::vector<int> before = passes_before();
  int count = 1;
  for (const auto& [instruction, is_per_row] : results)
    count = std::max(count, before[instruction] + (is_per_row ? 0 : 1));
  return count;
}

}  // namespace tutti::op
