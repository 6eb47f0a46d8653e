// Branches are chosen and loops unrolled while tracing, and a sequence is a list of tensors.

#include <algorithm>

#include "io/onnx/import/operators.h"

namespace tutti::onnx_import {
namespace {

bool holds(const NodeView& node, const OnnxValue& condition) {
  node.require(condition.tensor.defined() && condition.tensor.count() == 1,
               "a condition must be one bool");
  return node.known(condition.tensor, "the condition").item().real() != 0;
}

OnnxValues branch(NodeView& node) {
  node.accept("then_branch");
  node.accept("else_branch");
  return node.run(holds(node, node.value(0)) ? "then_branch" : "else_branch", {});
}

OnnxValues inputs_between(NodeView& node, size_t first, size_t end) {
  OnnxValues values;
  for (size_t i = first; i < end; ++i) values.push_back(node.value(i));
  return values;
}

/// Moves the results after the first `skipped` to the ends of the lists.
void collect(const NodeView& node, OnnxValues& results, size_t skipped,
             std::vector<Tensors>& lists) {
  node.require(results.size() >= skipped + lists.size(), "the body has too few outputs");
  for (size_t i = 0; i < lists.size(); ++i) {
    node.require(results[skipped + i].tensor.defined(), "the body must give a tensor to collect");
    lists[i].push_back(results[skipped + i].tensor);
  }
  results.resize(skipped);
}

size_t outputs_beyond(const NodeView& node, size_t carried) {
  return node.output_count() - std::min(node.output_count(), carried);
}

OnnxValues loop(NodeView& node) {
  node.accept("body");
  const int64_t trips = node.has(0) ? node.known(0).item().integer() : INT64_MAX;
  const bool is_conditional = node.has(1);
  // The condition, and then the values that the loop carries.
  OnnxValues state = inputs_between(node, 1, std::max<size_t>(node.input_count(), 2));
  if (!is_conditional) state[0] = Tensor::scalar(1, DType::boolean);
  const size_t carried = state.size();
  std::vector<Tensors> scans(outputs_beyond(node, carried - 1));
  for (int64_t trip = 0; trip < trips && (!is_conditional || holds(node, state[0])); ++trip) {
    state.insert(state.begin(), Tensor::scalar(trip, DType::int64));
    state = node.run("body", state);
    collect(node, state, carried, scans);
    // Folding a counter at each trip spares folding all the earlier trips again.
    for (OnnxValue& value : state) {
      if (value.tensor.defined() && value.tensor.count() == 1 && node.is_constant(value.tensor)) {
        value.tensor = node.known(value.tensor, {});
      }
    }
  }
  state.erase(state.begin());
  for (const Tensors& scan : scans) {
    node.require(!scan.empty(), "a loop that never runs cannot collect outputs");
    state.emplace_back(stack(scan));
  }
  return state;
}

OnnxValues scan(NodeView& node) {
  node.require(node.opset() >= 9, "its form in opset 8 is not supported");
  const auto scanned = static_cast<size_t>(node.integer("num_scan_inputs"));
  node.require(scanned >= 1 && scanned <= node.input_count(), "num_scan_inputs is out of range");
  const size_t carried = node.input_count() - scanned;
  std::vector<Tensors> scans(outputs_beyond(node, carried));
  const auto list = [&](std::string_view name, size_t count) {
    Shape numbers = node.integers(name, Shape(count, 0));
    node.require(numbers.size() == count, "each scanned tensor needs an axis and a direction");
    return numbers;
  };
  const Shape input_axes = list("scan_input_axes", scanned);
  const Shape input_directions = list("scan_input_directions", scanned);
  Tensors inputs;
  for (size_t i = 0; i < scanned; ++i) {
    const Tensor x = move_axis(node[carried + i], static_cast<int>(input_axes[i]), 0);
    inputs.push_back(input_directions[i] != 0 ? flip(x, 0) : x);
    node.require(x.size(0) == inputs[0].size(0) && x.size(0) > 0,
                 "the scanned inputs need one length above 0");
  }
  OnnxValues state = inputs_between(node, 0, carried);
  for (int64_t step = 0; step < inputs[0].size(0); ++step) {
    node.interpreter().spend(std::ssize(inputs));
    for (const Tensor& x : inputs) state.emplace_back(select(x, 0, step));
    state = node.run("body", state);
    collect(node, state, carried, scans);
  }
  const Shape output_axes = list("scan_output_axes", scans.size());
  const Shape output_directions = list("scan_output_directions", scans.size());
  for (size_t i = 0; i < scans.size(); ++i) {
    if (output_directions[i] != 0) std::ranges::reverse(scans[i]);
    state.emplace_back(stack(scans[i], static_cast<int>(output_axes[i])));
  }
  return state;
}

/// A place in a sequence, which may be its end only if `may_be_end`.
int64_t place_in(NodeView& node, size_t input, const Tensors& items, bool may_be_end = false) {
  const int64_t last = std::ssize(items) - (may_be_end ? 0 : 1);
  int64_t place = node.has(input) ? node.integer(input) : last;
  if (place < 0) place += std::ssize(items);
  node.require(place >= 0 && place <= last, "the position is outside the sequence");
  return place;
}

OnnxValue empty_sequence(NodeView& node) {
  node.dtype("dtype", DType::float32);
  return OnnxValue::of_sequence({});
}

Tensor sequence_at(NodeView& node) {
  const Tensors items = node.sequence(0);
  return items[place_in(node, 1, items)];
}

OnnxValue sequence_insert(NodeView& node) {
  Tensors items = node.sequence(0);
  items.insert(items.begin() + place_in(node, 2, items, true), node[1]);
  return OnnxValue::of_sequence(std::move(items));
}

OnnxValue sequence_erase(NodeView& node) {
  Tensors items = node.sequence(0);
  items.erase(items.begin() + place_in(node, 1, items));
  return OnnxValue::of_sequence(std::move(items));
}

OnnxValue split_to_sequence(NodeView& node) {
  const Tensor x = node[0];
  const int axis = node.axis("axis", 0, x);
  Shape sizes = node.has(1) ? node.integers(1) : Shape{1};
  if (!node.has(1) || node[1].rank() == 0) {
    const int64_t size = sizes[0];
    node.require(size > 0, "the size must be positive");
    sizes.assign(node.modest(x.size(axis) / size), size);
    if (x.size(axis) % size != 0) sizes.push_back(x.size(axis) % size);
  }
  Tensors parts = split(node, x, axis, sizes);
  if (!node.flag("keepdims", true) && !node.has(1)) {
    for (Tensor& part : parts) part = squeeze(part, axis);
  }
  return OnnxValue::of_sequence(std::move(parts));
}

Tensor concat_sequence(NodeView& node) {
  const auto axis = static_cast<int>(node.integer("axis"));
  return node.flag("new_axis") ? stack(node.sequence(0), axis) : concat(node.sequence(0), axis);
}

OnnxValues map_sequence(NodeView& node) {
  node.accept("body");
  const size_t length = node.sequence(0).size();
  const OnnxValues inputs = inputs_between(node, 0, node.input_count());
  std::vector<Tensors> lists(node.output_count());
  for (size_t i = 0; i < length; ++i) {
    OnnxValues items = inputs;
    for (OnnxValue& item : items) {
      if (!item.sequence) continue;
      node.require(item.sequence->size() == length, "the sequences differ in length");
      item = OnnxValue((*item.sequence)[i]);
    }
    OnnxValues results = node.run("body", items);
    collect(node, results, 0, lists);
  }
  OnnxValues sequences;
  for (Tensors& list : lists) sequences.push_back(OnnxValue::of_sequence(std::move(list)));
  return sequences;
}

OnnxValue make_optional(NodeView& node) {
  node.accept("type");
  return node.value(0);
}

OnnxValue optional_element(NodeView& node) {
  node.require(!node.value(0).is_absent(), "the optional is empty");
  return node.value(0);
}

}  // namespace

Operators control_flow() {
  constexpr std::string_view kFolds = "in training, the condition must not depend on data";
  return {
      {.name = "If", .lower = branch, .limits = kFolds},
      {.name = "Loop", .lower = loop, .limits = kFolds},
      {.name = "Scan", .lower = scan, .limits = "from opset 9"},
      {"SequenceEmpty", empty_sequence, kNoGradient},
      {"SequenceConstruct", [](NodeView& node) { return OnnxValue::of_sequence(node.tensors()); }},
      {"SequenceLength",
       [](NodeView& node) { return Tensor::scalar(node.sequence(0).size(), DType::int64); },
       kNoGradient},
      {"SequenceAt", sequence_at},
      {"SequenceInsert", sequence_insert},
      {"SequenceErase", sequence_erase},
      {"SequenceMap", map_sequence},
      {"SplitToSequence", split_to_sequence},
      {"ConcatFromSequence", concat_sequence},
      {"Optional", make_optional},
      {"OptionalGetElement", optional_element},
      {"OptionalHasElement",
       [](NodeView& node) { return Tensor::scalar(!node.value(0).is_absent(), DType::boolean); },
       kNoGradient},
  };
}

}  // namespace tutti::onnx_import
