#include "train/probes/padding_probes.h"

#include <algorithm>
#include <utility>

#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/composites/attention.h"
#include "core/ops/composites/batch_norm.h"
#include "core/ops/composites/softmax.h"
#include "core/ops/ops.h"

namespace tutti {
namespace {

/// By its attention mask, or else by its padding token.
int64_t tokens_in(const Tensors& sample, const Fields& fields) {
  auto field = std::ranges::find(fields, "attention_mask", &Field::name);
  if (field == fields.end()) field = std::ranges::find(fields, true, &Field::is_padded);
  const auto padding = static_cast<double>(field->padding.value_or(0));
  return std::ranges::count_if(sample[field - fields.begin()].values(),
                               [&](double value) { return value != padding; });
}

/// Texts of exactly so many tokens, with no padding. Each keeps its first and last token, which may
/// be special, and those between them are cut or repeated.
Tensors load_bare_texts(const Pipeline& data, int64_t most, int64_t tokens) {
  return load_samples(data, most, [&](Tensors sample) {
    const int64_t count = tokens_in(sample, data.fields());
    if (count == 0) return Tensors();
    for (size_t i = 0; i < sample.size(); ++i) {
      const Field& field = data.fields()[i];
      if (!field.is_padded) continue;
      const int64_t first = field.pads_in_front ? sample[i].size(1) - count : 0;
      Shape places(tokens, first);
      for (int64_t t = 1; t < tokens && count > 2; ++t) places[t] += 1 + ((t - 1) % (count - 2));
      places.back() = first + count - 1;
      sample[i] = take(sample[i], 1, Tensor::from({tokens}, places));
    }
    return sample;
  });
}

/// The tables whose row for padding is zeros, but will not stay so, for want of a `padding_idx`.
std::set<Variable> tables_that_train_padding(const Graph& graph, int64_t row) {
  std::set<Variable> tables;
  std::set<Variable> guarded;
  std::set<Variable> tied;  // Every row of an output layer trains.
  const auto table_of = [&](Value rows) -> const op::State* {
    const Node& lookup = graph.producer(graph.viewed(rows));
    return is<op::Gather>(lookup.op) ? op_cast<op::State>(graph.producer(lookup.inputs[0]).op)
                                     : nullptr;
  };
  for (int n = 0; n < graph.size(); ++n) {
    const Node& node = graph.nodes[n];
    if (is<op::MatMul>(node.op)) {
      const auto* weight = op_cast<op::State>(graph.producer(graph.viewed(node.inputs[1])).op);
      if (weight != nullptr) tied.insert(weight->variable);
    }
    const auto* map = op_cast<op::Map>(node.op);
    const bool stops = map != nullptr && map->scalar == ScalarOp::stop_gradient;
    if (const op::State* table = table_of(stops ? node.inputs[0] : Value{n}))
      (stops ? guarded : tables).insert(table->variable);
  }
  std::erase_if(tables, [&](const Variable& table) {
    const Shape& shape = table.type().shape;
    return (guarded.contains(table) && !tied.contains(table)) || table.is_frozen() ||
           !is_floating(table.type().dtype) || shape.size() != 2 || row >= shape[0] ||
           max(abs(table.lazy().read(row * shape[1], shape[1]))).item().real() != 0;
  });
  return tables;
}

void add_padding_rows(FaintParameters& faint, Module& model, const Tensors& texts,
                      const Fields& fields, const std::vector<size_t>& inputs) {
  const auto ids = std::ranges::find(fields, true, &Field::is_padded);
  try {
    faint.zeros.merge(
        tables_that_train_padding(trace_on(model, texts, inputs), ids->padding.value_or(0)));
  } catch (const Error&) {
    return;  // It does not take this length.
  }
}

/// Whether padding shows may depend on the remainder of a text's length by a stride. A transformer
/// is costly to run, and at most joins neighbours.
int64_t lengths_to_try(const Graph& graph) {
  constexpr int64_t kLongestStride = 8;
  const auto attends = [](const Node& node) { return is<op::Attention, op::Softmax>(node.op); };
  const auto has_windows = [](const Node& node) { return is<op::Conv, op::Pool>(node.op); };
  return std::ranges::any_of(graph.nodes, attends) && std::ranges::none_of(graph.nodes, has_windows)
             ? 2
             : kLongestStride;
}

/// Whether padding wins a maximum over a text's places depends on weights that training will
/// change. Among many maxima it wins some. This is how many other weights make up for too few.
int64_t draws_for_maxima(Module& model, const Tensors& bare, const Tensors& padded,
                         const std::vector<size_t>& inputs) {
  constexpr int64_t kEnoughMaxima = 256;
  constexpr int64_t kMostDraws = 32;
  // How many values each maximum or minimum takes, and gives.
  const auto extremes_of = [&](const Tensors& fields) {
    const Graph graph = trace_on(model, fields, inputs);
    std::vector<std::pair<int64_t, int64_t>> extremes;
    for (const Node& node : graph.nodes) {
      const auto* reduce = op_cast<op::Reduce>(node.op);
      const auto* pool = op_cast<op::Pool>(node.op);
      const bool is_extreme = reduce != nullptr ? reduce->reduction == Reduction::max ||
                                                      reduce->reduction == Reduction::min
                                                : pool != nullptr && pool->pooling == Pooling::max;
      if (is_extreme && is_floating(node.types[0].dtype))
        extremes.emplace_back(graph.type(node.inputs[0]).count(), node.types[0].count());
    }
    return extremes;
  };
  try {
    const auto few = extremes_of(bare);
    if (few.empty()) return 0;
    const auto more = extremes_of(padded);
    int64_t draws = 0;
    for (size_t i = 0; i < std::min(few.size(), more.size()); ++i) {
      const int64_t each = std::max<int64_t>(few[i].second / bare[0].size(0), 1);
      if (few[i].first != more[i].first && few[i].second == more[i].second)
        draws = std::max(draws, (kEnoughMaxima - 1) / each);
    }
    return std::min(draws, kMostDraws);
  } catch (const Error&) {
    return 0;  // It does not take both lengths.
  }
}

/// Samples that are cut to so many tokens, and then padded to a length.
Tensors padded_to(Tensors real, const Fields& fields, int64_t tokens, int64_t length) {
  for (size_t i = 0; i < fields.size(); ++i) {
    if (!fields[i].is_padded) continue;
    const int64_t filler = fields[i].padding.value_or(0);
    const int64_t rest = length - tokens;
    real[i] = fields[i].pads_in_front
                  ? pad(slice(real[i], 1, -tokens, INT64_MAX), 1, rest, 0, filler)
                  : pad(slice(real[i], 1, 0, tokens), 1, 0, rest, filler);
  }
  return real;
}

}  // namespace

std::optional<std::pair<int64_t, int64_t>> lengths_that_differ(const ProbedOutput& output,
                                                               const Pipeline& data) {
  Module& model = output.model;
  const std::vector<size_t>& inputs = output.inputs;
  constexpr int64_t kShort = 32;
  constexpr int64_t kTexts = 8;
  const Fields& fields = data.fields();
  const int64_t longest = std::min(data.buckets_in_use().front(), kShort);
  if (longest < 2) return std::nullopt;
  const bool pads_in_front = std::ranges::any_of(fields, &Field::pads_in_front);
  FaintParameters faint = faint_parameters(model);
  // A ReLU may hide padding until training turns a bias's sign. A wide layer has both signs.
  const auto is_wide = [](const Variable& weight) {
    constexpr int64_t kWide = 256;
    return weight.type().rank() == 1 && weight.type().count() >= kWide;
  };
  const int64_t least_draws = std::ranges::any_of(model.parameters(), is_wide) ? 0 : 2;
  // A convolution under a max pool tells some padding from none, but not from more, and only where
  // a window of padding beats all those of the text. So the texts are bare, and as short as the
  // model allows.
  int64_t tries = 0;
  for (int64_t tokens = std::min<int64_t>(3, longest - 1); tokens < longest; ++tokens) {
    const Tensors texts = load_bare_texts(data, kTexts, tokens);
    if (texts.empty()) continue;
    const Tensors longer = padded_to(texts, fields, tokens, longest);
    if (tries == 0) add_padding_rows(faint, model, longer, fields, inputs);
    const int64_t draws = std::max(draws_for_maxima(model, texts, longer, inputs), least_draws);
    const Tensors all_bare = probe_with_draws(output, texts, faint, draws);
    if (all_bare.empty() || all_bare[0].count() == 0) continue;
    const Tensors all_padded = probe_with_draws(output, longer, faint, draws);
    if (all_padded.empty()) continue;
    for (int64_t draw = 0; draw <= draws; ++draw) {
      const Tensor& bare = all_bare[draw];
      Tensor padded = all_padded[draw];
      // A result for each place is compared at all those of the text.
      for (int axis = 1; axis < bare.rank() && bare.rank() == padded.rank(); ++axis) {
        padded = pads_in_front ? slice(padded, axis, -bare.size(axis), INT64_MAX)
                               : slice(padded, axis, 0, bare.size(axis));
      }
      if (differ(bare, padded)) return std::pair(tokens, longest);
    }
    if (++tries == lengths_to_try(trace_on(model, texts, inputs))) break;
  }
  return std::nullopt;
}

std::optional<std::string> batch_norm_over_places(Module& model, const Pipeline& data,
                                                  const std::vector<size_t>& inputs) {
  // The path and the number of values of each batch norm whose statistics come from the inputs.
  const auto norms_at = [&](int64_t length) {
    TensorTypes types;
    for (const size_t field : inputs) {
      Shape& shape = types.emplace_back(data.fields()[field].type).shape;
      if (data.fields()[field].is_padded) shape[0] = length;
      shape.insert(shape.begin(), 2);
    }
    const Graph graph = trace(
        [&](const Tensors& x) {
          const RandomKey key(0);
          const TrainingMode training;
          return model.call(x);
        },
        types);
    std::set<const Node*> varying;
    const auto varies = [&](Value value) { return varying.contains(&graph.producer(value)); };
    std::vector<std::pair<std::string, int64_t>> norms;
    for (const Node& node : graph.nodes) {
      if (op_cast<op::Input>(node.op) != nullptr || std::ranges::any_of(node.inputs, varies))
        varying.insert(&node);
      if (op_cast<op::BatchNorm>(node.op) != nullptr && varies(node.inputs[3]))
        norms.emplace_back(node.site.path, graph.type(node.inputs[0]).count());
    }
    return norms;
  };
  const int64_t length = data.buckets_in_use().front();
  try {
    const auto full = norms_at(length);
    if (full.empty() || length < 2) return std::nullopt;
    const auto shorter = norms_at(length - std::max<int64_t>(length / 4, 1));
    const auto changed = std::ranges::mismatch(full, shorter).in1;
    if (changed != full.end()) return changed->first;
  } catch (const Error&) {
    return std::nullopt;  // It takes only one length.
  }
  return std::nullopt;
}

std::optional<int64_t> other_padding_token(const ProbedOutput& output, const Pipeline& data) {
  Module& model = output.model;
  const std::vector<size_t>& inputs = output.inputs;
  Fields fields = data.fields();
  const auto ids =
      std::ranges::find_if(inputs, [&](size_t i) { return fields[i].padding.has_value(); });
  const int64_t length = data.buckets_in_use().front();
  const Tensors texts = load_samples(data, 2);
  if (ids == inputs.end() || texts.empty() || length < 2) return std::nullopt;
  const Tensors padded = padded_to(texts, fields, length / 2, length);
  TensorTypes types;
  for (const size_t field : inputs) types.push_back(padded[field].type());
  const Graph graph = trace(
      [&](const Tensors& x) {
        const RandomKey key(0);
        return model.call(x);
      },
      types);

  std::set<int64_t> sought;
  for (const Node& node : graph.nodes) {
    if (node.op != Op(op::Map{ScalarOp::equal, DType::boolean})) continue;
    const auto* input = op_cast<op::Input>(graph.producer(graph.viewed(node.inputs[0])).op);
    const std::optional<Scalar> token = graph.uniform_constant(node.inputs[1]);
    if (input != nullptr && input->index == ids - inputs.begin() && token)
      sought.insert(token->integer());
  }
  std::optional<int64_t>& padding = fields[*ids].padding;
  if (sought.empty() || sought.contains(*padding)) return std::nullopt;
  const FaintParameters faint = faint_parameters(model);
  const Tensor as_configured = probe_once(output, padded, faint);
  for (const int64_t token : sought) {
    padding = token;
    const Tensor other = probe_once(output, padded_to(texts, fields, length / 2, length), faint);
    // A result for each place changes with the padding there in any case.
    if (other.defined() && as_configured.defined() && other.rank() <= 2 &&
        differ(other, as_configured))
      return token;
  }
  return std::nullopt;
}

}  // namespace tutti
