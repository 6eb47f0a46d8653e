#include "train/tasks/coupling.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"
#include "io/data/loader.h"
#include "train/probes/probes.h"
#include "train/tasks/sample_flow.h"

namespace tutti {
namespace {

constexpr int64_t kMostInSlice = 4;
/// Some losses couple only rare samples, such as two with one label.
constexpr int64_t kMostTrials = 12;

/// Each term's sum and weight, for every objective.
Tensors trace_terms(const Task& task, const Tensors& arguments) {
  Tensors numbers;
  for (size_t objective = 0; objective < task.objectives().size(); ++objective) {
    for (const WeightedSum& term : task.assess(objective, arguments).loss)
      numbers.insert(numbers.end(), {term.sum, term.weight});
  }
  return numbers;
}

/// For each term: its weight, its sum, and then each summand's value and magnitude.
Tensors trace_summands(const Task& task, const Tensors& arguments) {
  const Tensors terms = trace_terms(task, arguments);
  Tensors rows;
  for (size_t i = 0; i < terms.size(); i += 2) {
    Tensors row{terms[i + 1], terms[i]};
    for (const auto& [value, magnitude] :
         summands_of(terms[i], arguments[task.fields().size()], task.model().parameters()))
      row.insert(row.end(), {value, magnitude});
    rows.push_back(stack(row));
  }
  return rows;
}

/// One term of a loss, as `trace_summands` gives it but without the weight, and divided by that.
using TermMeans = std::vector<double>;

/// Gives each term's means over a batch that is taken in slices of one size.
class SlicedLoss {
 public:
  SlicedLoss(const Task& task, int64_t size)
      : size_(size),
        run_(with_usual_weights(task.model(),
                                [&task, size](const Tensors& x) {
                                  const Tensor zero = Tensor::scalar(0, DType::int64);
                                  const RandomKey key(zero, zero, x.back(), size);
                                  return trace_summands(task, x);
                                }),
             cpu_backend(), {.streams_weights = true}) {}

  std::vector<TermMeans> operator()(const Tensors& batch) {
    std::vector<TermMeans> terms;
    for (int64_t first = 0; first < batch[0].size(0); first += size_) {
      Tensors arguments;
      for (const Tensor& field : batch)
        arguments.push_back(slice(field, 0, first, first + size_).clone());
      arguments.push_back(Tensor::scalar(first, DType::int64));
      const Tensors rows = run_(arguments);
      terms.resize(rows.size());
      for (size_t i = 0; i < rows.size(); ++i) {
        terms[i].resize(rows[i].count());
        std::ranges::transform(terms[i], rows[i].values(), terms[i].begin(), std::plus());
      }
    }
    for (TermMeans& term : terms) {
      const double weight = term[0] != 0 ? term[0] : 1;
      term.erase(term.begin());
      for (double& number : term) number /= weight;
    }
    return terms;
  }

 private:
  int64_t size_;
  Compiled run_;
};

/// The place of a number in which the two differ by more than rounding. Each summand is judged on
/// its own scale, since a small one with a large gradient would vanish in the whole.
std::optional<size_t> first_mismatch(const TermMeans& whole, const TermMeans& cut) {
  const auto exceeds = [&](size_t i, double tolerance) {
    return std::isfinite(whole[i]) && !(std::abs(whole[i] - cut[i]) <= tolerance);
  };
  if (exceeds(0, 1e-6 + (2e-5 * std::abs(whole[0])))) return 0;
  for (size_t i = 1; i < whole.size() && whole.size() == cut.size(); i += 2) {
    if (exceeds(i, 1e-4 * std::abs(whole[i + 1]))) return i;
  }
  return std::nullopt;
}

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

/// A term may be zero but for a class that is too rare to be among the samples. So where all of
/// them have a 0, or all a 1, every third gets the other.
Tensor with_rare_labels(const Tensor& target) {
  if (target.dtype() == DType::boolean)
    return cast(with_rare_labels(cast(target, DType::int64)), DType::boolean);
  Shape column(target.rank(), 1);
  column[0] = target.size(0);
  Shape chosen(target.size(0));
  for (size_t i = 0; i < chosen.size(); i += 3) chosen[i] = 1;
  const Tensor least = min(target, {0});
  const Tensor is_one_label =
      logical_and(equal(least, max(target, {0})), logical_or(equal(least, 0), equal(least, 1)));
  return where(logical_and(is_one_label, Tensor::from(column, chosen) > 0), 1 - target, target);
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
  const Graph small = trace(terms, task.argument_types(2));
  const int64_t marking = marking_batch_size(small);
  const Graph marked = trace(terms, task.argument_types(marking));
  if (!may_couple(marked, marking) && !reads_batch_size(small, marked)) return;
  const auto reject = [&](std::string_view how) {
    blamed.reject(fmt::format(
        "the model or its loss couples the samples of a batch{}, so ranks and micro-batches would "
        "change the result; make it a mean over samples or targets, use the loss 'contrastive', "
        "train on one rank without train.accumulate, or set sync.local_loss to let each "
        "micro-batch stand alone",
        how));
  };
  if (bends_a_total(marked, marking, task.model().parameters()))
    reject(
        ": it uses a sum or a maximum over them nonlinearly, as a correlation or a masked mean for "
        "each task does");

  // As many ranks as give the first of them two slices, or one more sample.
  const auto ranks = static_cast<int>(sampler.batch_size(0) / (2 * half));
  const Sampler from_all_over = sampler.with_shuffling();
  Loader loader(data, from_all_over, {.shard = {.ranks = ranks}});
  SlicedLoss at_once(task, 2 * half);
  SlicedLoss in_halves(task, half);
  for (int64_t trial = 0; trial < kMostTrials; ++trial) {
    const Batch& loaded = loader.next();
    if (loaded.weights.size(0) < 2 * half) continue;
    Tensors batch = first_samples(loaded, 2 * half, trial == 1 ? 2 : 1);
    // Samples that share a label may be rare, so here the second half has the labels of the first.
    for (Tensor& field : std::span(batch).first(trial == 2 ? batch.size() : 0)) {
      if (is_integer(field.dtype()) && field.count() == 2 * half)
        field = concat(Tensors(2, slice(field, 0, 0, half)), 0);
    }
    if (trial % 2 == 1) {
      for (Tensor& target : std::span(batch).subspan(loaded.inputs.size(), loaded.targets.size()))
        target = with_rare_labels(target);
    }
    const std::vector<TermMeans> whole = at_once(batch);
    const std::vector<TermMeans> cut = in_halves(batch);
    for (size_t term = 0; term < std::min(whole.size(), cut.size()); ++term) {
      const std::optional<size_t> i = first_mismatch(whole[term], cut[term]);
      if (!i) continue;
      reject(fmt::format(
          ", as a contrastive loss or a sum does: {} samples give {}{:.6g} together and {:.6g} in "
          "two halves",
          2 * half, *i > 0 ? "one of its terms as " : "", whole[term][*i], cut[term][*i]));
    }
  }
}

}  // namespace tutti
