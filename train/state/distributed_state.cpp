#include "train/state/distributed_state.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/ops/ops.h"
#include "dist/agreement.h"
#include "dist/collectives.h"

namespace tutti {
namespace {

/// int64 [ranks, 2] in the group "ranks": whether each rank has samples, and its leader.
constexpr const char* kRoles = "seats";

Tensor on_host(const Variable& variable) { return variable.data().to(cpu_backend()); }

const Tensor* find(const Checkpoint& checkpoint, const std::string& group,
                   const std::string& name) {
  const auto tensors = checkpoint.groups.find(group);
  return tensors != checkpoint.groups.end() && tensors->second.contains(name)
             ? &tensors->second.at(name)
             : nullptr;
}

Tensor checked(const Checkpoint& checkpoint, const Tensor* tensor, const std::string& name,
               const TensorType& type) {
  if (tensor == nullptr)
    throw InputError(fmt::format("the checkpoint of step {} has no '{}'", checkpoint.step, name));
  if (tensor->type() != type) {
    throw InputError(fmt::format("'{}' is {} in the checkpoint of step {}, but {} here", name,
                                 to_string(tensor->type()), checkpoint.step, to_string(type)));
  }
  return *tensor;
}

TensorType stacked(TensorType type, int ranks) {
  type.shape.insert(type.shape.begin(), ranks);
  return type;
}

bool counts_in_mean(Sharing sharing, int rank, const RankRole& role) {
  return sharing == Sharing::averaged ? role.has_samples : role.leader == rank;
}

/// The one tensor that stands for all of the checkpoint's ranks.
Tensor mean_over_ranks(const Checkpoint& checkpoint, const std::string& name,
                       const TensorType& type, Sharing sharing) {
  for (const char* group : {"model", "training"}) {
    if (const Tensor* tensor = find(checkpoint, group, name))
      return checked(checkpoint, tensor, name, type);
  }
  const int ranks = checkpoint.world_size;
  const Tensor stack =
      checked(checkpoint, find(checkpoint, "ranks", name), name, stacked(type, ranks));
  const Tensor roles =
      checked(checkpoint, find(checkpoint, "ranks", kRoles), kRoles, {DType::int64, {ranks, 2}});
  std::vector<int64_t> counted;
  for (int rank = 0; rank < ranks; ++rank) {
    const std::vector<double> role = select(roles, 0, rank).values();
    if (counts_in_mean(sharing, rank, {role[0] != 0, static_cast<int>(role[1])}))
      counted.push_back(rank);
  }
  return mean(take(stack, 0, Tensor::from({std::ssize(counted)}, counted)), {0});
}

std::string name_of(const SavedState& state, const Piece& piece) {
  return state.variable.name() + "." + piece.name;
}

}  // namespace

void load_group(const Checkpoint& checkpoint, const std::string& group,
                const Variables& variables) {
  for (const Variable& variable : variables) {
    variable.assign(checked(checkpoint, find(checkpoint, group, variable.name()), variable.name(),
                            variable.type()));
  }
}

DistributedState::DistributedState(const Variables& model, SavedStates training,
                                   Communicator& communicator, const RankRole& role)
    : communicator_(communicator), role_(role) {
  for (const Variable& variable : model) {
    if (!is_own(model_.emplace_back(SavedState{variable}))) continue;
    own_.push_back({variable});
    own_model_.push_back(variable);
  }
  for (SavedState& state : training) (is_own(state) ? own_ : common_).push_back(std::move(state));
}

bool DistributedState::is_own(const SavedState& state) const {
  const Sharing sharing = state.variable.sharing();
  return communicator_.size() > 1 &&
         (sharing == Sharing::averaged || sharing == Sharing::per_replica);
}

Tensor DistributedState::roles() const {
  return all_gather(communicator_,
                    Tensor::from<int64_t>({1, 2}, {role_.has_samples ? 1 : 0, role_.leader}))
      .wait();
}

/// Whole host tensors by name: shards are gathered, and pieces put together.
NamedTensors DistributedState::collect(const SavedStates& states) const {
  NamedTensors tensors;
  for (const SavedState& state : states) {
    Tensor data = on_host(state.variable);
    if (state.variable.sharing() == Sharing::sharded) data = all_gather(communicator_, data).wait();
    if (state.packing.pieces.empty()) tensors[state.variable.name()] = data;
    for (const Piece& piece : state.packing.pieces) {
      Tensor& whole = tensors[name_of(state, piece)];
      if (!whole.defined()) whole = Tensor::empty({DType::float32, piece.type.shape});
      slice(flatten(whole), 0, piece.first, piece.first + piece.count).copy_from(piece.in(data));
    }
  }
  return tensors;
}

void DistributedState::assign(const SavedStates& states, const NamedTensors& tensors) const {
  for (const SavedState& state : states) {
    if (state.packing.pieces.empty()) {
      state.variable.assign(tensors.at(state.variable.name()));
      continue;
    }
    const bool is_shard = state.variable.sharing() == Sharing::sharded;
    const Packing packing =
        is_shard ? state.packing.part(communicator_.rank(), communicator_.size()) : state.packing;
    Tensors wholes(state.packing.pieces.back().tensor + 1);
    for (const Piece& piece : packing.pieces)
      wholes[piece.tensor] = cast(tensors.at(name_of(state, piece)), piece.type.dtype);
    state.variable.assign(packing.pack(wholes));
  }
}

void DistributedState::with_mean_model(const std::function<void()>& work) const {
  std::map<Sharing, double> counted;
  Tensors kept;
  for (const Variable& variable : own_model_) {
    const auto sum_of_counted = [&](const Tensor& x) {
      const bool counts = counts_in_mean(variable.sharing(), communicator_.rank(), role_);
      return all_reduce(communicator_, counts ? x : zeros(x.type())).wait();
    };
    double& count = counted[variable.sharing()];
    if (count == 0) count = sum_of_counted(Tensor::scalar(1, DType::float64)).item().real();
    kept.push_back(on_host(variable).clone());
    variable.assign(sum_of_counted(kept.back()) / count);
  }
  work();
  for (size_t i = 0; i < kept.size(); ++i) own_model_[i].assign(kept[i]);
}

void DistributedState::gather(
    const std::function<void(std::map<std::string, NamedTensors>)>& save) const {
  std::map<std::string, NamedTensors> groups;
  if (!own_.empty()) groups["ranks"][kRoles] = roles();
  for (const auto& [name, tensor] : collect(own_)) {
    Tensor stack = all_gather(communicator_, unsqueeze(tensor, 0)).wait();
    if (communicator_.rank() == 0) groups["ranks"][name] = std::move(stack);
  }
  groups["training"] = collect(common_);
  with_mean_model([&] {
    together(communicator_, [&] {
      if (communicator_.rank() > 0) return;
      groups["model"] = collect(model_);
      save(std::move(groups));
    });
  });
}

void DistributedState::broadcast_model() const {
  for (const SavedState& state : model_)
    state.variable.assign(broadcast(communicator_, on_host(state.variable)).wait());
}

bool DistributedState::restore(const Checkpoint* checkpoint) const {
  const Tensor roles_now = roles();
  const Tensor* roles_then = checkpoint != nullptr ? find(*checkpoint, "ranks", kRoles) : nullptr;
  const bool is_same = roles_then != nullptr && roles_then->values() == roles_now.values();
  const bool keeps_own = !broadcast(communicator_, is_same ? "same" : "").empty();

  // Rank 0 reads all that it will send before it sends anything, so that a fault ends all ranks.
  const auto hand_out = [&](const SavedStates& states, bool as_stacks) {
    NamedTensors tensors = collect(states);
    std::map<std::string, Sharing> sharings;
    for (const SavedState& state : states) {
      sharings[state.variable.name()] = state.variable.sharing();
      for (const Piece& piece : state.packing.pieces)
        sharings[name_of(state, piece)] = state.variable.sharing();
    }
    const auto type_sent = [&](const Tensor& own) {
      return as_stacks ? stacked(own.type(), communicator_.size()) : own.type();
    };
    NamedTensors stored;
    together(communicator_, [&] {
      if (checkpoint == nullptr) return;
      for (const auto& [name, own] : tensors) {
        stored[name] =
            as_stacks ? checked(*checkpoint, find(*checkpoint, "ranks", name), name, type_sent(own))
                      : mean_over_ranks(*checkpoint, name, own.type(), sharings[name]);
      }
    });
    for (auto& [name, own] : tensors) {
      own = broadcast(communicator_,
                      checkpoint != nullptr ? stored[name] : Tensor::empty(type_sent(own)))
                .wait();
      if (as_stacks) own = select(own, 0, communicator_.rank()).clone();
    }
    assign(states, tensors);
  };
  SavedStates shared = common_;
  std::ranges::copy_if(model_, std::back_inserter(shared),
                       [this](const SavedState& state) { return !is_own(state); });
  hand_out(shared, false);
  hand_out(own_, keeps_own);
  return roles_then != nullptr && !is_same;
}

}  // namespace tutti
