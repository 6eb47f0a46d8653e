#include "train/parallel/strategy.h"

#include "core/ops/ops.h"
#include "dist/collectives.h"

namespace tutti {
namespace {

Communicator* ranks_with_shards(const Strategy::Setup& setup) {
  if (setup.topology.holds_shards()) return &setup.topology.group();
  Communicator& world = setup.topology.world();
  return setup.plan.shards_optimizer && world.size() > 1 ? &world : nullptr;
}

}  // namespace

Strategy::Strategy(Setup setup) : setup_(std::move(setup)) {
  if (Communicator* ranks = ranks_with_shards(setup_))
    sharding_ = std::make_shared<Sharding>(*ranks);
}

void Strategy::distribute(const Variables& parameters) const {
  shard_parameters(parameters, setup_.plan.shards_parameters ? sharding_ : nullptr);
}

void Strategy::for_stored_gradients(const Tensors& gradients, SyncStage stage,
                                    const std::function<void(size_t, const Tensor&)>& take) const {
  if (setup_.plan.shards_parameters && sharding_) {
    // With groups, the codec is for the exchange between them.
    const bool encodes = stage == SyncStage::main && !setup_.plan.has_groups();
    return sharding_->reduce_scatter(gradients, encodes ? *setup_.plan.codec : uncompressed(),
                                     take);
  }
  for (size_t i = 0; i < gradients.size(); ++i) take(i, gradients[i]);
}

GradientNorm Strategy::norm_of(const Tensors& gradients) const {
  Tensors squares;
  for (const Tensor& gradient : gradients) squares.push_back(sum(square(gradient)));
  if (squares.empty()) return {};
  return GradientNorm::of(sharding_ ? all_reduce(*ranks_with_shards(setup_), stack(squares)).wait()
                                    : stack(squares));
}

Tensor Strategy::updated(const Variable& stored, const Tensor& weight, const Tensor& gradient,
                         Tensors& slots, const Optimizer::Progress& progress) const {
  const ParameterGroups::Rule& rule = setup_.groups.rule_for(stored);
  const Optimizer::Progress own = rule.scaled(progress);
  const std::optional<ShardRange>& range = stored.shard_range();
  if (!range || rule.optimizer->is_elementwise())
    return rule.optimizer->update(weight, gradient, slots, own);

  const auto update = [&](const Tensors& in) {
    Tensors results(in.begin() + 2, in.end() - 2);
    const Tensor fresh = rule.optimizer->update(in[0], in[1], results, {in.end()[-2], in.back()});
    results.push_back(fresh);
    return results;
  };
  slots.insert(slots.begin(), {weight, gradient});
  slots = sharding_->on_shards(update, range->whole, slots, {own.learning_rate, own.update_number});
  Tensor fresh = slots.back();
  slots.pop_back();
  return fresh;
}

}  // namespace tutti
