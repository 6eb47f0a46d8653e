#include "train/updater.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>

#include "core/context.h"
#include "core/ops.h"
#include "core/trace.h"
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
    for (size_t i = 0; i < gradients.size(); ++i) size.add(sum(square(gradients[i])), i);
    return size;
  }

  void add(const Tensor& own_squares, size_t parameter) {
    *this = *this + Size{own_squares, where(is_finite(own_squares), -1.0, parameter)};
  }
  Size operator+(const Size& later) const {
    return {squares + later.squares,
            where(first_non_finite >= 0, first_non_finite, later.first_non_finite)};
  }
  Size times(const Tensor& factor) const {
    return {square(sqrt(squares) * factor), first_non_finite};
  }
  Tensor norm() const { return sqrt(squares); }

  Tensor squares = zeros({DType::float32, {}});
  Tensor first_non_finite = full({DType::float32, {}}, -1);
};

Updater::Updater(Variables parameters, const std::string& prefix, const ParameterGroups& groups,
                 std::optional<double> clip_norm, const SyncPlan& plan, const Topology& topology,
                 Backend& backend)
    : parameters_(std::move(parameters)),
      groups_(groups),
      clip_norm_(clip_norm),
      plan_(plan),
      topology_(topology) {
  // Replicas skip steps on their own, so their counts may differ, and a mean need not be whole.
  const Sharing sharing = plan_.fragments ? Sharing::per_replica : Sharing::replicated;
  for (const Variable& table : parameters_) {
    if (table.has_sparse_gradient())
      tables_.emplace_back(table, groups.rule_for(table), sharing, topology.world().size(),
                           backend);
  }
  parameters_.resize(parameters_.size() - tables_.size());

  const Codec& codec = plan.fragments ? uncompressed() : *plan.codec;
  const int shards = plan.shards_optimizer ? topology.world().size() : 1;
  for (const Packing& bucket : make_buckets(parameters_)) {
    buckets_.emplace_back(codec, bucket.padded_to(shards * kOperandAlignment / sizeof(float)),
                          topology.replicas(), backend);
  }
  update_count_ = Variable(prefix + "optimizer.updates", {DType::float64, {}}, backend, sharing);
  if (plan.shards_optimizer) {
    create_sharded_slots(backend);
  } else {
    create_slots(applies_momentum_first() ? Sharing::averaged : sharing, backend);
  }
}

void Updater::create_slots(Sharing sharing, Backend& backend) {
  for (const Variable& parameter : parameters_) {
    auto& slots = slots_.emplace_back();
    for (const std::string& slot : groups_.rule_for(parameter).optimizer->slot_names()) {
      slots[slot] = {Variable(fmt::format("optimizer.{}.{}", slot, parameter.name()),
                              parameter.type(), backend, sharing)};
    }
  }
}

// A bucket has every slot that any of its parameters has, and saves the pieces of those alone.
void Updater::create_sharded_slots(Backend& backend) {
  for (const Channel& bucket : buckets_) {
    auto& slots = slots_.emplace_back();
    const Packing& packing = bucket.packing();
    const TensorType shard = packing.part(0, topology_.world().size()).type();
    for (const Piece& piece : packing.pieces) {
      for (const std::string& name : rule(piece.tensor).optimizer->slot_names()) {
        SavedState& slot = slots[name];
        if (!slot.variable.defined())
          slot = {{"optimizer." + name, shard, backend, Sharing::sharded},
                  {.length = packing.length}};
        slot.packing.pieces.push_back(piece);
      }
    }
  }
}

SavedStates Updater::state() const {
  SavedStates states = dense_state();
  for (const RowUpdater& table : tables_)
    std::ranges::copy(table.state(), std::back_inserter(states));
  return states;
}

SavedStates Updater::dense_state() const {
  SavedStates states{{update_count_}};
  for (const auto& slots : slots_) {
    for (const auto& [name, slot] : slots) states.push_back(slot);
  }
  for (const Channel& bucket : buckets_) {
    for (SavedState& state : bucket.state()) states.push_back(std::move(state));
  }
  return states;
}

