#include "train/step/objective_step.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>

#include "autograd/grad.h"
#include "core/compile/mixed_precision.h"
#include "core/graph/trace.h"
#include "core/ops/composites/batch_norm.h"
#include "core/ops/ops.h"
#include "dist/collectives.h"
#include "dist/rollback.h"

namespace tutti {
namespace {

const TensorType kNumberType{DType::float32, {}};

Tensors values_of(const Variables& variables) { return {variables.begin(), variables.end()}; }

Tensor total_of(const LossTerms& terms) {
  Tensors sums;
  for (const WeightedSum& term : terms) sums.push_back(term.sum);
  return sum(stack(sums));
}

void require_rows(const StepPlan& plan, const Variable& table, const Tensor& gradient) {
  if (!as_rows(gradient)) {
    plan.task.model_settings().reject(fmt::format(
        "'{}' cannot have a sparse gradient, since the model does more than look up its "
        "rows, as a tied output layer does",
        table.name()));
  }
  if (const ParameterGroups::Rule& rule = plan.groups.rule_for(table);
      !rule.optimizer->is_elementwise()) {
    plan.groups.reject(
        fmt::format("{} needs each weight whole, and '{}' has a sparse gradient; give it another "
                    "optimizer in optimizer.groups",
                    rule.name, table.name()));
  }
}

Tensors in_precision(const StepConfig& config, const Backend& backend, const Function& pass,
                     const Tensors& arguments) {
  if (config.half_type) return with_lower_precision(*config.half_type, pass, arguments);
  if (!config.may_round) return pass(arguments);
  return backend.is_host() ? with_rounded_operands(pass, arguments)
                           : with_lower_precision(DType::bfloat16, pass, arguments);
}

}  // namespace

struct ObjectiveStep::Contribution {
  Tensors terms;  ///< Each dense gradient, then the loss and its weight.
  std::vector<RowGradient> rows;
};

ObjectiveStep::ObjectiveStep(const StepPlan& plan, size_t objective, const Strategy& strategy,
                             const CarriedState& carried)
    : plan_(plan),
      objective_(objective),
      strategy_(strategy),
      carried_(carried),
      largest_micro_batch_(plan.micro_batch_size(strategy.setup().topology.world().size())),
      buffers_(carried.variables()) {
  Backend& backend = strategy.setup().arena->backend();
  Objective own = plan.task.objectives().at(objective);
  std::erase_if(own.parameters, std::mem_fn(&Variable::is_frozen));
  survey(own.parameters, backend);
  if (plan.config.micro_batches > 1) create_accumulators(backend);

  const std::string prefix = own.name.empty() ? "" : own.name + ".";
  updater_.emplace(stored_of(parameters_), prefix, plan.config.clip_norm, strategy);
  if (plan.config.half_type != DType::float16) return;
  loss_scale_.emplace(prefix, plan.sampler.batch_size(0), backend);
  for (const Variable& variable : loss_scale_->state()) variable.set_sharing(strategy.sharing());
}

// Every rank traces the largest micro-batch here, so all agree on the buckets and on how many rows
// are sent, whatever their own slices.
LossTerms ObjectiveStep::dry_run(TensorTypes arguments) const {
  const TrainingMode training;
  const RandomKey key(0);
  arguments.resize(plan_.task.fields().size() + 1);
  Tensors inputs;
  for (TensorType& type : arguments) {
    if (!plan_.data.source().is_packed) type.shape[0] = largest_micro_batch_;
    inputs.push_back(Trace::current()->input(type));
  }
  return plan_.task.assess(objective_, inputs).loss;
}

void ObjectiveStep::survey(const Variables& candidates, Backend& backend) {
  Trace trace;
  const LossTerms terms = dry_run(plan_.task.argument_types(1));
  const Tensors gradients = grad(total_of(terms), values_of(candidates));

  // A tied weight is ready only after its last use, so order by final writer.
  std::multimap<int, Variable> by_writer;
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (!gradients[i].defined()) {
      unreached_.push_back(candidates[i]);
    } else if (candidates[i].has_sparse_gradient()) {
      require_rows(plan_, candidates[i], gradients[i]);
      tables_.push_back(candidates[i]);
    } else {
      by_writer.emplace(trace.graph().viewed(trace.value(gradients[i])).node, candidates[i]);
    }
  }
  for (const auto& [writer, parameter] : by_writer) parameters_.push_back(parameter);
  parameters_.insert(parameters_.end(), tables_.begin(), tables_.end());
  std::ranges::copy_if(plan_.task.model().buffers(), std::back_inserter(buffers_),
                       [&](const Variable& buffer) { return trace.has_written(buffer); });
  std::ranges::copy_if(
      plan_.task.model().parameters(), std::back_inserter(assigned_),
      [&](const Variable& own) { return own.is_frozen() && trace.has_written(own); });
  for (const Node& node : trace.graph().nodes) {
    if (!is<op::BatchNorm>(node.op) || is_stored(trace.graph().producer(node.inputs[3]).op))
      continue;
    const int64_t values = node.types[0].count() / node.types[0].shape[1];
    batch_norm_values_ = std::min(values, batch_norm_values_.value_or(values));
  }
  if (terms.size() > 1)
    term_weights_ = Variable("loss.weights", {DType::float32, {std::ssize(terms) + 1}}, backend);
}

