// An export without a dynamic axis has its batch size baked into constants. The graph is traced at
// that size and at the next side by side, so that each constant is rewritten where it starts to
// matter. Since that takes guesses, the result is checked against the original's outputs.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <unordered_map>

#include "core/base/error.h"
#include "core/graph/context.h"
#include "io/onnx/import/edits.h"
#include "io/onnx/import/infer.h"
#include "io/onnx/import/operators.h"

namespace tutti::onnx_import {
namespace {

constexpr const char* kBatch = "batch";

/// The elements before an axis, in row-major order, and those up to its end.
std::pair<int64_t, int64_t> span_of(const Shape& shape, size_t axis) {
  const int64_t before = element_count({shape.begin(), shape.begin() + static_cast<int>(axis)});
  return {before, before * shape[axis]};
}

/// The axis of a reshape's result that takes over the batch from its operand's `axis`.
std::optional<size_t> heir_of(const Shape& from, size_t axis, const Shape& to,
                              const std::vector<double>& written, int64_t batch) {
  const auto [low, high] = span_of(from, axis);
  std::optional<size_t> heir;
  std::tuple<bool, bool, bool> best;
  for (size_t i = 0; i < to.size(); ++i) {
    const auto [start, end] = span_of(to, i);
    const bool overlaps = batch == 1 ? start <= high && end >= low : start < high && end > low;
    if (!overlaps || to[i] % batch != 0) continue;
    bool is_another_axis = false;
    for (size_t other = 0; other < from.size(); ++other) {
      is_another_axis =
          is_another_axis || (other != axis && span_of(from, other) == span_of(to, i));
    }
    const std::tuple merit(to[i] == batch, written[i] == -1, !is_another_axis);
    if (heir && merit <= best) continue;
    heir = i;
    best = merit;
  }
  return heir;
}

/// Whether an input's axis, other than the batch, has no fixed size.
bool is_open(const Port& input, size_t axis) {
  return axis > 0 && (!input.shape || !std::holds_alternative<int64_t>(input.shape->at(axis)));
}

TensorTypes twice_as_long(const OnnxGraph& graph, TensorTypes types) {
  for (size_t i = 0; i < types.size(); ++i) {
    for (size_t axis = 0; axis < types[i].shape.size(); ++axis) {
      if (is_open(graph.inputs[i], axis)) types[i].shape[axis] *= 2;
    }
  }
  return types;
}

class BatchAxisRewriter {
 public:
  BatchAxisRewriter(OnnxModel& model, int64_t batch, const TensorTypes& baked,
                    const TensorTypes& larger)
      : graph_(model.graph),
        batch_(batch),
        has_open_sizes_(twice_as_long(graph_, baked) != baked),
        interpreter_(model.opset, {}),
        before_(interpreter_.enter(graph_, inputs(baked))),
        after_(interpreter_.enter(graph_, inputs(larger))) {}

  void run() {
    const std::vector<OnnxNode> originals = graph_.nodes;
    for (size_t i = 0; i < originals.size(); ++i) {
      interpreter_.run(originals[i], before_);
      OnnxNode node = originals[i];
      if (node.type == "Reshape") rewrite_reshape(node);
      if (node.type == "Flatten") rewrite_flatten(node);
      if (node.type == "Expand") rewrite_expand(node);
      if (node.is({"Gather", "GatherND"})) rewrite_lookup(node);
      graph_.nodes[i] = run_rewritten(node);
    }
    for (Port& output : graph_.outputs) describe(output);
    sort_nodes(graph_);
    prune_nodes(graph_);
  }

 private:
  OnnxValues inputs(const TensorTypes& types) {
    OnnxValues values;
    for (const TensorType& type : types) values.emplace_back(trace_.input(type));
    return values;
  }

  const Tensor& before(const std::string& name) const { return before_[name].value.tensor; }
  const Tensor& after(const std::string& name) const { return after_[name].value.tensor; }
  std::vector<double> values(const Tensor& constant) {
    return interpreter_.folder().fold(constant).values();
  }

  std::string integers(const Shape& numbers) {
    std::string name = GraphEditor(graph_).integers(numbers);
    after_.bind(name, {graph_.initializers.back().tensor()});
    return name;
  }

  std::string add(const std::string& type, Names operands,
                  decltype(OnnxNode::attributes) attributes = {}) {
    std::string name = GraphEditor(graph_).add(type, std::move(operands), std::move(attributes));
    interpreter_.run(traced_.emplace_back(graph_.nodes.back()), after_);
    return name;
  }

