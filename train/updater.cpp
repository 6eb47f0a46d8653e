#include "train/updater.h"

#include <fmt/core.h>

#include "core/context.h"
#include "core/ops.h"
#include "dist/buckets.h"
#include "dist/collectives.h"

namespace tutti {
namespace {

ModulePath bucket_path(size_t bucket) { return ModulePath(fmt::format("bucket {}", bucket)); }

}  // namespace

/// The size of all gradients together.
struct Updater::Size {
  static Size of(const Tensors& gradients) {
    Size size;
    for (size_t i = 0; i < gradients.size(); ++i) {
      const Tensor own = sum(square(gradients[i]));
      size.squares = size.squares + own;
      size.first_non_finite =
          where(logical_or(size.first_non_finite >= 0, is_finite(own)), size.first_non_finite, i);
    }
    return size;
  }

  Size times(const Tensor& factor) const {
    return {square(sqrt(squares) * factor), first_non_finite};
  }
  Tensor norm() const { return sqrt(squares); }

  Tensor squares = zeros({DType::float32, {}});
  Tensor first_non_finite = full({DType::float32, {}}, -1);
};

Updater::Updater(Variables parameters, const Optimizer& optimizer, std::optional<double> clip_norm,
                 const SyncPlan& plan, const Topology& topology, Backend& backend)
    : parameters_(std::move(parameters)),
      optimizer_(optimizer),
      clip_norm_(clip_norm),
      plan_(plan),
      topology_(topology) {
  const Codec& codec = plan.fragments ? uncompressed() : *plan.codec;
  const int shards = plan.shards_optimizer ? topology.world().size() : 1;
  for (const Packing& bucket : make_buckets(parameters_)) {
    buckets_.emplace_back(codec, bucket.padded_to(shards * kOperandAlignment / sizeof(float)),
                          topology.replicas(), backend);
  }
  create_slots(backend);
}

void Updater::create_slots(Backend& backend) {
  // Replicas skip steps on their own, so their counts may differ, and a mean need not be whole.
  Sharing sharing = plan_.fragments ? Sharing::per_replica : Sharing::replicated;
  update_count_ = Variable("optimizer.updates", {DType::float64, {}}, backend, sharing);
  if (applies_momentum_first()) sharing = Sharing::averaged;

  const auto add = [&](const std::string& suffix, const TensorType& type, Sharing how) {
    Variables& slots = slots_.emplace_back();
    for (const std::string& slot : optimizer_.slot_names())
      slots.emplace_back("optimizer." + slot + suffix, type, backend, how);
  };
  if (plan_.shards_optimizer) {
    for (const Channel& bucket : buckets_)
      add("", bucket.packing().part(0, topology_.world().size()).type(), Sharing::sharded);
  } else {
    for (const Variable& parameter : parameters_)
      add("." + parameter.name(), parameter.type(), sharing);
  }
}

SavedStates Updater::state() const {
  SavedStates states{{update_count_}};
  for (size_t i = 0; i < slots_.size(); ++i) {
    for (const Variable& slot : slots_[i])
      states.push_back({slot, plan_.shards_optimizer ? buckets_[i].packing() : Packing()});
  }
  for (const Channel& bucket : buckets_) {
    for (SavedState& state : bucket.state()) states.push_back(std::move(state));
  }
  return states;
}

bool Updater::applies_momentum_first() const {
  return !plan_.fragments && plan_.codec->wants_momentum_first() && optimizer_.is_linear();
}

Communicator& Updater::scope(Phase phase) const {
  return plan_.fragments && phase == Phase::main ? topology_.group() : topology_.world();
}

Updater::Verdict Updater::trace(const Request& request, Phase phase) const {
  const ModulePath path("update");
  Tensors tally{request.loss.sum, request.loss.weight, request.wish};
  for (Tensor& term : tally) term = cast(term, DType::float64);
  const Tensor totals = all_reduce(scope(phase), stack(tally)).wait();
  const WeightedSum loss{select(totals, 0, 0), select(totals, 0, 1)};

  update_count_.assign(update_count_ + 1);
  const Tensor weight = cast(loss.weight, DType::float32);
  const Context context{where(weight > 0, 1 / (weight * request.loss_scale), 0),
                        {request.learning_rate, update_count_},
                        phase};
  Size size;
  if (plan_.shards_optimizer) {
    size = step_sharded(request.gradients, context);
  } else if (compresses(phase) && plan_.codec->is_lossy()) {
    size = step_lossy(request.gradients, context);
  } else {
    size = step_on_sums(exchange(request.gradients, phase), context.to_mean, context);
  }

  // These choices fuse into the loops that compute the new values.
  const Tensor is_sound =
      logical_and(is_finite(size.squares), is_finite(cast(loss.sum, DType::float32)));
  Variables touched = parameters_;
  for (const SavedState& saved : state()) touched.push_back(saved.variable);
  Trace& trace = *Trace::current();
  for (const Variable& variable : touched) {
    if (trace.has_written(variable))
      variable.assign(where(is_sound, variable, trace.initial(variable)));
  }
  return {loss, select(totals, 0, 2), size.norm(), is_sound, size.first_non_finite};
}

Tensors Updater::exchange(const Tensors& gradients, Phase phase) const {
  if (scope(phase).size() == 1 && !(compresses(phase) && plan_.codec->is_lossy())) return gradients;
  Tensors sums(gradients.size());
  for (size_t i = 0; i < buckets_.size(); ++i) {
    const ModulePath path = bucket_path(i);
    const Packing& packing = buckets_[i].packing();
    Tensor flat =
        all_reduce(compresses(phase) ? topology_.group() : scope(phase), packing.pack(gradients))
            .wait();
    if (compresses(phase)) {
      if (topology_.is_leader()) flat = buckets_[i].sum(topology_.leaders(), flat);
      if (topology_.replicas() > 1 || plan_.codec->is_lossy())
        flat = broadcast(topology_.group(), flat).wait();
    }
    packing.unpack(flat, sums);
  }
  return sums;
}

Tensor Updater::clipping(const Tensor& norm) const {
  return clip_norm_ ? minimum(*clip_norm_ / (norm + 1e-6), 1) : ones(norm.type());
}

/// Calls `rule(slots)`, and keeps the slots as it leaves them.
template <typename Rule>
Tensor Updater::with_slots(size_t index, const Rule& rule) const {
  Tensors slots(slots_[index].begin(), slots_[index].end());
  Tensor result = rule(slots);
  for (size_t i = 0; i < slots.size(); ++i) slots_[index][i].assign(slots[i]);
  return result;
}

// The factor and the clipping are one number, applied inside the optimiser's pass.
Updater::Size Updater::step_on_sums(const Tensors& sums, const Tensor& factor,
                                    const Context& context) const {
  Size size = Size::of(sums).times(factor);
  const Tensor scale = factor * clipping(size.norm());
  for (size_t i = 0; i < parameters_.size(); ++i) {
    parameters_[i].assign(with_slots(i, [&](Tensors& slots) {
      return optimizer_.update(parameters_[i], sums[i] * scale, slots, context.progress);
    }));
  }
  return size;
}

// Each replica sends its own mean gradient, so that thresholds and residuals mean the same whatever
// the batch, the loss scale and the number of ranks.
Updater::Size Updater::step_lossy(const Tensors& gradients, const Context& context) const {
  const double ranks = topology_.world().size();
  const double replicas = topology_.replicas();
  const Size own = Size::of(gradients).times(context.to_mean * ranks);
  Tensors outgoing;
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!applies_momentum_first()) {
      outgoing.push_back(gradients[i] * (context.to_mean * replicas));
      continue;
    }
    const Tensor gradient = gradients[i] * (context.to_mean * ranks * clipping(own.norm()));
    const auto direction = [&](Tensors& slots) {
      return optimizer_.direction(parameters_[i], gradient, slots);
    };
    outgoing.push_back(with_slots(i, direction) * (replicas / ranks));
  }
  const Tensors sums = exchange(outgoing, context.phase);
  // The codec may drop a NaN, so the ranks also add up the sizes of their own gradients.
  const Tensor mean_square = all_reduce(topology_.world(), own.squares).wait() / ranks;

  if (!applies_momentum_first()) {
    const Size size = step_on_sums(sums, Tensor::scalar(1 / replicas, DType::float32), context);
    return {where(is_finite(mean_square), size.squares, mean_square), own.first_non_finite};
  }
  const Tensor rate = context.progress.learning_rate / replicas;
  for (size_t i = 0; i < parameters_.size(); ++i)
    parameters_[i].assign(parameters_[i] - (sums[i] * rate));
  return {mean_square, own.first_non_finite};
}