bool Updater::applies_momentum_first() const {
  return !plan_.fragments && plan_.codec->wants_momentum_first() &&
         std::ranges::all_of(parameters_, [this](const Variable& parameter) {
           return groups_.rule_for(parameter).optimizer->is_linear();
         });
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
  const Tensor to_mean = where(weight > 0, 1 / (weight * request.loss_scale), 0);
  // Rows are few already, so they pass by the codec, and every rank keeps all of their state.
  std::vector<RowUpdater::Sum> rows;
  Size of_tables;
  for (size_t i = 0; i < tables_.size(); ++i) {
    rows.push_back(tables_[i].exchange(request.row_gradients[i], scope(phase)));
    of_tables.add(square(sqrt(rows[i].squares) * to_mean), parameters_.size() + i);
  }
  Tensor warmup_factor = ones(update_count_.type());
  Tensor rate = request.learning_rate;
  if (request.warmup_updates > 0) {
    warmup_factor = minimum(update_count_ / request.warmup_updates, 1);
    rate = rate * cast(warmup_factor, rate.dtype());
  }
  const Context context{to_mean, {rate, update_count_}, phase, of_tables};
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
  for (const SavedState& saved : dense_state()) touched.push_back(saved.variable);
  Trace& trace = *Trace::current();
  for (const Variable& variable : touched) {
    if (trace.has_written(variable))
      variable.assign(where(is_sound, variable, trace.initial(variable)));
  }
  for (size_t i = 0; i < tables_.size(); ++i)
    tables_[i].update(rows[i], to_mean * clipping(size.norm()), context.progress, is_sound);
  return {loss, select(totals, 0, 2), warmup_factor, size.norm(), is_sound, size.first_non_finite};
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

/// Calls `work` with a parameter's slots, and keeps them as it leaves them.
Tensor Updater::with_slots(size_t parameter, const std::function<Tensor(Tensors&)>& work) const {
  Variables variables;
  for (const std::string& name : rule(parameter).optimizer->slot_names())
    variables.push_back(slots_[parameter].at(name).variable);
  Tensors slots(variables.begin(), variables.end());
  Tensor result = work(slots);
  for (size_t i = 0; i < slots.size(); ++i) variables[i].assign(slots[i]);
  return result;
}

// The factor and the clipping are one number, applied inside the optimiser's pass.
Updater::Size Updater::step_on_sums(const Tensors& sums, const Tensor& factor,
                                    const Context& context) const {
  Size size = Size::of(sums).times(factor) + context.of_tables;
  const Tensor scale = factor * clipping(size.norm());
  for (size_t i = 0; i < parameters_.size(); ++i) {
    parameters_[i].assign(with_slots(i, [&](Tensors& slots) {
      return rule(i).optimizer->update(parameters_[i], sums[i] * scale, slots,
                                       rule(i).scaled(context.progress));
    }));
  }
  return size;
}

// Each replica sends its own mean gradient, so that thresholds and residuals mean the same whatever
// the batch, the loss scale and the number of ranks.
Updater::Size Updater::step_lossy(const Tensors& gradients, const Context& context) const {
  const double ranks = topology_.world().size();
  const double replicas = topology_.replicas();
  const Size own = Size::of(gradients).times(context.to_mean * ranks) + context.of_tables;
  Tensors outgoing;
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!applies_momentum_first()) {
      outgoing.push_back(gradients[i] * (context.to_mean * replicas));
      continue;
    }
    const Tensor gradient = gradients[i] * (context.to_mean * ranks * clipping(own.norm()));
    const auto direction = [&](Tensors& slots) {
      return rule(i).optimizer->direction(parameters_[i], gradient, slots);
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
    parameters_[i].assign(parameters_[i] - (sums[i] * (rate * rule(i).rate_factor)));
  return {mean_square, own.first_non_finite};
}

/// The new weights of this rank's shard of a bucket. Neighbours with one rule are updated as one.
Tensor Updater::update_shard(size_t bucket, const Tensor& gradient, const Context& context) const {
  const Packing shard =
      buckets_[bucket].packing().part(topology_.world().rank(), topology_.world().size());
  Tensor old_weights = shard.pack({parameters_.begin(), parameters_.end()});
  if (shard.pieces.empty()) return old_weights;
  Tensors weights;
  std::map<std::string, Tensors> new_slots;
  int64_t begin = 0;
  for (auto piece = shard.pieces.begin(); piece != shard.pieces.end();) {
    const ParameterGroups::Rule& own = rule(piece->tensor);
    piece = std::find_if(piece, shard.pieces.end(),
                         [&](const Piece& next) { return &rule(next.tensor) != &own; });
    const int64_t end = piece == shard.pieces.end() ? shard.length : piece->offset;
    const auto stretch = [&](const Tensor& flat) { return slice(flat, 0, begin, end); };

    for (const auto& [name, slot] : slots_[bucket])
      new_slots[name].push_back(stretch(slot.variable));
    const std::vector<std::string> names = own.optimizer->slot_names();
    Tensors slots;
    for (const std::string& name : names) slots.push_back(new_slots[name].back());
    weights.push_back(own.optimizer->update(stretch(old_weights), stretch(gradient), slots,
                                            own.scaled(context.progress)));
    for (size_t i = 0; i < names.size(); ++i) new_slots[names[i]].back() = slots[i];
    begin = end;
  }
  for (const auto& [name, parts] : new_slots)
    slots_[bucket].at(name).variable.assign(concat(parts));
  return concat(weights);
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
  Size size = Size{all_reduce(world, Size::of(shares).squares).wait()}.times(context.to_mean) +
              context.of_tables;
  const Tensor scale = context.to_mean * clipping(size.norm());

  Tensors weights(parameters_.begin(), parameters_.end());
  for (size_t i = 0; i < buckets_.size(); ++i) {
    const ModulePath path = bucket_path(i);
    const Tensor updated = update_shard(i, shares[i] * scale, context);
    buckets_[i].packing().unpack(all_gather(world, updated).wait(), weights);
  }
  for (size_t i = 0; i < parameters_.size(); ++i) parameters_[i].assign(weights[i]);
  return size;
}

}  // namespace tutti