  void rewrite_reshape(OnnxNode& node) {
    const Shape& from = before(node.inputs[0]).shape();
    const std::vector<double> written = values(before(node.inputs[1]));
    const auto grown = std::ranges::mismatch(from, after(node.inputs[0]).shape()).in1;
    if (grown == from.end() || written != values(after(node.inputs[1]))) return;
    Shape to = before(node.outputs[0]).shape();
    const std::optional<size_t> heir = heir_of(from, grown - from.begin(), to, written, batch_);
    if (!heir || written[*heir] <= 0) return;
    if (!has_open_sizes_) {
      to[*heir] = -1;
      node.inputs[1] = integers(to);
      return;
    }
    // The other sizes may follow a sequence's length, so they stay as the graph gives them.
    Shape only(to.size(), 0);
    Shape others(to.size(), batch_);
    only[*heir] = 1;
    others[*heir] = 0;
    const std::string factors =
        add("Add", {add("Mul", {batch_size(), integers(only)}), integers(others)});
    node.inputs[1] = add("Div", {add("Mul", {node.inputs[1], factors}), integers({batch_})});
  }

  /// With one sample, flattening from axis 0 on is flattening each sample.
  void rewrite_flatten(OnnxNode& node) const {
    const Tensor& x = before(node.inputs[0]);
    const int64_t axis = node.attribute("axis", int64_t{1});
    if (batch_ != 1 || x.rank() == 0 || (axis != 0 && axis != -x.rank()) || x.size(0) != 1 ||
        after(node.inputs[0]).size(0) == 1) {
      return;
    }
    node.attributes.erase("axis");
  }

  /// What has grown with the batch needs no broadcast to the old size.
  void rewrite_expand(OnnxNode& node) {
    const Tensor& x = before(node.inputs[0]);
    const std::vector<double> written = values(after(node.inputs[1]));
    if (x.rank() == 0 || x.rank() != std::ssize(written) || x.size(0) != batch_ ||
        written[0] != static_cast<double>(batch_) || after(node.inputs[0]).size(0) == batch_) {
      return;
    }
    Shape divisors(written.size(), 1);
    divisors[0] = batch_;
    node.inputs[1] = add("Div", {node.inputs[1], integers(divisors)});
  }

  /// `x[arange(batch), j]` picks from each sample's own rows, as transformers reads a padding mask.
  /// The `arange` is baked into the indices, so they get their offsets anew.
  void rewrite_lookup(OnnxNode& node) {
    const std::string data = node.inputs[0];
    const std::string indices = node.inputs[1];
    if (!before(data).defined() || !before(indices).defined()) return;
    const Tensor baked = before(indices);
    if (node.attribute("axis", int64_t{0}) != 0 || node.attribute("batch_dims", int64_t{0}) != 0 ||
        before(data).rank() == 0 || before(data).size(0) == after(data).size(0) ||
        baked.rank() < 2 || baked.size(0) != batch_ || after(indices).shape() != baked.shape() ||
        baked.dtype() != DType::int64) {
      return;
    }
    const std::string samples = batch_size();
    const std::string rows =
        add("Div", {add("Gather", {add("Shape", {data}), integers({0})}), samples});
    Shape column(baked.rank(), 1);
    column[0] = -1;
    std::string offsets = add("Mul", {add("Reshape", {range_to(samples), integers(column)}), rows});
    if (node.type == "GatherND") {
      Shape first_coordinate(baked.size(-1), 0);
      first_coordinate.at(0) = 1;
      offsets = add("Mul", {offsets, integers(first_coordinate)});
    }
    node.inputs[1] = add("Add", {add("Gather", {indices, integers({0})}), offsets});
  }

  std::string range_to(const std::string& size) {
    const auto number = [&](const std::string& list) { return add("Squeeze", {list}); };
    return add("Range", {number(integers({0})), number(size), number(integers({1}))});
  }

  std::string batch_size() {
    return add("Gather", {add("Shape", {graph_.inputs[0].name}), integers({0})});
  }

  /// Whether a constant has an entry for each sample along an axis, and has not grown with the
  /// batch.
  bool is_sized_for_batch(const std::string& name, int axis) {
    constexpr int64_t kLargest = 1 << 22;
    if (name.empty() || !before(name).defined()) return false;
    const Tensor x = before(name);
    return axis < x.rank() && x.size(axis) == batch_ && after(name).shape() == x.shape() &&
           x.count() <= kLargest && !interpreter_.folder().varies(x);
  }

  bool is_repeated(const Tensor& x, int axis) {
    return !is_integer(x.dtype()) &&
           values(x) == values(broadcast_to(slice(x, axis, 0, 1), x.shape()));
  }

