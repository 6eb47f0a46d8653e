#include "io/onnx/export/recurrent_operator.h"

namespace tutti {
namespace {

/// Our row for each of ONNX's, whose gates are (update, reset, new) and (input, output, forget,
/// cell).
Tensor rows_in_onnx_order(Cell cell, int64_t units) {
  const Shape gates = cell == Cell::gru ? Shape{1, 0, 2} : Shape{0, 3, 1, 2};
  std::vector<int64_t> rows;
  for (const int64_t gate : gates) {
    for (int64_t unit = 0; unit < units; ++unit) rows.push_back((gate * units) + unit);
  }
  return Tensor::from({std::ssize(rows)}, rows);
}

std::string_view operator_for(Cell cell) {
  if (cell == Cell::lstm) return "LSTM";
  return cell == Cell::gru ? "GRU" : "RNN";
}

}  // namespace

OnnxBuilder::Names add_recurrent_operator(OnnxBuilder& model, Cell cell, int64_t units,
                                          const OnnxBuilder::Names& operands) {
  // The weights stay as they are named and stored. A runtime folds their reordering as it loads.
  const std::string order =
      gate_count(cell) > 1 ? model.constant(rows_in_onnx_order(cell, units)) : "";
  const auto reordered = [&](size_t i) {
    return order.empty() ? operands[i] : model.node("Gather", {operands[i], order});
  };
  const auto axis = [&](int64_t number) {
    return model.constant(Tensor::from<int64_t>({1}, {number}));
  };
  const auto with_direction = [&](const std::string& x) {
    return model.node("Unsqueeze", {x, axis(0)});
  };
  const std::string biases =
      model.node("Concat", {reordered(3), reordered(4)}, {{"axis", int64_t{0}}});
  OnnxBuilder::Names inputs{operands[0], with_direction(reordered(1)), with_direction(reordered(2)),
                            with_direction(biases), /*sequence_lens=*/""};
  for (size_t i = 5; i < operands.size(); ++i) inputs.push_back(with_direction(operands[i]));

  OnnxBuilder::Attributes attributes{{"hidden_size", units}};
  if (cell == Cell::gru) attributes["linear_before_reset"] = int64_t{1};
  if (cell == Cell::relu) attributes["activations"] = OnnxBuilder::Names{"Relu"};
  const std::string states = model.node(operator_for(cell), inputs, attributes);
  if (cell != Cell::lstm) return {model.node("Squeeze", {states, axis(1)})};
  model.next_result();  // The last state.
  const std::string last_cell = model.next_result();
  return {model.node("Squeeze", {states, axis(1)}), model.node("Squeeze", {last_cell, axis(0)})};
}

}  // namespace tutti
