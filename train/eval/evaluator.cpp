#include "train/eval/evaluator.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <nlohmann/json.hpp>
#include "core/ops/ops.h"
#include "dist/collectives.h"
#include "dist/sharding.h"

namespace tutti {
namespace {

Sampler evaluation_sampler(const Task& task, const Pipeline& data, const EvalConfig& config) {
  const int64_t chosen = std::min(config.max_samples.value_or(data.size()), data.size());
  // A run of version 1 has scores of the first samples, which its later ones are compared with.
  const Sampler in_order = Sampler::for_evaluation(
      data.version() == 1 ? chosen : data.size(), config.batch_size, chosen, data.padded_lengths());
  // Files are often sorted by class, and a batch of one class has no negatives.
  return task.gathers_batch() ? in_order.mixed_once() : in_order;
}

/// Each term's sum and weight.
Tensor as_vector(const LossTerms& terms) {
  Tensors numbers;
  for (const WeightedSum& term : terms) numbers.insert(numbers.end(), {term.sum, term.weight});
  return stack(numbers);
}

/// A term without targets counts for nothing, unless it is the only one.
double sum_of_means(std::span<const double> terms) {
  double total = 0;
  for (size_t i = 0; i < terms.size(); i += 2) {
    if (terms[i + 1] > 0 || terms.size() == 2) total += terms[i] / terms[i + 1];
  }
  return total;
}

/// Flat, and empty unless the classes are few enough to look at.
Tensor confusion_counts(const Assessment& batch) {
  constexpr int64_t kMostClasses = 100;
  if (!batch.classification || batch.classification->logits.size(1) > kMostClasses)
    return zeros({DType::float32, {0}});
  const auto& [logits, labels, weights, label_count] = *batch.classification;
  if (label_count > 1) return zeros({DType::float32, {0}});
  const int64_t classes = logits.size(1);
  const Tensor greatest = max(logits, {1});  // A NaN is no class.
  return scatter_add(zeros({DType::float32, {classes * classes}}), 0,
                     (cast(labels, DType::int64) * classes) + argmax(logits, 1),
                     cast(logical_and(weights > 0, equal(greatest, greatest)), DType::float32));
}

std::vector<std::vector<int64_t>> as_square(std::span<const double> counts) {
  std::vector<std::vector<int64_t>> rows(std::llround(std::sqrt(counts.size())));
  for (size_t i = 0; i < counts.size(); ++i)
    rows[i / rows.size()].push_back(std::llround(counts[i]));
  return rows;
}

}  // namespace

Json Evaluation::record() const {
  Json record{{"loss", loss}};
  for (const auto& [key, value] : values) record[key] = value;
  record["count"] = count;
  return record;
}

Evaluator::Evaluator(const Task& task, const Metrics& metrics, const Pipeline& data,
                     const EvalConfig& config, Communicator& communicator, Communicator& devices,
                     const std::shared_ptr<Arena>& arena)
    : task_(task),
      metrics_(metrics),
      communicator_(communicator),
      devices_(devices),
      seed_(config.seed),
      gathers_batch_(task.gathers_batch() && communicator.size() > 1),
      is_sharded_(has_shards(task.model().parameters())),
      sampler_(evaluation_sampler(task, data, config)),
      plan_{.shard = {communicator.rank(), communicator.size(), config.micro_batches},
            .workers = config.loader_workers,
            .dealer =
                dealer_for(data.dataset(), sampler_, {0, communicator.size(), config.micro_batches},
                           sampler_.steps_per_epoch())},
      loader_(data, sampler_, plan_, arena->backend()),
      feed_(arena->backend()),
      lengths_(task.objectives().size()),
      add_batch_([this](const Tensors& arguments) { return trace_batch(arguments); }, arena) {
  // A rank may never meet a sample, and yet it must know how many numbers the others add up.
  for (size_t i = 0; i < task.objectives().size(); ++i) {
    task.dry_run(i, sampler_.batch_size(0), [&](const Assessment& batch) {
      lengths_[i] = as_vector(batch.loss).count();
      if (i > 0) return;
      for (const auto& metric : metrics) lengths_.push_back(metric->tally(batch).count());
      lengths_.push_back(confusion_counts(batch).count());
    });
  }
  tally_form_ = tally_form(metrics, task, std::max<int64_t>(sampler_.batch_size(0), 2));
  totals_ = Variable("evaluation totals",
                     {DType::float64, {std::reduce(lengths_.begin(), lengths_.end()) + 1}},
                     arena->backend());
  if (!is_sharded_) return;
  // The first program fixes the order of the gathers, so it is the same on all ranks.
  const BatchShard first{0, communicator.size(), config.micro_batches};
  TensorTypes types =
      plan_.dealer
          ? task.argument_types(plan_.dealer->most_samples(), plan_.dealer->lengths().back())
          : task.argument_types(micro_batch_slice(sampler_.batch_size(0), first, 0).size);
  types.push_back(Feed::controls_type());
  add_batch_.program(types);
}

Tensors Evaluator::trace_batch(const Tensors& arguments) const {
  if (arguments[0].size(0) == 0 && !gathers_batch_) return {};
  std::optional<GlobalBatch> ranks;
  if (gathers_batch_) {
    ranks.emplace([this](const Tensor& x) { return all_reduce(devices_, x).wait(); },
                  GlobalBatch::Placement{Feed::controls(arguments).first_sample,
                                         sampler_.batch_size(0), false});
  }
  const RandomKey key = Feed::random_key(seed_, arguments);
  const Assessment first = task_.assess(0, arguments);
  Tensors parts{as_vector(first.loss)};
  for (size_t i = 1; i < task_.objectives().size(); ++i)
    parts.push_back(as_vector(task_.assess(i, arguments).loss));
  for (const auto& metric : metrics_) parts.push_back(metric->tally(first));
  parts.push_back(confusion_counts(first));
  parts.push_back(
      sum(cast(arguments[task_.fields().size()] > 0, DType::float32), {0}, KeepAxes::yes));
  for (Tensor& part : parts) part = cast(part, DType::float64);
  totals_.assign(totals_ + concat(parts));
  if (!tally_form_) return {};
  const Classification& rows = first.classification.value();
  return {cast(rows.logits, DType::float32), cast(rows.labels, DType::int64), rows.weights};
}

Evaluation Evaluator::run() {
  totals_.assign(zeros(totals_.type()));
  std::optional<ClassTally> own(tally_form_);
  for (int64_t step = 0; step < sampler_.steps_per_epoch(); ++step) {
    for (int i = 0; i < plan_.shard.micro_batches; ++i) {
      const Batch& batch = loader_.next();
      // Random draws use steps from -2 down as their keys, which training and the initial weights
      // never use.
      const Tensors& arguments =
          feed_.upload(batch, {.step = static_cast<double>(-2 - step),
                               .first_sample = static_cast<double>(batch.first_sample)});
      if (batch.size == 0 && !is_sharded_ && !gathers_batch_) continue;
      Tensors rows = add_batch_(arguments);
      if (!own || batch.size == 0) continue;
      for (Tensor& part : rows) part = part.to(cpu_backend());
      own->add(rows[0].elements<float>(), rows[1].elements<int64_t>(), rows[2].elements<float>(),
               arguments[0].size(0));
    }
  }
  const std::vector<double> totals =
      all_reduce(communicator_, totals_.data().to(cpu_backend())).wait().values();
  std::span rest(totals);
  auto next_part = [&, length = lengths_.begin()]() mutable {
    const std::span part = rest.first(*length++);
    rest = rest.subspan(part.size());
    return part;
  };
  Evaluation result{.count = static_cast<int64_t>(totals.back())};
  for (const Objective& objective : task_.objectives()) {
    const double loss = sum_of_means(next_part());
    result.loss += loss;
    if (!objective.name.empty()) result.values.emplace_back(objective.loss_key(), loss);
  }
  if (own) {
    ClassTally& all = result.classes.emplace(own->form());
    // One at a time, so that memory does not grow with the ranks.
    const std::string serialized = own->serialize();
    for (int rank = 0; rank < communicator_.size(); ++rank)
      all.merge(broadcast(communicator_, serialized, rank));
  }
  for (const auto& metric : metrics_)
    std::ranges::copy(metric->values(next_part(), result.classes ? &*result.classes : nullptr),
                      std::back_inserter(result.values));
  result.confusion = as_square(next_part());
  return result;
}

}  // namespace tutti
