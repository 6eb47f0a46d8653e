// Optimiser state sharding (ZeRO stage 1), for `sync.shard_optimizer`.

#include <algorithm>
#include "dist/collectives.h"
#include "train/parallel/strategy.h"

namespace tutti {
namespace {

class ShardedUpdate final : public ParameterUpdate {
 public:
  ShardedUpdate(Variables parameters, const Strategy::Setup& setup)
      : parameters_(std::move(parameters)),
        groups_(setup.groups),
        codec_(*setup.plan.codec),
        world_(setup.topology.world()) {
    for (const Packing& bucket : aligned_buckets(parameters_, world_.size()))
      add_bucket(bucket.padded_to(codec_.length_multiple(world_.size())), setup.arena->backend());
  }

  ReducedGradients reduce(const Tensors& gradients, const UpdateContext& context) const override {
    const Codec& codec =
        context.stage == SyncStage::main && world_.size() > 1 ? codec_ : uncompressed();
    Tensors shards;
    for (size_t i = 0; i < buckets_.size(); ++i) {
      const ModulePath path = bucket_path(i);
      shards.push_back(codec.sum_shard(world_, buckets_[i].packing.pack(gradients)));
    }
    const GradientNorm of_sums{all_reduce(world_, GradientNorm::of(shards).squares).wait()};
    return {shards, context.to_mean, of_sums.times(context.to_mean) + context.sparse_norm};
  }

  void apply(const ReducedGradients& gradients, const UpdateContext& context) const override {
    const Tensor scale = gradients.to_mean * gradients.norm.clip_factor(context.clip_norm);
    Tensors weights(parameters_.begin(), parameters_.end());
    for (size_t i = 0; i < buckets_.size(); ++i) {
      const ModulePath path = bucket_path(i);
      const Tensor updated = update_shard(buckets_[i], gradients.sums[i] * scale, context.progress);
      buckets_[i].packing.unpack(all_gather(world_, updated).wait(), weights);
    }
    for (size_t i = 0; i < parameters_.size(); ++i) parameters_[i].assign(weights[i]);
  }

  SavedStates state() const override {
    SavedStates states;
    for (const Bucket& bucket : buckets_) {
      for (const auto& [name, slot] : bucket.slots) states.push_back(slot);
    }
    return states;
  }

 private:
  struct Bucket {
    Packing packing;
    std::map<std::string, SavedState> slots;  ///< This rank's shard of each, by name.
  };

  const ParameterGroups::Rule& rule(const Piece& piece) const {
    return groups_.rule_for(parameters_[piece.tensor]);
  }

  // A bucket has every slot that any of its parameters has, and saves the pieces of those alone.
  void add_bucket(const Packing& packing, Backend& backend) {
    Bucket& bucket = buckets_.emplace_back(Bucket{packing});
    const TensorType shard = packing.part(0, world_.size()).type();
    for (const Piece& piece : packing.pieces) {
      for (const std::string& name : rule(piece).optimizer->slot_names()) {
        SavedState& slot = bucket.slots[name];
        if (!slot.variable.defined())
          slot = {{"optimizer." + name, shard, backend, Sharing::sharded},
                  {.length = packing.length}};
        slot.packing.pieces.push_back(piece);
      }
    }
  }

  /// The new weights of this rank's shard. Neighbours with one rule are updated as one range.
  Tensor update_shard(const Bucket& bucket, const Tensor& gradient,
                      const Optimizer::Progress& progress) const {
    const Packing shard = bucket.packing.part(world_.rank(), world_.size());
    Tensor old_weights = shard.pack({parameters_.begin(), parameters_.end()});
    if (shard.pieces.empty()) return old_weights;

    Tensors weights;
    std::map<std::string, Tensors> new_slots;
    int64_t begin = 0;
    for (auto piece = shard.pieces.begin(); piece != shard.pieces.end();) {
      const ParameterGroups::Rule& own = rule(*piece);
      piece = std::find_if(piece, shard.pieces.end(),
                           [&](const Piece& next) { return &rule(next) != &own; });
      const int64_t end = piece == shard.pieces.end() ? shard.length : piece->offset;
      const auto range = [&](const Tensor& flat) { return slice(flat, 0, begin, end); };

      for (const auto& [name, slot] : bucket.slots) new_slots[name].push_back(range(slot.variable));
      const std::vector<std::string> names = own.optimizer->slot_names();
      Tensors slots;
      for (const std::string& name : names) slots.push_back(new_slots[name].back());
      weights.push_back(
          own.optimizer->update(range(old_weights), range(gradient), slots, own.scaled(progress)));
      for (size_t i = 0; i < names.size(); ++i) new_slots[names[i]].back() = slots[i];
      begin = end;
    }
    for (const auto& [name, parts] : new_slots)
      bucket.slots.at(name).variable.assign(concat(parts));
    return concat(weights);
  }

  Variables parameters_;
  const ParameterGroups& groups_;
  const Codec& codec_;
  Communicator& world_;
  std::vector<Bucket> buckets_;
};

class ShardedStrategy final : public Strategy {
 public:
  using Strategy::Strategy;

  std::unique_ptr<ParameterUpdate> make_update(Variables parameters) const override {
    return std::make_unique<ShardedUpdate>(std::move(parameters), setup());
  }
};

}  // namespace

std::unique_ptr<Strategy> make_sharded_strategy(Strategy::Setup setup) {
  return std::make_unique<ShardedStrategy>(std::move(setup));
}

}  // namespace tutti
