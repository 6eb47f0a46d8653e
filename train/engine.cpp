#include "train/engine.h"

#include <algorithm>
#include <iterator>

#include "autograd/model_source.h"
#include "train/planning/setup.h"

namespace tutti {

Engine::Engine(const Job& job, const RankContext& rank, Reporter& reporter)
    : job_(job), rank_(rank), reporter_(reporter) {
  if (rank.group == nullptr) return;
  // The group is the replica, whatever its size.
  SyncPlan& sync = plan_.sync;
  sync.group_size = rank.hosts.size();
  if (!sync.has_groups()) sync.shards_parameters = sync.shards_optimizer = false;
}

/// Returns the label of each rank's group, in the job that is to be planned for.
std::vector<int> Engine::join_ranks(const std::vector<int>& hosts) {
  const bool holds_shards = plan_.sync.shards_groups();
  if (ReplicaGroup* group = rank_.group) {
    if (holds_shards) group->hold_shards();
    host_topology_.emplace(*hosts_, std::vector<int>(hosts.size()), holds_shards);
    const int size = hosts_->size();
    return consecutive_labels(group->welcome().expected.ranks() / size * size, size);
  }
  std::vector<int> groups;
  together(*hosts_, [&] { groups = job_.group_labels(hosts); });
  topology_.emplace(*devices_, groups, holds_shards);
  if (devices_ != hosts_) host_topology_.emplace(*hosts_, groups, holds_shards);
  return groups;
}

void Engine::prepare(const std::function<void()>& load_resumed) {
  const std::vector<int> hosts = host_labels(*hosts_);
  std::vector<int> groups = join_ranks(hosts);
  const Topology& topology = host_topology_ ? *host_topology_ : *topology_;
  if (!load_resumed)
    are_sources_alike_ = load_pretrained(*job_.task, topology.holds_shards(), *hosts_, reporter_);
  together(*hosts_, [&] {
    if (load_resumed && hosts_->rank() == 0) load_resumed();
  });
  encode_frozen_weights(*job_.task, *hosts_);

  const RunExtras extras{.evaluates = job_.evaluation.has_value()};
  const Cluster cluster{static_cast<int>(groups.size()),
                        static_cast<int>(std::ranges::count(hosts, 0))};
  const MemoryFit fit(agreed_budget(job_.memory, rank_.memory_bytes, *hosts_), cluster,
                      arena_->backend(), extras);
  plan_.config = agreed_step(plan_, fit, *hosts_, reporter_);
  if (plan_.config.autotunes) agree_on_tuning(plan_, cluster, arena_->backend(), *hosts_);
  if (rank_.group != nullptr && groups.size() == 1) groups.push_back(1);  // Others may join.
  together(*hosts_, [&] {
    job_.require_separable(plan_, groups);
    build_step(fit, extras);
    job_.require_batch_statistics(step(), step().topology().world().size());
    if (job_.evaluation) evaluator();
  });
  spread_state(topology);
}

void Engine::build_step(const MemoryFit& fit, const RunExtras& extras) {
  if (rank_.group != nullptr) {
    steps_.emplace(plan_, job_.step.micro_batches, *rank_.group, *devices_, arena_);
  } else {
    step_.emplace(plan_, *topology_, arena_);
  }
  // The ranks need about the same, and rank 0 most.
  const MemoryEstimate memory = estimate_step(step(), *arena_, extras).memory;
  const int64_t spare = fit.budget().bytes - memory.total();
  if (hosts_->rank() == 0 && spare < 0) {
    step_.reset();
    steps_.reset();
    throw InputError(fit.explain_shortage(plan_, memory.total()));
  }
  step().prepare_all_lengths();

  // Activations grow with the samples. Accumulating takes another copy of the gradients, and half
  // of the rest is kept in hand. A loss that gathers the batch cannot be accumulated at all.
  const int64_t room = std::max<int64_t>(spare - memory.model, 0) / 2;
  const double growth =
      1 + (static_cast<double>(room) / static_cast<double>(memory.activations + 1));
  const auto planned =
      static_cast<double>(step().plan().micro_batch_size(step().topology().world().size()));
  const auto batch = static_cast<double>(job_.sampler.batch_size(0));
  const bool is_whole = job_.task->gathers_batch() && !plan_.sync.allows_local_loss;
  most_samples_ = static_cast<int64_t>(is_whole ? batch : std::min(planned * growth, batch));
}

void Engine::spread_state(const Topology& topology) {
  state_.emplace(job_.task->model(), step().constant(), step().state(), topology,
                 hosts_->rank() < job_.sampler.batch_size(0));
}

Evaluator& Engine::evaluator() {
  if (evaluator_) return *evaluator_;
  eval_.micro_batches = step().plan().config.micro_batches;
  return evaluator_.emplace(*job_.task, job_.metrics, job_.evaluation.value(), eval_, *hosts_,
                            *devices_, arena_);
}

void Engine::await_device() const {
  arena_->backend().stream().synchronize();
  poll_devices();
}

Standing Engine::standing() const {
  Facts facts = job_.shared_facts();
  if (job_.sync.shards_parameters || job_.sync.shards_optimizer)
    facts["the ranks of a group, which hold its shards"] = std::to_string(rank_.hosts.size());
  for (const Variable& stored : stored_of(job_.task->model().state()))
    facts["stored " + stored.name()] = to_string(stored.type());
  return {.most_samples = most_samples_,
          .most_ranks = plan_.sync.has_local_steps() ? job_.sampler.batch_size(0) : INT64_MAX,
          .facts = facts};
}

void Engine::regroup(const Roll& roll) {
  evaluator_.reset();
  state_.reset();
  steps_->switch_to(roll);
  const ElasticWorld& world = steps_->world();
  hosts_ = &world.host_topology().world();
  devices_ = &world.device_topology().world();

  // A newcomer has read for itself whatever stays in the model's source.
  const Module& model = job_.task->model();
  Variables given = model.state();
  std::erase_if(given, [&](const Variable& own) { return model.source().kept(own).defined(); });
  given = stored_of(given);
  std::ranges::transform(step().state(), std::back_inserter(given), &SavedState::variable);
  rank_.group->copy_to_newcomers(roll, given);
  spread_state(world.host_topology());
}

}  // namespace tutti
