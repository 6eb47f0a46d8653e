#include "dist/fragments.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"
#include "dist/collectives.h"
#include "dist/rollback.h"

namespace tutti {

Fragments::Fragments(Variables weights, const FragmentPlan& plan, const Codec& codec,
                     const Topology& topology, const std::shared_ptr<Arena>& arena)
    : weights_(std::move(weights)), plan_(plan), topology_(&topology) {
  Backend& backend = arena->backend();
  for (int part = 0; part < plan.parts; ++part) {
    const ModulePath path(fmt::format("fragment {}", part));
    const Packing packing = Packing::part_of(weights_, part, plan.parts);
    Fragment fragment{part, Channel(codec, packing, topology.replicas(), backend)};
    const TensorType type = fragment.channel.packing().type();
    fragment.anchor = Variable("sync.anchor", type, backend);
    fragment.sent = Variable("sync.sent", type, backend, Sharing::per_replica);
    if (plan.outer_momentum > 0) fragment.momentum = Variable("sync.outer_momentum", type, backend);
    compile(fragment, arena);
    fragments_.push_back(std::move(fragment));
  }
}

void Fragments::compile(Fragment& fragment, const std::shared_ptr<Arena>& arena) const {
  const auto graph_of = [](const std::function<void()>& work) {
    Trace trace;
    work();
    return trace.finish({});
  };
  const bool is_held = fragment.channel.packing().length > 0;
  fragment.capture.emplace(
      graph_of([&] {
        if (is_held) fragment.sent.assign(fragment.channel.packing().pack(weight_values()));
      }),
      arena);
  fragment.merge.emplace(graph_of([&] {
                           if (is_held) trace_merge(fragment);
                         }),
                         arena);
  // An exchange that spans steps needs memory that they leave alone.
  fragment.arena = streams() ? std::make_shared<Arena>(arena->backend()) : arena;
  fragment.exchange.emplace(graph_of([&] {
                              if (is_held && topology_->is_leader()) trace_exchange(fragment);
                              Consensus* consensus = topology_->world().consensus();
                              if (consensus == nullptr) return;
                              Variables changed{fragment.anchor, fragment.momentum};
                              for (const SavedState& state : fragment.channel.state())
                                changed.push_back(state.variable);
                              undo_unless(commit(*consensus), changed);
                            }),
                            fragment.arena);
}

void Fragments::trace_exchange(const Fragment& fragment) const {
  Tensor change = fragment.sent - fragment.anchor;
  if (plan_.weight != 1) change = change * plan_.weight;
  Tensor move = fragment.channel.sum(topology_->leaders(), change) * (1.0 / topology_->replicas());
  if (fragment.momentum.defined()) {
    fragment.momentum.assign((fragment.momentum * plan_.outer_momentum) + move);
    move = move + (fragment.momentum * plan_.outer_momentum);
  }
  fragment.anchor.assign(fragment.anchor + (move * plan_.outer_rate));
}

void Fragments::trace_merge(const Fragment& fragment) const {
  const Packing& packing = fragment.channel.packing();
  Tensors weights = weight_values();
  Tensor merged = broadcast(topology_->group(), fragment.anchor).wait();
  if (streams()) merged = merged + (packing.pack(weights) - fragment.sent);
  packing.unpack(merged, weights);
  for (const Piece& piece : packing.pieces) weights_[piece.tensor].assign(weights[piece.tensor]);
}

void Fragments::begin() {
  for (Fragment& fragment : fragments_) {
    if (fragment.channel.packing().length == 0) continue;
    fragment.capture->run();
    fragment.anchor.assign(fragment.sent);
  }
}

bool Fragments::is_due(int part, int64_t steps) const {
  const int64_t offset = ceil_div((part + 1) * plan_.period, plan_.parts);
  return steps >= offset && (steps - offset) % plan_.period == 0;
}

int64_t Fragments::after_step(int64_t steps) {
  if (!streams()) {
    const int64_t bytes = send(steps);
    return bytes + merge(steps);
  }
  fly(steps);
  // With a delay of a whole period, a fragment is merged and sent again at the same step.
  const int64_t bytes = merge(steps - plan_.delay);
  return bytes + send(steps);
}

int64_t Fragments::send(int64_t steps) {
  int64_t bytes = 0;
  for (Fragment& fragment : fragments_) {
    if (!is_due(fragment.part, steps)) continue;
    fragment.capture->run();
    bytes += bytes_to_send(fragment.exchange->graph());
    if (!streams()) {
      fragment.exchange->run();
      note_exchange(fragment);
      continue;
    }
    Flight& flight = flights_.emplace_back(Flight{&fragment, steps});
    if (fragment.exchange->phase_count() > 1) fragment.exchange->run_phase(flight.phases_done++);
  }
  return bytes;
}

void Fragments::note_exchange(const Fragment& fragment) {
  const Consensus* consensus = topology_->world().consensus();
  if (consensus != nullptr && consensus->has_failed()) unexchanged_.insert(fragment.part);
}

// An exchange's phases are spread evenly over the delay. They go by the count of steps, and never
// by what has arrived, so that all ranks start their collectives in one order. The last, which has
// any commit, comes at the end of the delay however many a rank has.
void Fragments::fly(int64_t steps) {
  for (Flight& flight : flights_) {
    Program& exchange = *flight.fragment->exchange;
    const int64_t age = std::min(steps - flight.started, plan_.delay);
    const int64_t last = exchange.phase_count() - 1;
    const int64_t due =
        age == plan_.delay ? last + 1 : std::min(1 + (last * age / plan_.delay), last);
    while (flight.phases_done < due) exchange.run_phase(flight.phases_done++);
    if (age == plan_.delay) note_exchange(*flight.fragment);
  }
  std::erase_if(flights_,
                [&](const Flight& flight) { return steps - flight.started >= plan_.delay; });
}

void Fragments::repeat(const std::set<int>& parts) {
  unexchanged_.clear();
  for (const int part : parts) {
    Fragment& fragment = fragments_.at(part);
    fragment.capture->run();
    fragment.exchange->run();
    note_exchange(fragment);
    if (unexchanged_.contains(part)) continue;
    fragment.merge->run();
    // The merge that is still due at the end of the delay then changes nothing.
    if (streams()) fragment.capture->run();
  }
}

void Fragments::settle() { fly(INT64_MAX); }

int64_t Fragments::merge(int64_t sent_at) {
  int64_t bytes = 0;
  for (Fragment& fragment : fragments_) {
    if (!is_due(fragment.part, sent_at) || unexchanged_.contains(fragment.part)) continue;
    fragment.merge->run();
    bytes += bytes_to_send(fragment.merge->graph());
  }
  return bytes;
}

int64_t Fragments::bytes_per_step() const {
  int64_t bytes = 0;
  for (const Fragment& fragment : fragments_) {
    bytes += bytes_to_send(fragment.merge->graph()) + bytes_to_send(fragment.exchange->graph());
  }
  return bytes / plan_.period;
}

int64_t Fragments::scratch_bytes() const {
  size_t bytes = 0;
  for (const Fragment& fragment : fragments_) {
    bytes += streams() ? fragment.exchange->arena_bytes() : fragment.sent.type().bytes();
  }
  return static_cast<int64_t>(bytes);
}

void Fragments::release_scratch() {
  unexchanged_.clear();
  for (const Fragment& fragment : fragments_) {
    if (streams()) fragment.arena->release();
    fragment.sent.load(LazyTensor::zeros(fragment.sent.type()));
  }
}

SavedStates Fragments::state() const {
  SavedStates states;
  for (const Fragment& fragment : fragments_) {
    const Packing& packing = fragment.channel.packing();
    if (packing.length == 0) continue;
    states.push_back({fragment.anchor, packing});
    if (fragment.momentum.defined()) states.push_back({fragment.momentum, packing});
    if (streams()) states.push_back({fragment.sent, packing});
    for (SavedState& state : fragment.channel.state()) states.push_back(std::move(state));
  }
  return states;
}

}  // namespace tutti