std::vector<int64_t> ObjectiveStep::row_capacities(const TensorTypes& arguments) const {
  if (tables_.empty()) return {};
  Trace trace;  // NOLINT(misc-const-correctness): ops record into it.
  std::vector<int64_t> capacities;
  const Tensor loss = total_of(dry_run(arguments));
  const Tensors gradients = grad(loss, values_of(tables_));
  for (size_t i = 0; i < tables_.size(); ++i)
    capacities.push_back(rows_of(gradients[i], tables_[i]).rows.size(0));
  return capacities;
}

void ObjectiveStep::create_accumulators(Backend& backend) {
  const std::vector<int64_t> capacities = row_capacities(plan_.task.argument_types(1));
  for (size_t i = 0; i < tables_.size(); ++i)
    row_sums_.emplace_back(tables_[i], capacities[i], plan_.config.micro_batches, backend);
  for (const Variable& stored : stored_of(parameters_)) {
    if (!stored.has_sparse_gradient())
      sums_.push_back(stored.like(stored.name() + ".sum", stored.sharing()));
  }
  for (const char* name : {"loss.sum", "loss.weight"})
    sums_.emplace_back(name, kNumberType, backend);
  for (const Variable& buffer : buffers_)
    buffers_before_.emplace_back(buffer.name() + ".before", buffer.type(), backend);
}

Variables ObjectiveStep::accumulators() const {
  Variables all = sums_;
  all.insert(all.end(), buffers_before_.begin(), buffers_before_.end());
  for (const RowAccumulator& table : row_sums_)
    std::ranges::copy(table.variables(), std::back_inserter(all));
  return all;
}

SavedStates ObjectiveStep::state() const {
  SavedStates states = updater_->state();
  if (loss_scale_) {
    for (const Variable& variable : loss_scale_->state()) states.push_back({variable});
  }
  return states;
}

Tensor ObjectiveStep::loss_scale() const {
  return loss_scale_ ? loss_scale_->value() : ones(kNumberType);
}

// No weight depends on the model, so the compiler drops its forward pass.
void ObjectiveStep::trace_weighing(const Tensors& arguments, SyncStage stage, bool is_last) const {
  Tensor total = where(Feed::controls(arguments).is_first, 0, term_weights_);
  if (arguments[0].size(0) > 0) {
    const RandomKey key(0);
    Tensors weights;
    for (const WeightedSum& term : plan_.task.assess(objective_, arguments).loss)
      weights.push_back(term.weight);
    weights.push_back(sum(arguments[plan_.task.fields().size()]));
    total = total + stack(weights);
  }
  term_weights_.assign(is_last ? all_reduce(strategy_.scope(stage), total).wait() : total);
}

/// The terms as one, whose weight is that of the samples.
WeightedSum ObjectiveStep::joined(const LossTerms& terms, const Tensor& sample_weights) const {
  if (std::ssize(terms) != (needs_weighing() ? term_weights_.type().count() - 1 : 1)) {
    throw InputError(
        "the loss is made of other means in this batch than in one of the full size; choose a "
        "train.batch_size that leaves no rank or micro-batch with a single sample");
  }
  if (!needs_weighing()) return terms.at(0);
  Tensor total = zeros(kNumberType);
  for (int64_t i = 0; i < std::ssize(terms); ++i) {
    const CountGuard& guard = terms[i].guard;
    const Tensor count = select(term_weights_, 0, i);
    const Tensor divisor = (guard.least > 0 ? maximum(count, guard.least) : count) + guard.epsilon;
    // A term without targets is 0, unless the model itself keeps its divisor from that.
    const Tensor is_empty = equal(guard.skips_zero ? count : divisor, 0);
    total = total + (terms[i].sum * where(is_empty, 0, select(term_weights_, 0, -1) / divisor));
  }
  return {total, sum(sample_weights)};
}

