#include "train/parallel/all_reduce_update.h"

#include <fmt/core.h>
#include "dist/collectives.h"

namespace tutti {

AllReduceUpdate::AllReduceUpdate(Variables parameters, const Strategy& strategy, const Codec* codec,
                                 Sharing slot_sharing)
    : parameters_(std::move(parameters)), strategy_(strategy), codec_(codec) {
  Backend& backend = strategy.setup().arena->backend();
  for (const Packing& bucket : aligned_buckets(parameters_, 1))
    buckets_.emplace_back(codec != nullptr ? *codec : uncompressed(), bucket, topology().replicas(),
                          backend);
  for (size_t i = 0; i < parameters_.size(); ++i) {
    auto& slots = slots_.emplace_back();
    for (const std::string& slot : rule(i).optimizer->slot_names()) {
      slots[slot] = Variable(fmt::format("optimizer.{}.{}", slot, parameters_[i].name()),
                             parameters_[i].type(), backend, slot_sharing);
    }
  }
}

ReducedGradients AllReduceUpdate::reduce(const Tensors& gradients,
                                         const UpdateContext& context) const {
  const Tensors sums = all_reduced(gradients, context.stage);
  return {sums, context.to_mean,
          GradientNorm::of(sums).times(context.to_mean) + context.sparse_norm};
}

// Averaging and clipping are one factor, which is applied inside the optimiser's pass.
void AllReduceUpdate::apply(const ReducedGradients& gradients, const UpdateContext& context) const {
  const Tensor scale = gradients.to_mean * gradients.norm.clip_factor(context.clip_norm);
  for (size_t i = 0; i < parameters_.size(); ++i) {
    parameters_[i].assign(with_slots(i, [&](Tensors& slots) {
      return rule(i).optimizer->update(parameters_[i], gradients.sums[i] * scale, slots,
                                       rule(i).scaled(context.progress));
    }));
  }
}

SavedStates AllReduceUpdate::state() const {
  SavedStates states;
  for (const auto& slots : slots_) {
    for (const auto& [name, slot] : slots) states.push_back({slot});
  }
  for (const Channel& bucket : buckets_)
    std::ranges::copy(bucket.state(), std::back_inserter(states));
  return states;
}

Tensors AllReduceUpdate::all_reduced(const Tensors& tensors, SyncStage stage) const {
  const bool encodes = codec_ != nullptr && stage == SyncStage::main;
  const bool is_lossy = encodes && codec_->is_lossy();
  Communicator& scope = strategy_.scope(stage);
  if (scope.size() == 1 && !is_lossy) return tensors;
  Tensors sums(tensors.size());
  for (size_t i = 0; i < buckets_.size(); ++i) {
    const ModulePath path = bucket_path(i);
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

Tensor AllReduceUpdate::with_slots(size_t parameter,
                                   const std::function<Tensor(Tensors&)>& work) const {
  Variables variables;
  for (const std::string& name : rule(parameter).optimizer->slot_names())
    variables.push_back(slots_[parameter].at(name));
  Tensors slots(variables.begin(), variables.end());
  Tensor result = work(slots);
  for (size_t i = 0; i < slots.size(); ++i) variables[i].assign(slots[i]);
  return result;
}

}  // namespace tutti
