#include "train/parallel/all_reduce_update.h"

#include <fmt/core.h>
#include "dist/buckets.h"
#include "dist/collectives.h"

namespace tutti {

AllReduceUpdate::AllReduceUpdate(Variables parameters, const Strategy& strategy, const Codec* codec,
                                 Sharing slot_sharing)
    : parameters_(std::move(parameters)), strategy_(strategy), codec_(codec) {
  Backend& backend = strategy.setup().arena->backend();
  for (const Packing& bucket : make_buckets(parameters_))
    buckets_.emplace_back(codec != nullptr ? *codec : uncompressed(), bucket, topology().replicas(),
                          backend);
  for (size_t i = 0; i < parameters_.size(); ++i)
    slots_.emplace_back(parameters_[i], *rule(i).optimizer, slot_sharing);
}

ReducedGradients AllReduceUpdate::reduce(const Tensors& gradients,
                                         const UpdateContext& context) const {
  const Tensors sums = all_reduced(gradients, context.stage);
  return {sums, context.to_mean,
          strategy_.norm_of(sums).times(context.to_mean) + context.sparse_norm};
}

// Averaging and clipping are one factor, which is applied inside the optimiser's pass.
void AllReduceUpdate::apply(const ReducedGradients& gradients, const UpdateContext& context) const {
  const Tensor scale = gradients.to_mean * gradients.norm.clip_factor(context.clip_norm);
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const Variable& weight = parameters_[i];
    weight.assign(slots_[i].with_values([&](Tensors& slots) {
      return strategy_.updated(weight, weight, gradients.sums[i] * scale, slots, context.progress);
    }));
  }
}

SavedStates AllReduceUpdate::state() const {
  SavedStates states;
  for (const OptimizerSlots& slots : slots_) slots.list_in(states);
  for (const Channel& bucket : buckets_)
    std::ranges::copy(bucket.state(), std::back_inserter(states));
  return states;
}

Tensors AllReduceUpdate::all_reduced(const Tensors& tensors, SyncStage stage) const {
  const bool encodes = codec_ != nullptr && stage == SyncStage::main;
  const bool is_lossy = encodes && codec_->is_lossy();
  Communicator& scope = strategy_.scope_in(topology(), stage);
  if (scope.size() == 1 && !is_lossy) return tensors;
  Tensors sums(tensors.size());
  for (size_t i = 0; i < buckets_.size(); ++i) {
    const ModulePath path(fmt::format("bucket {}", i));
    const Packing& packing = buckets_[i].packing();
    Tensor flat = all_reduce(encodes ? topology().group() : scope, packing.pack(tensors)).wait();
    if (encodes) {
      if (topology().is_leader()) flat = buckets_[i].sum(topology().leaders(), flat);
      if (topology().replicas() > 1 || is_lossy) flat = broadcast(topology().group(), flat).wait();
    }
    packing.unpack(flat, sums);
  }
  return sums;
}

}  // namespace tutti
