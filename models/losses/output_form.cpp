// Graphs write a probability in too many ways to match: a softmax in steps, a clipped sigmoid, the
// mean of an ensemble. So the steps after the last weights are run on numbers of every size
// instead. What stays within [0, 1] whatever those weights give is a probability. Inputs that enter
// those steps, such as a mask or a length, have the values of real samples.

#include "models/losses/output_form.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <map>
#include <optional>
#include <utility>

#include "autograd/layer_axes.h"
#include "core/base/cubic.h"
#include "core/base/error.h"
#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/composites/attention.h"
#include "core/ops/composites/softmax.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"
#include "models/losses/last_layers.h"

namespace tutti {
namespace {

using Kind = OutputForm::Kind;

/// What stands in for a node of the tail.
enum class Source : uint8_t {
  computed,  ///< The node itself.
  noise,     ///< Numbers of any size: a weight, an input, or the result of a layer.
  mask,      ///< 0 or 1: an input that no layer reads.
  fraction,  ///< From 0 to 1: a single weight that is read twice, as a is in a p + (1 - a) q.
};
/// The nodes from an output back to the last layers, in rising order.
using Tail = std::map<int, Source>;

/// The batch size that the model is traced with.
constexpr int64_t kProbedSamples = 2;

/// The layers at which a tail ends. It takes in the last few whose weights are confined, and with
/// `looks_up` the embeddings that follow all others.
std::vector<bool> ends_of_tail(const Graph& graph, bool looks_up) {
  constexpr int kMostConfined = 2;
  const std::vector<LayerKind> kinds = find_layers(graph);
  std::vector<int> layers_after(graph.nodes.size());
  std::vector<bool> is_end(graph.nodes.size());
  for (int n = graph.size() - 1; n >= 0; --n) {
    is_end[n] = kinds[n] == LayerKind::confined ? layers_after[n] >= kMostConfined
                : kinds[n] == LayerKind::lookup ? !looks_up || layers_after[n] > 0
                                                : kinds[n] == LayerKind::free;
    const int after = layers_after[n] + (kinds[n] != LayerKind::none ? 1 : 0);
    for (const Value x : graph.nodes[n].inputs)
      layers_after[x.node] = std::max(layers_after[x.node], after);
  }
  return is_end;
}

Tail tail_of(const Graph& graph, Value output, bool looks_up = false) {
  const std::vector<bool> is_layer = ends_of_tail(graph, looks_up);
  std::vector<bool> feeds_layer(graph.nodes.size());
  std::vector<int> reads(graph.nodes.size());
  for (int n = graph.size() - 1; n >= 0; --n) {
    for (const Value input : graph.nodes[n].inputs) {
      if (is_layer[n] || feeds_layer[n]) feeds_layer[input.node] = true;
      if (!is_view(graph.nodes[n].op)) ++reads[graph.viewed(input).node];
    }
  }
  const auto is_input = [](const Node& node) { return is<op::Input>(node.op); };
  const bool is_sole_input = std::ranges::count_if(graph.nodes, is_input) == 1;
  const auto source_of = [&](int n) {
    const Node& node = graph.nodes[n];
    if (is_input(node)) return feeds_layer[n] || is_sole_input ? Source::noise : Source::mask;
    if (is<op::State>(node.op))
      return node.types[0].count() == 1 && reads[n] == 2 ? Source::fraction : Source::noise;
    return is_layer[n] || is<op::CallOut>(node.op) ? Source::noise : Source::computed;
  };
  Tail tail;
  for (std::vector<int> open{output.node}; !open.empty();) {
    const int n = open.back();
    open.pop_back();
    if (!tail.emplace(n, source_of(n)).second || tail[n] != Source::computed) continue;
    for (const Value input : graph.nodes[n].inputs) open.push_back(input.node);
  }
  // Without a layer before them, inputs are the data itself.
  if (std::ranges::none_of(tail,
                           [&](const auto& entry) -> bool { return is_layer[entry.first]; })) {
    for (auto& [n, source] : tail) source = source == Source::mask ? Source::noise : source;
  }
  return tail;
}

/// Traces the tail on random numbers of the given size, and on the `inputs` if there are any.
Tensor trace_tail(const Graph& graph, const Tail& tail, Value output, const Tensor& scale,
                  const Tensors& inputs) {
  std::map<int, Tensors> results;
  for (const auto& [n, source] : tail) {
    const Node& node = graph.nodes[n];
    Tensors& own = results[n];
    if (source == Source::computed) {
      Tensors operands;
      for (const Value input : node.inputs) operands.push_back(results[input.node][input.result]);
      const auto* state = op_cast<op::State>(node.op);
      own = state != nullptr ? Tensors{state->variable} : perform(node.op, operands);
      continue;
    }
    if (const auto* input = op_cast<op::Input>(node.op); input != nullptr && !inputs.empty()) {
      own = {inputs.at(input->index)};
      continue;
    }
    // Integers are 0 or 1, which suits tokens and masks alike.
    for (const TensorType& type : node.types) {
      const Tensor noise = uniform({DType::float32, type.shape}, -1, 1);
      const Tensor value = source == Source::mask || !is_floating(type.dtype) ? noise > 0
                           : source == Source::fraction                       ? abs(noise)
                                                                              : noise * scale;
      own.push_back(cast(value, type.dtype));
    }
  }
  return cast(results[output.node][output.result], DType::float32);
}

/// A negated distance is never above 0 either, and yet it is a logit.
bool takes_logarithm(const Graph& graph, const Tail& tail) {
  return std::ranges::any_of(tail, [&](const auto& entry) {
    const Op& op = graph.nodes[entry.first].op;
    return is_map(op, ScalarOp::log) || is_map(op, ScalarOp::softplus) ||
           (is<op::Softmax>(op) && op_cast<op::Softmax>(op)->logarithm);
  });
}

/// Whether it has a softmax, or a sum (of so many `terms` in all) and a division by something other
/// than a number. Under a mask that may hide every class, the results alone do not show that.
bool may_normalize(const Graph& graph, const Tail& tail, std::optional<int64_t> terms = {}) {
  bool sums = false;
  bool divides = false;
  for (const auto& [n, source] : tail) {
    const Node& node = graph.nodes[n];
    if (is<op::Softmax, op::Attention>(node.op)) return true;
    sums = sums ||
           (is<op::Reduce>(node.op) && (!terms || graph.type(node.inputs[0]).count() == terms));
    divides =
        divides || (is_map(node.op, ScalarOp::divide) && !graph.uniform_constant(node.inputs[1]));
  }
  return sums && divides;
}

/// Runs the tail on noise of several sizes. Gives each run's row of the numbers that `measure`
/// traces of the output.
std::vector<std::vector<double>> probe_tail(const Graph& graph, const Tail& tail, Value output,
                                            const Tensors& examples,
                                            const std::function<Tensor(const Tensor&)>& measure) {
  Compiled probe(
      [&](const Tensors& x) {
        const RandomKey key(Tensor::scalar(0, DType::int64), x[0], Tensor::scalar(0, DType::int64),
                            1);
        return Tensors{measure(trace_tail(graph, tail, output, x[1], {x.begin() + 2, x.end()}))};
      },
      cpu_backend(), {.streams_weights = true});
  constexpr std::array kScales{1e-3, 3.0, 30.0, 3e4};
  constexpr int64_t kMostElements = int64_t{1} << 22;
  const int64_t count = graph.type(output).count();
  const int64_t samples = examples.empty() ? 0 : examples[0].size(0);
  const int64_t batches = std::min((samples + 1) / kProbedSamples, kMostElements / count);
  const int64_t runs =
      std::ssize(kScales) * std::clamp<int64_t>(std::max(1024 / count, batches), 1, 64);
  std::vector<std::vector<double>> rows;
  for (int64_t run = 0; run < runs; ++run) {
    Tensors arguments{Tensor::scalar(run, DType::int64),
                      Tensor::scalar(kScales[run % kScales.size()], DType::float32)};
    const int64_t first = run / std::ssize(kScales) * kProbedSamples;
    for (const Tensor& input : examples) {
      const Shape chosen{first % samples, (first + 1) % samples};
      arguments.push_back(take(input, 0, Tensor::from({kProbedSamples}, chosen)));
    }
    rows.push_back(probe(arguments)[0].values());
  }
  return rows;
}

enum Tally : uint8_t { nonzero, below_zero, above_zero, above_one, first_axis };

/// How many elements are of each kind, then for each axis the fraction of its sums that are not 1.
Tensor tally(const Tensor& y) {
  constexpr double kSlack = 2e-3;  // For an added epsilon, and for rounding in 16 bits.
  const Tensor counts = logical_and(is_finite(y), abs(y) > 0);  // A mask may leave few.
  const auto count = [&](const Tensor& holds) {
    return sum(cast(logical_and(counts, holds), DType::float32));
  };
  Tensors numbers{count(counts), count(y < -kSlack), count(y > kSlack), count(y > 1 + kSlack)};
  const Tensor p = where(max(y) > kSlack, y, exp(y));
  for (int axis = 0; axis < y.rank(); ++axis)
    numbers.push_back(mean(cast(abs(sum(p, {axis}) - 1) > 10 * kSlack, DType::float32)));
  return stack(numbers);
}

/// The form of the output divided by `total`.
OutputForm form_of_tail(const Graph& graph, const Tail& tail, Value output, const Tensors& examples,
                        double total = 1) {
  const TensorType& type = graph.type(output);
  const auto computes = [&](const auto& entry) {
    return entry.second == Source::computed && !is_view(graph.nodes[entry.first].op);
  };
  if (!is_floating(type.dtype) || type.count() == 0 || std::ranges::none_of(tail, computes))
    return {};

  const auto runs = probe_tail(graph, tail, output, examples,
                               [total](const Tensor& y) { return tally(y / total); });
  std::vector<double> totals(Tally::first_axis + type.rank());
  for (const std::vector<double>& run : runs)
    std::ranges::transform(totals, run, totals.begin(), std::plus());

  // An exponential at the edge of float32's range spoils a few elements of a softmax in steps.
  const auto is_rare = [&](Tally kind) { return totals[kind] <= 0.005 * totals[Tally::nonzero]; };
  OutputForm form{.total = total};
  if (is_rare(Tally::above_zero) && !is_rare(Tally::below_zero) && takes_logarithm(graph, tail))
    form.kind = Kind::log_probabilities;
  if (is_rare(Tally::below_zero) && is_rare(Tally::above_one) && totals[Tally::above_zero] > 0)
    form.kind = Kind::probabilities;
  for (int axis = 1; axis < type.rank() && form.kind != Kind::scores; ++axis) {
    if (type.shape[axis] > 1 &&
        totals[Tally::first_axis + axis] < 0.1 * static_cast<double>(runs.size()))
      form.class_axis = axis;
  }
  form.are_independent = form.kind == Kind::probabilities && !form.class_axis &&
                         !may_normalize(graph, tail, type.count());
  return form;
}

/// Whether the greatest output for real samples comes from the graph's own numbers, and so holds
/// for any other sample. It does if the inputs only switch elements on and off.
bool is_bound_of_graph(const Graph& graph, Tail tail, Value output, double bound) {
  std::vector<bool> has_input(graph.nodes.size());
  for (auto& [n, source] : tail) {
    const Node& node = graph.nodes[n];
    if (is<op::Input>(node.op)) source = Source::mask;
    has_input[n] =
        is<op::Input>(node.op) ||
        (source == Source::computed &&
         std::ranges::any_of(node.inputs, [&](Value x) -> bool { return has_input[x.node]; }));
    if (has_input[n] && is<op::Reduce, op::MatMul, op::Attention>(node.op)) return false;
  }
  const auto runs = probe_tail(graph, tail, output, {}, [](const Tensor& y) { return max(y); });
  return std::abs(std::ranges::max(runs)[0] - bound) < 1e-3 * bound;
}

/// A multiple of probabilities: percentages, or an ensemble's sum. Classes show the factor as their
/// sum, and a sigmoid as its bound.
std::optional<OutputForm> form_of_multiple(const Graph& graph, const Tail& tail, Value output,
                                           const Tensors& examples) {
  constexpr double kMostTotal = 1000;
  const auto runs = probe_tail(graph, tail, output, examples, [](const Tensor& y) {
    Tensors numbers{max(y)};
    for (int axis = 1; axis < y.rank(); ++axis) numbers.push_back(mean(sum(y, {axis})));
    return stack(numbers);
  });
  std::vector<double> candidates(runs[0].begin() + 1, runs[0].end());
  candidates.push_back(std::ranges::max(runs, {}, [](const auto& run) { return run[0]; })[0]);
  for (const double& total : candidates) {
    if (!(total > 1 && total < kMostTotal)) continue;
    const OutputForm form = form_of_tail(graph, tail, output, examples, total);
    const bool is_bound = &total == &candidates.back() &&
                          (examples.empty() || is_bound_of_graph(graph, tail, output, total));
    if (form.kind == Kind::probabilities && (is_bound || form.class_axis)) return form;
  }
  return std::nullopt;
}

/// Whether no weight or layer reaches the output but through a sigmoid or a softmax.
bool is_of_inputs_and_probabilities(const Graph& graph, const Tail& tail, Value output) {
  std::vector<bool> is_learnt(graph.nodes.size());
  for (const auto& [n, source] : tail) {
    const Node& node = graph.nodes[n];
    if (source != Source::computed) {
      is_learnt[n] = !is<op::Input>(node.op);
    } else if (is<op::Attention>(node.op)) {
      is_learnt[n] = is_learnt[node.inputs[2].node];
    } else if (!is<op::Softmax>(node.op) && !is_map(node.op, ScalarOp::sigmoid)) {
      for (const Value x : node.inputs) is_learnt[n] = is_learnt[n] || is_learnt[x.node];
    }
  }
  return !is_learnt[output.node];
}

/// A weight that is added last, and is good for nothing else, makes logits of anything.
bool ends_in_bias(const Graph& graph, Value output) {
  const Node& last = graph.producer(graph.viewed(output));
  const auto is_bias = [&](Value operand) {
    const Value weight = graph.viewed(operand);
    const auto computes_with_it = [&](const Node& node) {
      return !is_view(node.op) &&
             std::ranges::any_of(node.inputs, [&](Value x) { return graph.viewed(x) == weight; });
    };
    return is<op::State>(graph.producer(weight).op) &&
           std::ranges::count_if(graph.nodes, computes_with_it) == 1;
  };
  return is_map(last.op, ScalarOp::add) && std::ranges::any_of(last.inputs, is_bias);
}

/// Inputs of either sign make logits of probabilities, as when a gate weighs other models' logits.
bool is_never_negative(const Graph& graph, const Tail& tail, Value output,
                       const Tensors& examples) {
  const auto runs = probe_tail(graph, tail, output, examples, tally);
  return std::ranges::all_of(runs, [](const auto& run) { return run[Tally::below_zero] == 0; });
}

OutputForm form_of(const Graph& graph, Tail tail, Value output, const Tensors& examples) {
  const OutputForm for_any_weights = form_of_tail(graph, tail, output, examples);
  const auto squashes = [&](const auto& entry) {
    const Op& op = graph.nodes[entry.first].op;
    return is<op::Softmax, op::Attention>(op) || is_map(op, ScalarOp::sigmoid) ||
           is_map(op, ScalarOp::exp);
  };
  if (for_any_weights.kind != Kind::scores || std::ranges::none_of(tail, squashes))
    return for_any_weights;
  if (const std::optional<OutputForm> multiple = form_of_multiple(graph, tail, output, examples))
    return *multiple;
  const OutputForm unsettled{.are_independent = !may_normalize(graph, tail), .is_unsettled = true};
  if (!examples.empty() && is_of_inputs_and_probabilities(graph, tail, output) &&
      is_never_negative(graph, tail, output, examples))
    return unsettled;
  // A prior must be positive, and an ordinal model's cutpoints in order. With the weights as they
  // are, staying in range may be chance, but adding up to 1 is not.
  tail = tail_of(graph, output, /*looks_up=*/true);
  for (auto& [n, source] : tail)
    source = is<op::State>(graph.nodes[n].op) ? Source::computed : source;
  OutputForm form = form_of_tail(graph, tail, output, examples);
  const bool is_in_range_for_now = form.kind == Kind::probabilities && !ends_in_bias(graph, output);
  if (!form.class_axis) form = is_in_range_for_now ? unsettled : for_any_weights;
  form.may_change = true;
  return form;
}

/// Empty if the model refuses such inputs.
Graph graph_to_probe(Module& model, TensorTypes types) {
  for (TensorType& type : types) type.shape.insert(type.shape.begin(), kProbedSamples);
  try {
    const RandomKey key(0);
    return trace([&](const Tensors& x) { return model.call(x); }, types);
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

std::vector<OutputForm> find_output_forms(Module& model, const TensorTypes& sample,
                                          const Tensors& examples) {
  const Untraced now;
  const TrainingMode inference(false);
  const WithoutOvershoot smooth;  // An interpolation of probabilities is meant as probabilities.
  const Graph graph = graph_to_probe(model, sample);
  std::vector<OutputForm> forms;
  for (const Value output : graph.outputs) {
    const Tail tail = tail_of(graph, output);
    const bool depends_on_data =
        graph.type(output).rank() > 0 && std::ranges::any_of(tail, [&](const auto& entry) {
          return is<op::Input>(graph.nodes[entry.first].op);
        });
    try {
      forms.push_back(form_of(graph, tail, output, depends_on_data ? examples : Tensors()));
    } catch (const OutOfMemoryError&) {
      throw;
    } catch (const Error&) {
      forms.emplace_back();  // Its tail takes a random number for an index.
    }
    forms.back().may_change |= depends_on_data;
    forms.back().features = features_of(graph, output);
    forms.back().feature_axis = feature_axis_of(graph, output).value_or(FeatureAxis()).axis;
  }
  return forms;
}

std::optional<OutputRange> find_output_range(Module& model, const TensorTypes& sample,
                                             size_t index) {
  const Untraced now;
  const TrainingMode inference(false);
  const Graph graph = graph_to_probe(model, sample);
  if (index >= graph.outputs.size()) return std::nullopt;
  const Value output = graph.outputs[index];
  const auto extremes = [](const Tensor& y) {
    const Tensor numbers = where(equal(y, y), y, 0);
    return stack({min(numbers), max(numbers)});
  };
  try {
    const auto runs = probe_tail(graph, tail_of(graph, output), output, {}, extremes);
    return OutputRange{std::ranges::min(runs)[0],
                       std::ranges::max(runs, {}, [](const auto& run) { return run[1]; })[1]};
  } catch (const OutOfMemoryError&) {
    throw;
  } catch (const Error&) {
    return std::nullopt;  // Its tail takes a random number for an index.
  }
}

Setting record_of(const std::vector<OutputForm>& forms, const std::vector<std::string>& names) {
  if (std::ranges::none_of(forms, &OutputForm::may_change)) return {};
  std::vector<Setting> entries;
  for (size_t i = 0; i < forms.size(); ++i) {
    const OutputForm& form = forms[i];
    entries.push_back(
        Setting::map({{"name", i < names.size() ? Setting(names[i]) : Setting()},
                      {"kind", form.kind == Kind::scores          ? "scores"
                               : form.kind == Kind::probabilities ? "probabilities"
                                                                  : "log_probabilities"},
                      {"class_axis", form.class_axis ? Setting(*form.class_axis) : Setting()},
                      {"total", form.total}}));
  }
  return Setting::list(std::move(entries));
}

std::vector<OutputForm> as_recorded(std::vector<OutputForm> forms,
                                    const std::vector<std::string>& names, const Setting& record) {
  const std::vector<Setting>& entries = record.items();
  for (size_t i = 0; i < forms.size(); ++i) {
    const auto is_own = [&](const Setting& entry) {
      return entries.size() == forms.size() ? &entry == &entries[i]
                                            : i < names.size() && entry["name"].is(names[i]);
    };
    const auto entry = std::ranges::find_if(entries, is_own);
    if (entry == entries.end()) continue;
    const Setting& kind = (*entry)["kind"];
    const Setting& axis = (*entry)["class_axis"];
    forms[i] = {.kind = kind.is("scores")          ? Kind::scores
                        : kind.is("probabilities") ? Kind::probabilities
                                                   : Kind::log_probabilities,
                .total = (*entry)["total"].real(),
                .features = forms[i].features,
                .feature_axis = forms[i].feature_axis};
    if (!axis.is_null()) forms[i].class_axis = static_cast<int>(axis.integer());
  }
  return forms;
}

int usual_class_axis(const OutputForm& form) {
  return form.class_axis.value_or(form.features == OutputForm::Features::second ? 1 : -1);
}

std::optional<std::string> doubt_about(const OutputForm& form, const Setting& loss) {
  const bool takes_distribution =
      loss["name"].is("cross_entropy") || loss["name"].is("kl_divergence");
  // For classes, a multiple of a sigmoid is a capped logit.
  if (form.is_unsettled &&
      (loss["name"].is("binary_cross_entropy") || (takes_distribution && !form.are_independent)) &&
      loss["from_logits"].flag()) {
    return fmt::format(
        "the model combines a sigmoid or a softmax with inputs or weights that do not keep it "
        "within 1, so its outputs are neither logits nor probabilities; make them one or the "
        "other, or "
        "give {} 'from_logits: false' to take them for probabilities",
        loss["name"].text());
  }
  const Setting* axis = loss.find("class_axis");
  if (axis == nullptr || form.class_axis) return std::nullopt;
  if (axis->is_null() && form.features == OutputForm::Features::unclear) {
    return "the model's output has two axes of one size, and either may hold the classes; set "
           "'class_axis' to 1 for [N, C, T], or to -1 for [N, T, C]";
  }
  // Its targets have the output's own shape, whichever axis holds the classes.
  if (axis->is_null() && form.features == OutputForm::Features::moved &&
      loss["name"].is("kl_divergence")) {
    return "the model rearranges its last layer's result, so either axis may hold the classes; set "
           "'class_axis' to 1 for [N, C, T], or to -1 for [N, T, C]";
  }
  if (takes_distribution && loss["from_logits"].flag() && form.are_independent && form.total == 1 &&
      !form.is_unsettled) {
    return fmt::format(
        "the model ends in a sigmoid or the like, so its outputs are neither logits nor "
        "probabilities that add up to 1; remove that step, or take binary_cross_entropy with a "
        "target for each output, or give {} 'from_logits: false' to divide them by their sum",
        loss["name"].text());
  }
  return std::nullopt;
}

OutputForm as_configured(OutputForm found, const Setting& loss) {
  const Setting* key = loss.find("from_logits");
  if (key != nullptr && !key->flag() && found.kind == Kind::scores)
    found.kind = Kind::probabilities;
  return found;
}

}  // namespace tutti
