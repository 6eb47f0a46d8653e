#include "train/step/updater.h"

#include <algorithm>
#include <iterator>
#include "dist/collectives.h"
#include "dist/rollback.h"

namespace tutti {

Updater::Updater(Variables parameters, const std::string& prefix, std::optional<double> clip_norm,
                 const Strategy& strategy)
    : parameters_(std::move(parameters)), clip_norm_(clip_norm), strategy_(strategy) {
  const Strategy::Setup& setup = strategy.setup();
  Backend& backend = setup.arena->backend();
  for (const Variable& table : parameters_) {
    if (table.has_sparse_gradient())
      tables_.emplace_back(table, setup.groups.rule_for(table), strategy.sharing(),
                           setup.topology.world().size(), backend);
  }
  parameters_.resize(parameters_.size() - tables_.size());
  dense_ = strategy.make_update(parameters_);
  // Replicas skip steps on their own, so their counts may differ, and a mean need not be whole.
  update_count_ =
      Variable(prefix + "optimizer.updates", {DType::float64, {}}, backend, strategy.sharing());
}

StepResult Updater::trace(const Request& request, SyncStage stage) const {
  const ModulePath path("update");
  Communicator& scope = strategy_.scope(stage);
  Tensors scalars{request.loss.sum, request.loss.weight, request.stop_request};
  for (Tensor& scalar : scalars) scalar = cast(scalar, DType::float64);
  const Tensor totals = all_reduce(scope, stack(scalars)).wait();
  const WeightedSum loss{select(totals, 0, 0), select(totals, 0, 1)};

  update_count_.assign(update_count_ + 1);
  const Tensor weight = cast(loss.weight, DType::float32);
  const Tensor to_mean = where(weight > 0, 1 / (weight * request.loss_scale), 0);

  // Rows are few already, so they bypass the codec, and every rank keeps all of their state.
  std::vector<RowUpdater::Sum> rows;
  GradientNorm sparse_norm;
  for (size_t i = 0; i < tables_.size(); ++i) {
    rows.push_back(tables_[i].exchange(request.row_gradients[i], scope));
    sparse_norm = sparse_norm + GradientNorm::of(stack({square(sqrt(rows[i].squares) * to_mean)}),
                                                 parameters_.size() + i);
  }

  Tensor warmup_factor = ones(update_count_.type());
  Tensor rate = request.learning_rate;
  if (request.warmup_updates > 0) {
    warmup_factor = minimum(update_count_ / request.warmup_updates, 1);
    rate = rate * cast(warmup_factor, rate.dtype());
  }

  const UpdateContext context{stage, to_mean, {rate, update_count_}, sparse_norm, clip_norm_};
  const ReducedGradients reduced = dense_->reduce(request.gradients, context);
  const GradientNorm& norm = reduced.norm;
  Tensor is_valid = logical_and(is_finite(norm.squares), is_finite(cast(loss.sum, DType::float32)));
  Tensor is_committed;
  if (Consensus* consensus = scope.consensus()) {
    is_committed = commit(*consensus);
    is_valid = logical_and(is_valid, is_committed);
  }
  dense_->apply(reduced, context);
  undo_unless(is_valid, parameters_);
  for (const SavedState& saved : dense_state()) undo_unless(is_valid, {saved.variable});
  for (size_t i = 0; i < tables_.size(); ++i)
    tables_[i].update(rows[i], to_mean * norm.clip_factor(context.clip_norm), context.progress,
                      is_valid);
  return {loss,     select(totals, 0, 2), warmup_factor, norm.value(), is_committed,
          is_valid, norm.first_non_finite};
}

SavedStates Updater::state() const {
  SavedStates states = dense_state();
  for (const RowUpdater& table : tables_)
    std::ranges::copy(table.state(), std::back_inserter(states));
  return states;
}

SavedStates Updater::dense_state() const {
  SavedStates states = dense_->state();
  states.insert(states.begin(), {update_count_});
  return states;
}

}  // namespace tutti