  /// The step of a column of integers such as `arange(batch)`, which picks each sample's own row.
  std::optional<int64_t> step_of(const Tensor& x) {
    if (x.dtype() != DType::int64 || batch_ < 2 || x.count() != batch_) return std::nullopt;
    const std::vector<double> numbers = values(x);
    for (size_t i = 0; i < numbers.size(); ++i) {
      if (numbers[i] != static_cast<double>(i) * numbers[1]) return std::nullopt;
    }
    return static_cast<int64_t>(numbers[1]);
  }

  /// What stands for a baked constant at any batch size, or else the constant.
  std::string grown(const std::string& name, int axis) {
    if (!is_sized_for_batch(name, axis)) return name;
    const Tensor x = before(name);
    if (is_repeated(x, axis)) return repeated_for_batch(name, axis);
    const std::optional<int64_t> step = step_of(x);
    if (!step) return name;
    Shape shape = x.shape();
    shape[axis] = -1;
    return add("Reshape",
               {add("Mul", {range_to(batch_size()), integers({*step})}), integers(shape)});
  }

  std::string repeated_for_batch(const std::string& name, int axis) {
    const std::string size = batch_size();
    const std::string shape =
        add("Concat", {size, integers(Shape(before(name).rank() - axis - 1, 1))},
            {{"axis", int64_t{0}}});
    return add("Expand", {add("Gather", {name, integers({0})}, {{"axis", int64_t{axis}}}), shape});
  }

  /// If the node fails on the larger batch, tries each axis along which its operands may be baked.
  OnnxNode run_rewritten(const OnnxNode& node) {
    OnnxNode rewritten = node;
    for (int axis = 0;; ++axis) {
      try {
        interpreter_.run(traced_.emplace_back(rewritten), after_);
        return rewritten;
      } catch (const InputError&) {
        if (axis == kMaxRank) throw;
      }
      rewritten = node;
      const bool is_recurrent = node.type == "LSTM" || node.type == "GRU" || node.type == "RNN";
      for (size_t i = is_recurrent ? 5 : 0; i < node.inputs.size(); ++i)
        rewritten.inputs[i] = grown(node.inputs[i], axis);
    }
  }

  void describe(Port& output) const {
    if (!output.shape || !after(output.name).defined()) return;
    const Shape& small = before(output.name).shape();
    const Shape& large = after(output.name).shape();
    for (size_t axis = 0; axis < std::min({output.shape->size(), small.size(), large.size()});
         ++axis) {
      if (small[axis] != large[axis]) (*output.shape)[axis] = small[axis] == batch_ ? kBatch : "";
    }
  }