/// The gradient of the micro-batch's summed loss for each dense parameter, then that loss and its
/// weight, and then each table's rows and their gradients.
Tensors ObjectiveStep::forward_and_backward(const Tensors& arguments, SyncStage stage) const {
  const int64_t samples = arguments[0].size(0);
  Tensors terms(parameters_.size());
  WeightedSum loss{zeros(kNumberType), zeros(kNumberType)};
  std::optional<GlobalBatch> ranks;
  if (Communicator& group = strategy_.scope(stage); spans_ranks() && group.size() > 1) {
    ranks.emplace(
        [&group](const Tensor& x) { return all_reduce(group, x).wait(); },
        GlobalBatch::Placement{Feed::controls(arguments).first_sample, plan_.sampler.batch_size(0),
                               plan_.sync.has_global_batch_norm});
  }
  // Even without samples, a rank has to take part in those exchanges.
  if (samples > 0 || ranks) {
    const TrainingMode training;
    // Each objective draws afresh, far from the seeds that people choose.
    const RandomKey key =
        Feed::random_key(plan_.config.seed ^ static_cast<int64_t>(objective_ << 48), arguments);
    const Controls<Tensor> controls = Feed::controls(arguments);
    const Tensors memory = carried_.trace_read(controls, samples);
    const Assessment batch = plan_.task.assess(objective_, arguments, memory);
    carried_.trace_write(controls, batch.memory);
    loss = joined(batch.loss, arguments[plan_.task.fields().size()]);
    terms = grad({loss.sum}, {loss_scale()}, values_of(parameters_));
  }
  const Tensors of_tables(terms.end() - std::ssize(tables_), terms.end());
  terms.resize(terms.size() - tables_.size());
  for (size_t i = 0; i < terms.size(); ++i) {
    if (!terms[i].defined()) terms[i] = zeros(parameters_[i].type());
  }
  terms.insert(terms.end(), {loss.sum, loss.weight});
  for (size_t i = 0; i < tables_.size(); ++i) {
    const auto [rows, values] = rows_of(of_tables[i], tables_[i]);
    terms.insert(terms.end(), {rows, values});
  }
  return terms;
}

/// The same for what the rank stores, with all but the rows summed over the step's micro-batches so
/// far.
ObjectiveStep::Contribution ObjectiveStep::contribute(const Tensors& arguments,
                                                      SyncStage stage) const {
  const Function pass = [&](const Tensors& given) { return forward_and_backward(given, stage); };
  const Tensors results =
      in_precision(plan_.config, strategy_.setup().arena->backend(), pass, arguments);
  // A rank that may be lost must not have the only copy of its rows.
  if (Communicator& scope = strategy_.scope(stage); scope.consensus() != nullptr)
    carried_.trace_share(scope, Feed::controls(arguments), arguments[0].size(0));
  auto rows = results.end() - (2 * std::ssize(tables_));
  Contribution own{{results.begin(), rows}};
  const Tensor is_first = Feed::controls(arguments).is_first;
  const auto add_earlier = [&](size_t i, const Tensor& term) {
    own.terms[i] = sums_.empty() ? term : term + where(is_first, 0, sums_[i]);
    // A shard's total then takes the place of its accumulator, and needs no memory of its own.
    if (!sums_.empty() && sums_[i].shard_range()) sums_[i].assign(own.terms[i]);
  };
  strategy_.for_stored_gradients({results.begin(), rows - 2}, stage, add_earlier);
  for (size_t i = own.terms.size() - 2; i < own.terms.size(); ++i) add_earlier(i, results[i]);
  const std::vector<int64_t> capacities = row_capacities(types_of(arguments));
  for (size_t i = 0; i < tables_.size(); ++i, rows += 2)
    own.rows.push_back(padded_to({rows[0], rows[1]}, capacities[i], tables_[i]));
  return own;
}

void ObjectiveStep::trace_accumulation(const Tensors& arguments, SyncStage stage) const {
  const Tensor is_first = Feed::controls(arguments).is_first;
  for (size_t i = 0; i < buffers_.size(); ++i)
    buffers_before_[i].assign(where(is_first, buffers_[i], buffers_before_[i]));
  const auto [terms, rows] = contribute(arguments, stage);
  for (size_t i = 0; i < sums_.size(); ++i) sums_[i].assign(terms[i]);
  for (size_t i = 0; i < row_sums_.size(); ++i) row_sums_[i].keep(rows[i]);
}

StepResult ObjectiveStep::trace_finish(const Tensors& arguments, SyncStage stage) const {
  const Tensors buffers_before = values_of(sums_.empty() ? buffers_ : buffers_before_);
  auto [terms, rows] = contribute(arguments, stage);
  for (size_t i = 0; i < row_sums_.size(); ++i) rows[i] = row_sums_[i].joined(rows[i]);
  const Controls<Tensor> controls = Feed::controls(arguments);
  StepResult result = updater_->trace({.gradients = {terms.begin(), terms.end() - 2},
                                       .row_gradients = rows,
                                       .loss = {terms.end()[-2], terms.back()},
                                       .loss_scale = loss_scale(),
                                       .learning_rate = controls.learning_rate,
                                       .warmup_updates = plan_.schedule.warmup_steps(),
                                       .stop_request = controls.stop_request},
                                      stage);
  for (size_t i = 0; i < buffers_.size(); ++i)
    buffers_[i].assign(where(result.is_finite, buffers_[i], buffers_before[i]));
  result.is_overflow =
      loss_scale_ ? loss_scale_->adapt(result.is_finite, result.loss.sum) : zeros(kNumberType);
  if (loss_scale_ && result.is_committed.defined())
    undo_unless(result.is_committed, loss_scale_->state());
  return result;
}

}  // namespace tutti
