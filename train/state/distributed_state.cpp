#include "train/state/distributed_state.h"

#include <fmt/format.h>

#include <algorithm>

#include <ranges>
#include <set>
#include "autograd/model_source.h"
#include "core/ops/ops.h"
#include "dist/agreement.h"
#include "dist/collectives.h"
#include "dist/sharding.h"
#include "io/checkpoint/slices.h"

namespace tutti {
namespace {

std::string origin_of(const std::optional<Checkpoint>& checkpoint) {
  return checkpoint ? fmt::format("the checkpoint of step {}", checkpoint->step) : "the checkpoint";
}

std::vector<HeldRange> ranges_of(const SavedStates& states) {
  std::vector<HeldRange> ranges;
  for (const auto& [variable, packing, may_be_absent] : states) {
    for (const Piece& piece :
         packing.pieces.empty() ? Packing::end_to_end({variable}).pieces : packing.pieces) {
      const auto [whole, first, count] =
          piece.shard_range.value_or(ShardRange{piece.type, 0, piece.type.count()});
      ranges.push_back(
          {.name = packing.pieces.empty() ? piece.name : variable.name() + "." + piece.name,
           .whole = {variable.type().dtype, whole.shape},
           .first = first + piece.first,
           .count = std::clamp<int64_t>(count - piece.first, 0, piece.count),
           .variable = variable,
           .offset = piece.offset,
           .is_shard = piece.shard_range.has_value(),
           .may_be_absent = may_be_absent});
    }
  }
  return ranges;
}

SavedStates states_of(const Variables& variables) {
  SavedStates states;
  for (const Variable& stored : stored_of(variables)) states.push_back({stored});
  return states;
}

/// The whole tensors that the variables' stored parts are ranges of.
LazyTensors sources_of(const Variables& variables) {
  LazyTensors sources;
  for (const Variable& variable : variables) {
    for (const Variable& part : unsharded_parts(variable))
      sources[part.name()] = part.lazy().cast(part.type().dtype);
  }
  return sources;
}

/// Batch norm's statistics are each rank's own. All else is a group's, whose leader stands for it.
bool counts_in_mean(Sharing sharing, int rank, bool has_samples, int leader) {
  return sharing == Sharing::averaged ? has_samples : leader == rank;
}

LazyTensor mean_of(const std::vector<LazyTensor>& copies) {
  return copies[0].map(copies[0].dtype(), [copies](int64_t first, Tensor total) {
    for (size_t i = 1; i < copies.size(); ++i) total = total + copies[i].read(first, total.count());
    return total / static_cast<double>(copies.size());
  });
}

/// One tensor for the copies of each that the checkpoint's ranks had.
LazyTensors means_over_ranks(const LazyTensors& own, const std::vector<HeldRange>& ranges) {
  std::map<std::string, Sharing> sharings;
  for (const HeldRange& range : ranges) sharings[range.name] = range.variable.sharing();
  const Tensor seats = own.at(kSeats).load();
  const std::vector<double> roles = seats.values();
  std::map<std::string, std::vector<LazyTensor>> copies;
  for (const auto& [key, tensor] : own) {
    if (key == kSeats) continue;
    const size_t mark = key.rfind('@');
    const std::string name = key.substr(0, mark);
    const int rank = std::stoi(key.substr(mark + 1));
    const size_t row = rank * seats.size(1);
    // What only other ranks' shards have is a part of some fragment.
    const Sharing sharing = sharings.try_emplace(name, Sharing::per_replica).first->second;
    if (counts_in_mean(sharing, rank, roles.at(row) != 0, static_cast<int>(roles.at(row + 1))))
      copies[name].push_back(tensor);
  }
  LazyTensors means;
  for (const auto& [name, counted] : copies) means[name] = mean_of(counted);
  return means;
}

/// What a checkpoint has once may be each rank's own. Release 0.1 kept one copy of Adam's moments
/// under a sparse codec.
void add_copies(LazyTensors& own, const LazyTensors& common, int ranks) {
  for (const auto& [name, tensor] : common) {
    for (int rank = 0; rank < ranks; ++rank) own.try_emplace(name_of_copy(name, rank), tensor);
  }
}

}  // namespace

void load_model(const Checkpoint& checkpoint, const std::string& group, const Module& model) {
  const LazyTensors tensors = checkpoint.model(group);
  for (const Variable& variable : model.state()) {
    if (const LazyTensor kept = model.source().kept(variable); kept.defined()) {
      variable.load(kept);
      continue;
    }
    const auto found = tensors.find(variable.name());
    if (found == tensors.end())
      throw InputError(
          fmt::format("the checkpoint of step {} has no '{}'", checkpoint.step, variable.name()));
    if (found->second.shape() != variable.type().shape) {
      throw InputError(fmt::format("'{}' is {} in the checkpoint of step {}, but {} here",
                                   variable.name(), to_string(found->second.type()),
                                   checkpoint.step, to_string(variable.type())));
    }
    variable.load(found->second);
  }
}

DistributedState::DistributedState(const Module& model, Variables frozen, SavedStates training,
                                   const Topology& topology, bool has_samples)
    : module_(model),
      model_(model.state()),
      frozen_(std::move(frozen)),
      training_(std::move(training)),
      topology_(topology) {
  // A small model is more useful as one file than its copies cost.
  constexpr size_t kWorthSeparating = size_t{16} << 20;
  size_t bytes = 0;
  for (const Variable& weight : frozen_) bytes += weight.type().bytes();
  if (bytes < kWorthSeparating && std::ranges::none_of(frozen_, &Variable::storage) &&
      model.source().base_fingerprint().empty())
    frozen_.clear();
  const std::set apart(frozen_.begin(), frozen_.end());
  Variables changing = model_;
  std::erase_if(changing, [&](const Variable& variable) { return apart.contains(variable); });
  changing_ = states_of(changing);

  // The third number keeps a sharded run's roles apart from those of any other.
  std::vector<int64_t> role{has_samples ? 1 : 0, topology.leader()};
  if (topology.holds_shards()) role.push_back(1);
  roles_ = all_gather(world(), Tensor::from({1, std::ssize(role)}, role)).wait();
}

bool DistributedState::is_own(const Variable& variable) const {
  return world().size() > 1 && variable.sharing() != Sharing::replicated;
}

std::string DistributedState::name_of_own(const HeldRange& range) const {
  const bool is_of_rank = range.variable.sharing() == Sharing::averaged && !range.is_shard;
  return name_of_copy(range.name, is_of_rank ? world().rank() : topology_.leader());
}

/// Of the ranks that hold a range in common, the first writes it.
bool DistributedState::writes(const HeldRange& range) const {
  if (!range.is_shard) return world().rank() == 0;
  return !topology_.holds_shards() || topology_.copies().world().rank() == 0;
}

FileContents DistributedState::files_of(const std::string& group, const SavedStates& states) const {
  TensorSlices slices;
  bool has_shard = false;
  for (const HeldRange& range : ranges_of(states)) {
    const bool is_copy = group == "ranks";
    const std::string name = is_copy ? name_of_own(range) : range.name;
    if (is_copy ? !range.is_shard && name != name_of_copy(range.name, world().rank())
                : !writes(range))
      continue;
    has_shard |= range.is_shard;
    slices.push_back(
        {name, range.whole.shape, range.first,
         range.variable.lazy().cast(range.whole.dtype).part(range.offset, {range.count})});
  }
  if (world().rank() == 0 && !has_shard && group != "ranks")
    return {{group, {joined(std::move(slices))}}};
  if (slices.empty()) return {};
  return {{fmt::format("{}.rank-{}", group, world().rank()), as_safetensors(slices)}};
}

FileContents DistributedState::model_files(const std::string& group) const {
  return files_of(group, changing_);
}

FileContents DistributedState::training_files() const {
  SavedStates common;
  SavedStates own;
  const auto is_copy = [this](const SavedState& state) { return is_own(state.variable); };
  std::ranges::partition_copy(training_, std::back_inserter(own), std::back_inserter(common),
                              is_copy);
  std::ranges::copy_if(changing_, std::back_inserter(own), is_copy);
  FileContents files = files_of("training", common);
  files.merge(files_of("ranks", own));
  if (!own.empty() && world().rank() == 0) files["ranks"] = {{{kSeats, roles_}}};
  return files;
}

FileContents DistributedState::frozen_files() const {
  FileContents files;
  for (const Variable& weight : world().rank() == 0 ? frozen_ : Variables()) {
    if (!module_.source().kept(weight).defined())
      files["frozen"].tensors[weight.name()] = weight.lazy();
  }
  return files;
}

void DistributedState::with_mean_model(const std::function<void()>& work) const {
  Copies kept;
  const auto restore_own = [&] {
    for (const auto& [variable, own] : kept) variable.assign(own);
  };
  try {
    average_model(kept);
    work();
  } catch (const RanksLost&) {
    restore_own();
    throw;
  }
  restore_own();
}

void DistributedState::average_model(Copies& kept) const {
  for (const SavedState& state : changing_) {
    const Variable& variable = state.variable;
    if (!is_own(variable)) continue;
    const bool is_shard = variable.shard_range().has_value();
    const std::span roles = roles_.elements<const int64_t>();
    const auto counts = [&](int rank) {
      const auto role = roles.subspan(rank * roles_.size(1));
      return counts_in_mean(variable.sharing(), rank, role[0] != 0, static_cast<int>(role[1]));
    };
    const auto count =
        static_cast<double>(std::ranges::count_if(std::views::iota(0, world().size()), counts));
    const Tensor own =
        kept.emplace_back(variable, variable.data().to(cpu_backend()).clone()).second;
    LazyTensor(own).for_each_chunk([&](int64_t first, const Tensor& chunk) {
      const Tensor sum =
          all_reduce(is_shard ? topology_.copies().world() : world(),
                     is_shard || counts(world().rank()) ? chunk : zeros(chunk.type()))
              .wait();
      LazyTensor(sum / count).copy_to(variable.data(), first);
    });
  }
}

void DistributedState::place_model(bool are_sources_alike) const {
  Variables relayed;
  std::ranges::copy_if(model_, std::back_inserter(relayed), [&](const Variable& variable) {
    return world().size() > 1 &&
           !(are_sources_alike && has_shards({variable}) && !variable.was_assigned());
  });
  deliver(world(), world().rank() == 0 ? std::optional(sources_of(relayed)) : std::nullopt,
          ranges_of(states_of(relayed)), "rank 0's model");
  together(world(), [&] { std::ranges::for_each(model_, &Variable::materialize); });

  // A user's initialiser may give each rank other values.
  for (const SavedState& state : topology_.replicas() > 1 ? changing_ : SavedStates()) {
    if (!state.variable.shard_range()) continue;
    state.variable.lazy().for_each_chunk([&](int64_t first, const Tensor& chunk) {
      LazyTensor(broadcast(topology_.copies().world(), chunk).wait())
          .copy_to(state.variable.data(), first);
    });
  }
}

void DistributedState::restore_model(const std::optional<Checkpoint>& checkpoint,
                                     const std::string& group) const {
  const std::vector<HeldRange> ranges = ranges_of(changing_);
  std::optional<LazyTensors> tensors;
  if (checkpoint) {
    const LazyTensors all = checkpoint->model(group);
    tensors.emplace();
    for (const HeldRange& range : ranges)
      (*tensors)[range.name] = all.at(range.name).cast(range.whole.dtype);
  }
  deliver(world(), std::move(tensors), ranges, origin_of(checkpoint));
}

bool DistributedState::restore(const std::optional<Checkpoint>& checkpoint) const {
  SavedStates states = states_of(model_);
  states.insert(states.end(), training_.begin(), training_.end());
  std::vector<HeldRange> ranges = ranges_of(states);

  std::optional<LazyTensors> tensors;
  std::string roles_then;
  together(world(), [&] {
    if (!checkpoint) return;
    load_model(*checkpoint, "model", module_);
    tensors = sources_of(model_);
    tensors->merge(LazyTensors(checkpoint->groups.at("training")));
    if (!checkpoint->groups.contains("ranks")) return;
    LazyTensors own = checkpoint->groups.at("ranks");
    roles_then = own.at(kSeats).load().values() == roles_.values() ? "same" : "other";
    if (roles_then == "same") add_copies(own, checkpoint->groups.at("training"), world().size());
    tensors->merge(roles_then == "same" ? own : means_over_ranks(own, ranges));
  });
  roles_then = broadcast(world(), roles_then);
  for (HeldRange& range : ranges) {
    if (roles_then == "same" && is_own(range.variable)) range.name = name_of_own(range);
  }
  deliver(world(), std::move(tensors), ranges, origin_of(checkpoint));
  together(world(), [&] { std::ranges::for_each(model_, &Variable::materialize); });
  return roles_then == "other";
}

}  // namespace tutti
