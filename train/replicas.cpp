#include "train/replicas.h"

#include <fmt/core.h>

#include "core/ops.h"
#include "dist/collectives.h"
#include "train/agreement.h"

namespace tutti {
namespace {

Tensor on_host(const Variable& variable) { return variable.data().to(cpu_backend()); }

NamedTensors named(const Variables& variables) {
  NamedTensors tensors;
  for (const Variable& variable : variables) tensors[variable.name()] = on_host(variable);
  return tensors;
}

const Tensor& stored(const Checkpoint& checkpoint, const std::string& group,
                     const std::string& name, const TensorType& type) {
  const auto tensors = checkpoint.groups.find(group);
  if (tensors == checkpoint.groups.end() || !tensors->second.contains(name)) {
    throw InputError(fmt::format("the checkpoint of step {} has no '{}'", checkpoint.step, name));
  }
  const Tensor& tensor = tensors->second.at(name);
  if (tensor.type() != type) {
    throw InputError(fmt::format("'{}' is {} in the checkpoint of step {}, but {} here", name,
                                 to_string(tensor.type()), checkpoint.step, to_string(type)));
  }
  return tensor;
}

TensorType stacked(TensorType type, int ranks) {
  type.shape.insert(type.shape.begin(), ranks);
  return type;
}

}  // namespace

void load_group(const Checkpoint& checkpoint, const std::string& group,
                const Variables& variables) {
  for (const Variable& variable : variables)
    variable.assign(stored(checkpoint, group, variable.name(), variable.type()));
}

Replicas::Replicas(Variables model, Variables training, Communicator& communicator, bool active)
    : model_(std::move(model)),
      training_(std::move(training)),
      communicator_(communicator),
      active_(active) {
  for (const Variables* group : {&model_, &training_}) {
    for (const Variable& variable : *group) {
      if (variable.sharing() != Sharing::replicated && communicator.size() > 1)
        own_.push_back(variable);
    }
  }
}

void Replicas::with_consensus(const std::function<void()>& work) const {
  const auto sum_over_active = [this](const Tensor& x) {
    return all_reduce(communicator_, active_ ? x : zeros(x.type()).clone()).wait();
  };
  const double voices = sum_over_active(Tensor::scalar(1, DType::float64)).item().real();
  Tensors kept;
  for (const Variable& variable : own_) {
    kept.push_back(on_host(variable).clone());
    variable.assign(sum_over_active(kept.back()) / voices);
  }
  work();
  for (size_t i = 0; i < own_.size(); ++i) own_[i].assign(kept[i]);
}

void Replicas::gather(const std::function<void(std::map<std::string, NamedTensors>)>& save) const {
  std::map<std::string, NamedTensors> groups;
  for (const Variable& variable : own_) {
    groups["ranks"][variable.name()] =
        all_gather(communicator_, unsqueeze(on_host(variable), 0)).wait();
  }
  with_consensus([&] {
    together(communicator_, [&] {
      if (communicator_.rank() > 0) return;
      groups["model"] = named(model_);
      groups["training"] = named(training_);
      save(std::move(groups));
    });
  });
}

void Replicas::distribute(const Checkpoint* checkpoint) const {
  Tensors stacks;
  together(communicator_, [&] {
    if (checkpoint == nullptr) return;
    load_group(*checkpoint, "model", model_);
    load_group(*checkpoint, "training", training_);
    if (checkpoint->world_size != communicator_.size()) return;
    for (const Variable& variable : own_) {
      stacks.push_back(stored(*checkpoint, "ranks", variable.name(),
                              stacked(variable.type(), communicator_.size())));
    }
  });
  for (const Variables* group : {&model_, &training_}) {
    for (const Variable& variable : *group)
      variable.assign(broadcast(communicator_, on_host(variable)).wait());
  }
  if (broadcast(communicator_, stacks.empty() ? "" : "stacks").empty()) return;
  for (size_t i = 0; i < own_.size(); ++i) {
    const Tensor stack =
        stacks.empty() ? Tensor::empty(stacked(own_[i].type(), communicator_.size())) : stacks[i];
    own_[i].assign(select(broadcast(communicator_, stack).wait(), 0, communicator_.rank()));
  }
}

}  // namespace tutti