Updater::Size Updater::step_sharded(const Tensors& gradients, const Context& context) const {
  Communicator& world = topology_.world();
  const Codec& codec =
      compresses(context.phase) && world.size() > 1 ? *plan_.codec : uncompressed();
  Tensors shares;
  for (size_t i = 0; i < buckets_.size(); ++i) {
    const ModulePath path = bucket_path(i);
    shares.push_back(codec.sum_share(world, buckets_[i].packing().pack(gradients)));
  }
  Size size = Size{all_reduce(world, Size::of(shares).squares).wait()}.times(context.to_mean);
  const Tensor scale = context.to_mean * clipping(size.norm());

  const Tensors old_weights(parameters_.begin(), parameters_.end());
  Tensors weights = old_weights;
  for (size_t i = 0; i < buckets_.size(); ++i) {
    const ModulePath path = bucket_path(i);
    const Packing& packing = buckets_[i].packing();
    const Tensor own = packing.part(world.rank(), world.size()).pack(old_weights);
    const Tensor updated = with_slots(i, [&](Tensors& slots) {
      return optimizer_.update(own, shares[i] * scale, slots, context.progress);
    });
    packing.unpack(all_gather(world, updated).wait(), weights);
  }
  for (size_t i = 0; i < parameters_.size(); ++i) parameters_[i].assign(weights[i]);
  return size;
}

}  // namespace tutti
