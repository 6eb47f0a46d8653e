#pragma once

// The update in which each rank gets the whole sum of the gradients and steps its own copy of the
// optimiser. Replicated and local training both use it.

#include "train/parallel/optimizer_slots.h"
#include "train/parallel/strategy.h"

namespace tutti {

class AllReduceUpdate : public ParameterUpdate {
 public:
  /// Sums over the strategy's scope. Given a codec, it instead sums within each group and then,
  /// after warm-up, through the codec between groups. Both must outlive this.
  AllReduceUpdate(Variables parameters, const Strategy& strategy, const Codec* codec,
                  Sharing slot_sharing);

  ReducedGradients reduce(const Tensors& gradients, const UpdateContext& context) const override;
  void apply(const ReducedGradients& gradients, const UpdateContext& context) const override;
  SavedStates state() const override;

 protected:
  const Variables& parameters() const { return parameters_; }
  const Strategy& strategy() const { return strategy_; }
  const Topology& topology() const { return strategy_.setup().topology.copies(); }
  const ParameterGroups::Rule& rule(size_t parameter) const {
    return strategy_.setup().groups.rule_for(parameters_[parameter]);
  }
  Tensors all_reduced(const Tensors& tensors, SyncStage stage) const;
  const OptimizerSlots& slots(size_t parameter) const { return slots_[parameter]; }

 private:
  Variables parameters_;
  const Strategy& strategy_;
  const Codec* codec_;
  std::vector<Channel> buckets_;
  std::vector<OptimizerSlots> slots_;
};

}  // namespace tutti