  OnnxGraph& graph_;
  int64_t batch_;
  bool has_open_sizes_;
  Trace trace_;
  Interpreter interpreter_;
  Scope before_;
  Scope after_;
  std::deque<OnnxNode> traced_;  ///< Scopes point to the nodes that made their values.
};

bool are_close(const Tensor& a, const Tensor& b, double relative) {
  const std::vector<double> expected = b.values();
  double largest = 0;
  for (const double value : expected) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  const double tolerance = relative * largest;
  return a.shape() == b.shape() &&
         std::ranges::equal(a.values(), expected, [&](double x, double y) {
           return x == y || std::abs(x - y) <= tolerance || (std::isnan(x) && std::isnan(y));
         });
}

Graph traced(const OnnxModel& model, const TensorTypes& types) {
  return trace([&](const Tensors& x) { return trace_model(model, x, {}); }, types);
}

/// A file of a few bytes can declare any size, so a trial run's memory is bounded beforehand.
void require_room(const OnnxModel& model, const TensorTypes& types) {
  double room = 0x1p31;
  for (const Stored& stored : model.graph.initializers) {
    if (const auto* data = std::get_if<LazyTensor>(&stored.content))
      room += 2 * static_cast<double>(data->type().bytes());
  }
  const auto bytes_of = [](const TensorTypes& all) {
    double sum = 0;
    for (const TensorType& type : all) sum += static_cast<double>(type.bytes());
    return sum;
  };
  const Graph graph = traced(model, types);
  std::unordered_map<const Node*, int> readers;
  for (const Node& node : graph.nodes) {
    for (const auto& input : node.inputs) ++readers[&graph.producer(input)];
  }
  for (const auto& output : graph.outputs) ++readers[&graph.producer(output)];
  double held = bytes_of(types);
  for (const Node& node : graph.nodes) {
    held += bytes_of({node.types.begin(), node.types.end()});
    if (held > room) throw InputError("checking that would take over 2 GiB of memory");
    for (const auto& input : node.inputs) {
      const Node& read = graph.producer(input);
      if (--readers[&read] == 0) held -= bytes_of({read.types.begin(), read.types.end()});
    }
  }
}

/// One more sample in front of a batch must leave the outputs of the others as they were, whichever
/// sample it is. An output for the whole batch, such as a loss, must stay as it is when each sample
/// comes twice.
void require_same_outputs(const OnnxModel& baked, const OnnxModel& freed,
                          const TensorTypes& types) {
  require_room(freed, types);
  const RandomKey key(0);
  Tensors larger;
  Tensors smaller;
  Tensors with_other_front;
  for (size_t i = 0; i < types.size(); ++i) {
    // Integers are 0 or 1, which suits tokens and masks alike.
    const Tensor noise = uniform({DType::float32, types[i].shape});
    larger.push_back(cast(is_floating(types[i].dtype) ? noise : noise > 0.25, types[i].dtype));
    const bool is_batched = !baked.graph.inputs[i].admits(types[i].shape);
    smaller.push_back(is_batched ? slice(larger[i], 0, 1, INT64_MAX).clone() : larger[i]);
    const Tensor inverse = cast(1 - cast(larger[i], DType::float32), types[i].dtype);
    with_other_front.push_back(is_batched ? concat({slice(inverse, 0, 0, 1), smaller[i]}, 0)
                                          : larger[i]);
  }
  const auto run_doubled = [&] {
    Tensors doubled = smaller;
    for (size_t i = 0; i < types.size(); ++i) {
      if (smaller[i].shape() != types[i].shape) doubled[i] = concat({smaller[i], smaller[i]}, 0);
    }
    require_room(freed, types_of(doubled));
    return infer(freed, doubled, cpu_backend(), Draws::allowed);
  };
  const Tensors expected = infer(baked, smaller, cpu_backend(), Draws::allowed);
  const Tensors actual = infer(freed, larger, cpu_backend(), Draws::allowed);
  const Tensors other = infer(freed, with_other_front, cpu_backend(), Draws::allowed);
  Tensors twice;
  for (size_t i = 0; i < actual.size(); ++i) {
    const Shape& shape = actual[i].shape();
    const auto axis =
        static_cast<int>(std::ranges::mismatch(shape, expected[i].shape()).in1 - shape.begin());
    Tensor same = actual[i];
    bool leaks = false;
    double tolerance = 1e-3;
    if (shape == expected[i].shape()) {
      if (shape.size() > 1 && shape[0] == types[0].shape[0] - 1 && same.count() > 1) {
        throw InputError(
            fmt::format("the output '{}' does not grow with it", baked.graph.outputs[i].name));
      }
      if (twice.empty()) twice = run_doubled();
      same = twice[i];
      tolerance = 2e-5;  // A term that is a sum may be small beside the rest of a loss.
    } else if (actual[i].rank() == expected[i].rank()) {
      const auto rest = [&](const Tensor& all) {
        return slice(all, axis, shape[axis] - expected[i].size(axis), INT64_MAX);
      };
      same = rest(same);
      // These two ran on the same kernels, so even a faint leak stands out from rounding.
      leaks = !are_close(rest(other[i]), same, 1e-7);
    }
    if (leaks || !are_close(same, expected[i], is_half(same.dtype()) ? 2e-2 : tolerance)) {
      throw InputError(fmt::format("the output '{}' changes with it", baked.graph.outputs[i].name));
    }
  }
}

bool takes(const OnnxModel& model, const TensorTypes& types) {
  try {
    traced(model, types);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

std::optional<int64_t> baked_batch(const Port& port) {
  if (!port.shape || port.shape->empty()) return std::nullopt;
  const auto* size = std::get_if<int64_t>(&port.shape->front());
  return size != nullptr && *size > 0 && *size < INT32_MAX ? std::optional(*size) : std::nullopt;
}

}  // namespace

void free_batch_axis(OnnxModel& model, const TensorTypes& samples) {
  const std::optional<int64_t> batch = baked_batch(model.graph.inputs.at(0));
  if (!batch) return;
  const OnnxModel original = model;
  const TensorTypes baked = probe_types(model.graph, samples, *batch);
  traced(model, baked);
  for (Port& input : model.graph.inputs) {
    if (baked_batch(input) == batch) input.shape->front() = kBatch;
  }
  try {
    const TensorTypes larger = probe_types(model.graph, samples, *batch + 1);
    BatchAxisRewriter(model, *batch, baked, larger).run();
    require_same_outputs(original, model, larger);
    const TensorTypes longer = twice_as_long(model.graph, larger);
    if (longer != larger && takes(original, twice_as_long(model.graph, baked)))
      require_same_outputs(original, model, longer);
  } catch (const Error& error) {
    throw InputError(
        fmt::format("it was exported for batches of {}, and cannot be made to take others ({}); "
                    "export it with a "
                    "dynamic first axis, as docs/onnx.md shows",
                    *batch, error.what()));
  }
}

}  // namespace tutti::onnx_import
