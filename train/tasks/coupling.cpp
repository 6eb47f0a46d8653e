#include "train/tasks/coupling.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include <array>
#include <set>
#include "autograd/initial_value.h"
#include "core/compile/rewrite.h"
#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"
#include "io/data/loader.h"

namespace tutti {
namespace {

constexpr int64_t kMostInSlice = 4;
/// Some losses couple only rare samples, such as two with one label.
constexpr int64_t kMostTrials = 12;

/// A batch size that no other size of the graph is a multiple of, so that its axes can be told.
int64_t marking_batch_size(const Graph& graph) {
  std::set<int64_t> sizes;
  for (const Node& node : graph.nodes)
    sizes.insert(node.types[0].shape.begin(), node.types[0].shape.end());
  sizes.erase(0);
  const auto is_unused = [&](int64_t prime) {
    return std::ranges::none_of(sizes, [&](int64_t size) { return size % prime == 0; });
  };
  constexpr std::array<int64_t, 6> kPrimes{29, 31, 37, 41, 43, 47};
  return *std::find_if(kPrimes.begin(), kPrimes.end() - 1, is_unused);
}

/// The axes of its first operand along which an op moves or combines elements.
Axes active_axes(const Op& op, int rank) {
  if (const auto* composite = op_cast<op::Composite>(op)) return (*composite)->combined_axes(rank);
  if (is<op::MatMul>(op)) return {rank - 1};
  if (is<op::Conv, op::ConvInputGrad, op::Pool>(op)) return axes_from(1, rank);
  if (is<op::Map, op::Reshape, op::Transpose, op::Broadcast>(op)) return {};
  return std::visit(
      [&](const auto& own) -> Axes {
        if constexpr (requires { own.axes; }) return own.axes;
        if constexpr (requires { own.axis; }) return {own.axis};
        return all_axes(rank);
      },
      op);
}

/// Whether samples meet anywhere but in the sums that end a loss. If not, nothing need be run.
bool may_couple(const Graph& graph, int64_t batch_size) {
  const auto is_marked = [batch_size](int64_t size) { return size > 0 && size % batch_size == 0; };
  const std::vector<bool> is_live = live_nodes(graph);
  std::vector<bool> is_total(graph.nodes.size());
  for (int n = 0; n < graph.size(); ++n) {
    const Node& node = graph.nodes[n];
    if (!is_live[n] || node.inputs.empty()) continue;
    const auto totals =
        std::ranges::count_if(node.inputs, [&](Value x) -> bool { return is_total[x.node]; });
    const auto* map = std::get_if<op::Map>(&node.op);
    if (totals > 0) {
      const bool adds = map != nullptr && map->scalar == ScalarOp::add && totals == 2;
      const bool scales = map != nullptr && map->scalar == ScalarOp::multiply &&
                          graph.uniform_constant(node.inputs[1]);
      if (!adds && !scales && !is<op::Reshape>(node.op)) return true;
      is_total[n] = true;
      continue;
    }
    const Shape& shape = graph.type(node.inputs[0]).shape;
    const Axes axes = active_axes(node.op, static_cast<int>(shape.size()));
    if (std::ranges::count_if(node.types[0].shape, is_marked) > 1) return true;
    if (std::ranges::none_of(axes, [&](int axis) { return is_marked(shape[axis]); })) continue;
    const auto* reduce = std::get_if<op::Reduce>(&node.op);
    if (reduce == nullptr || reduce->reduction != Reduction::sum || node.types[0].count() > 1)
      return true;
    is_total[n] = true;
  }
  return false;
}

/// Whether a sum over the batch that training changes meets a kink, as in a VAE's free bits. Trials
/// miss that while all their slices fall on one side of it.
bool bends_a_total(const Graph& graph, int64_t batch_size, const Variables& parameters) {
  const auto is_marked = [batch_size](int64_t size) { return size > 0 && size % batch_size == 0; };
  const std::set<Variable> weights(parameters.begin(), parameters.end());
  const std::vector<bool> is_live = live_nodes(graph);
  std::vector<bool> trains(graph.nodes.size());
  std::vector<bool> is_total(graph.nodes.size());
  for (int n = 0; n < graph.size(); ++n) {
    const Node& node = graph.nodes[n];
    const auto reads = [&](const std::vector<bool>& kind) {
      return std::ranges::any_of(node.inputs, [&](Value x) -> bool { return kind[x.node]; });
    };
    const auto* state = op_cast<op::State>(node.op);
    trains[n] = state != nullptr ? weights.contains(state->variable) && !state->variable.is_frozen()
                                 : reads(trains);
    if (!is_live[n] || !trains[n] || node.inputs.empty() ||
        std::ranges::any_of(node.types[0].shape, is_marked))
      continue;
    is_total[n] =
        reads(is_total) || (is<op::Reduce, op::MatMul>(node.op) &&
                            std::ranges::any_of(graph.type(node.inputs[0]).shape, is_marked));
    using enum ScalarOp;
    constexpr std::array kKinks{abs, relu, maximum, minimum, less, less_equal};
    const auto* map = op_cast<op::Map>(node.op);
    if (is_total[n] && map != nullptr && std::ranges::count(kKinks, map->scalar) > 0) return true;
  }
  return false;
}

/// Each term's sum and weight, for every objective.
Tensors trace_terms(const Task& task, const Tensors& arguments) {
  Tensors numbers;
  for (size_t objective = 0; objective < task.objectives().size(); ++objective) {
    for (const WeightedSum& term : task.assess(objective, arguments).loss)
      numbers.insert(numbers.end(), {term.sum, term.weight});
  }
  return numbers;
}

/// Gives each term's mean over a batch that is taken in slices of one size.
class SlicedLoss {
 public:
  SlicedLoss(const Task& task, int64_t size)
      : size_(size),
        run_(
            [&task, size](const Tensors& x) {
              const Tensor zero = Tensor::scalar(0, DType::int64);
              const RandomKey key(zero, zero, x.back(), size);
              return Tensors{stack(trace_terms(task, x))};
            },
            cpu_backend(), {.streams_weights = true}) {}

