// Optimiser state sharding (ZeRO stage 1), for `sync.shard_optimizer`. With groups, each group
// holds all the shards, and the ranks that hold the same ones add up their groups' gradients.

#include "core/ops/ops.h"
#include "dist/buckets.h"
#include "dist/collectives.h"
#include "train/parallel/optimizer_slots.h"
#include "train/parallel/strategy.h"

namespace tutti {
namespace {

class ShardedUpdate final : public ParameterUpdate {
 public:
  ShardedUpdate(Variables parameters, const Strategy& strategy)
      : parameters_(std::move(parameters)), strategy_(strategy), sharding_(*strategy.sharding()) {
    for (const Variable& parameter : parameters_) {
      slots_.emplace_back(shards_.emplace_back(sharding_.make_shard(parameter)),
                          *strategy.setup().groups.rule_for(parameter).optimizer,
                          strategy.sharing());
    }
    const Strategy::Setup& setup = strategy.setup();
    if (!setup.topology.holds_shards()) return;
    for (const Packing& bucket : make_buckets(shards_))
      buckets_.emplace_back(*setup.plan.codec, bucket, setup.topology.replicas(),
                            setup.arena->backend());
  }

  ReducedGradients reduce(const Tensors& gradients, const UpdateContext& context) const override {
    const bool encodes = context.stage == SyncStage::main;
    // With groups, the codec is for the exchange between them.
    const Codec& codec =
        encodes && buckets_.empty() ? *strategy_.setup().plan.codec : uncompressed();
    Tensors sums(gradients.size());
    sharding_.reduce_scatter(gradients, codec, [&](size_t i, const Tensor& sum) { sums[i] = sum; });
    Communicator& peers = strategy_.setup().topology.copies().world();
    for (const Channel& bucket : buckets_) {
      const Tensor flat = bucket.packing().pack(sums);
      bucket.packing().unpack(encodes ? bucket.sum(peers, flat) : all_reduce(peers, flat).wait(),
                              sums);
    }
    return {sums, context.to_mean,
            strategy_.norm_of(sums).times(context.to_mean) + context.sparse_norm};
  }

  void apply(const ReducedGradients& gradients, const UpdateContext& context) const override {
    const Tensor scale = gradients.to_mean * gradients.norm.clip_factor(context.clip_norm);
    Tensors fresh;
    std::vector<Shape> shapes;
    for (size_t i = 0; i < parameters_.size(); ++i) {
      shapes.push_back(parameters_[i].type().shape);
      fresh.push_back(slots_[i].with_values([&](Tensors& slots) {
        return strategy_.updated(shards_[i], sharding_.own_shard(parameters_[i]),
                                 gradients.sums[i] * scale, slots, context.progress);
      }));
    }
    const Tensors weights = sharding_.all_gather(fresh, shapes);
    for (size_t i = 0; i < parameters_.size(); ++i) parameters_[i].assign(weights[i]);
  }

  SavedStates state() const override {
    SavedStates states;
    for (const OptimizerSlots& slots : slots_) slots.list_in(states);
    return states;
  }

 private:
  Variables parameters_;
  const Strategy& strategy_;
  const Sharding& sharding_;
  Variables shards_;  ///< They only describe the ranges, and never get memory.
  std::vector<OptimizerSlots> slots_;
  std::vector<Channel> buckets_;  ///< Of the shards, between groups.
};

class ShardedStrategy final : public Strategy {
 public:
  using Strategy::Strategy;

  std::unique_ptr<ParameterUpdate> make_update(Variables parameters) const override {
    return std::make_unique<ShardedUpdate>(std::move(parameters), *this);
  }
};

}  // namespace

std::unique_ptr<Strategy> make_sharded_strategy(Strategy::Setup setup) {
  return std::make_unique<ShardedStrategy>(std::move(setup));
}

}  // namespace tutti