  std::vector<double> operator()(const Tensors& batch) {
    std::vector<double> sums;
    for (int64_t first = 0; first < batch[0].size(0); first += size_) {
      Tensors arguments;
      for (const Tensor& field : batch)
        arguments.push_back(slice(field, 0, first, first + size_).clone());
      arguments.push_back(Tensor::scalar(first, DType::int64));
      const std::vector<double> own = run_(arguments)[0].values();
      sums.resize(own.size());
      std::ranges::transform(sums, own, sums.begin(), std::plus());
    }
    std::vector<double> means;
    for (size_t i = 0; i < sums.size(); i += 2)
      means.push_back(sums[i] / (sums[i + 1] != 0 ? sums[i + 1] : 1));
    return means;
  }

 private:
  int64_t size_;
  Compiled run_;
};

/// A layer that starts at zero hides all that comes before it, so while this lasts it is random.
class RandomizedZeros {
 public:
  explicit RandomizedZeros(const Module& model) {
    const auto noise = [](const TensorType& type) { return uniform(type, -0.1, 0.1); };
    for (const Variable& weight : model.parameters()) {
      const LazyTensor values = weight.lazy();
      constexpr int64_t kEnough = 4096;
      if (values.count() == 0 ||
          max(abs(values.read(0, std::min(values.count(), kEnough)))).item().real() != 0)
        continue;
      zeros_.emplace_back(weight, values);
      weight.load(initial_value(noise, weight.type(), weight.name(), 0));
    }
  }
  ~RandomizedZeros() {
    for (const auto& [weight, values] : zeros_) weight.load(values);
  }
  RandomizedZeros(const RandomizedZeros&) = delete;
  RandomizedZeros& operator=(const RandomizedZeros&) = delete;

 private:
  std::vector<std::pair<Variable, LazyTensor>> zeros_;
};

/// The first samples of a batch, with their weights. Each comes `repeats` times in a row.
Tensors first_samples(const Batch& loaded, int64_t count, int64_t repeats) {
  Shape rows(count);
  for (int64_t i = 0; i < count; ++i) rows[i] = i / repeats;
  Tensors batch = loaded.inputs;
  batch.insert(batch.end(), loaded.targets.begin(), loaded.targets.end());
  batch.push_back(ones(loaded.weights.type()));
  for (Tensor& field : batch) field = take(field, 0, Tensor::from({count}, rows));
  return batch;
}

}  // namespace

void require_separable(const Task& task, const Pipeline& data, const Sampler& sampler,
                       int64_t micro_batch, const Setting& blamed) {
  const TrainingMode inference(false);
  const int64_t half = std::min({kMostInSlice, micro_batch, sampler.batch_size(0) / 2});
  const auto terms = [&](const Tensors& x) {
    const RandomKey key(0);
    return trace_terms(task, x);
  };
  if (half == 0) return;
  const int64_t marking = marking_batch_size(trace(terms, task.argument_types(2)));
  const Graph marked = trace(terms, task.argument_types(marking));
  if (!may_couple(marked, marking)) return;
  const auto reject = [&](std::string_view how) {
    blamed.reject(fmt::format(
        "the model or its loss couples the samples of a batch{}, so ranks and micro-batches would "
        "change the result; make it a mean over samples or targets, use the loss 'contrastive', "
        "train on one rank without train.accumulate, or set sync.local_loss to let each "
        "micro-batch stand alone",
        how));
  };
  if (bends_a_total(marked, marking, task.model().parameters()))
    reject(": it clamps, compares or takes the absolute value of a sum over them");

  // As many ranks as give the first of them two slices, or one more sample.
  const auto ranks = static_cast<int>(sampler.batch_size(0) / (2 * half));
  Loader loader(data, sampler, {.shard = {.ranks = ranks}});
  const RandomizedZeros randomized(task.model());
  SlicedLoss at_once(task, 2 * half);
  SlicedLoss in_halves(task, half);
  const auto agree = [](double a, double b) {
    return !std::isfinite(a) || std::abs(a - b) <= 1e-6 + (2e-5 * std::abs(a));
  };
  for (int64_t trial = 0; trial < kMostTrials; ++trial) {
    const Batch& loaded = loader.next();
    if (loaded.weights.size(0) < 2 * half) continue;
    Tensors batch = first_samples(loaded, 2 * half, trial == 1 ? 2 : 1);
    // Samples that share a label may be rare, so here the second half has the labels of the first.
    for (Tensor& field : std::span(batch).first(trial == 2 ? batch.size() : 0)) {
      if (is_integer(field.dtype()) && field.count() == 2 * half)
        field = concat(Tensors(2, slice(field, 0, 0, half)), 0);
    }
    const std::vector<double> whole = at_once(batch);
    const std::vector<double> cut = in_halves(batch);
    const auto [together, apart] = std::ranges::mismatch(whole, cut, agree);
    if (together == whole.end()) continue;
    reject(
        fmt::format(", as a contrastive loss or a sum does: {} samples give {:.6g} together and "
                    "{:.6g} in two halves",
                    2 * half, *together, *apart));
  }
}

}  // namespace tutti
