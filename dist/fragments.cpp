#include "dist/fragments.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"
#include "dist/collectives.h"

namespace tutti {

Fragments::Fragments(Variables weights, const FragmentPlan& plan, const Codec& codec,
                     const Topology& topology, const std::shared_ptr<Arena>& arena)
    : weights_(std::move(weights)), plan_(plan), topology_(&topology) {
  Backend& backend = arena->backend();
  for (int part = 0; part < plan.parts; ++part) {
    const ModulePath path(fmt::format("fragment {}", part));
    const Packing packing = Packing::part_of(weights_, part, plan.parts);
    if (packing.length == 0) continue;  // It is all in other shards.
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
  fragment.capture.emplace(
      graph_of([&] { fragment.sent.assign(fragment.channel.packing().pack(weight_values())); }),
      arena);
  fragment.merge.emplace(graph_of([&] { trace_merge(fragment); }), arena);
  if (!topology_->is_leader()) return;
  // An exchange that spans steps needs memory that they leave alone.
  fragment.exchange.emplace(graph_of([&] { trace_exchange(fragment); }),
                            streams() ? std::make_shared<Arena>(arena->backend()) : arena);
}

void Fragments::trace_exchange(const Fragment& fragment) const {
  const Tensor total = fragment.channel.sum(topology_->leaders(), fragment.sent - fragment.anchor);
  Tensor move = total * (1.0 / topology_->replicas());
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
    if (!fragment.exchange) continue;
    bytes += bytes_to_send(fragment.exchange->graph());
    if (streams()) {
      fragment.exchange->run_phase(0);
      flights_.push_back({&*fragment.exchange, steps, 1});
    } else {
      fragment.exchange->run();
    }
  }
  return bytes;
}

// An exchange's phases are spread evenly over the delay. They go by the count of steps, and never
// by what has arrived, so that all ranks start their collectives in one order.
void Fragments::fly(int64_t steps) {
  for (Flight& flight : flights_) {
    const int64_t age = std::min(steps - flight.started, plan_.delay);
    const int64_t due = 1 + ((flight.exchange->phase_count() - 1) * age / plan_.delay);
    while (flight.phases_done < due) flight.exchange->run_phase(flight.phases_done++);
  }
  std::erase_if(flights_, [](const Flight& flight) {
    return flight.phases_done == flight.exchange->phase_count();
  });
}

void Fragments::settle() { fly(INT64_MAX); }

int64_t Fragments::merge(int64_t sent_at) {
  int64_t bytes = 0;
  for (Fragment& fragment : fragments_) {
    if (!is_due(fragment.part, sent_at)) continue;
    fragment.merge->run();
    bytes += bytes_to_send(fragment.merge->graph());
  }
  return bytes;
}

int64_t Fragments::bytes_per_step() const {
  int64_t bytes = 0;
  for (const Fragment& fragment : fragments_) {
    bytes += bytes_to_send(fragment.merge->graph()) +
             (fragment.exchange ? bytes_to_send(fragment.exchange->graph()) : 0);
  }
  return bytes / plan_.period;
}

int64_t Fragments::scratch_bytes() const {
  size_t bytes = 0;
  for (const Fragment& fragment : fragments_) {
    if (!streams()) bytes += fragment.sent.type().bytes();
    if (streams() && fragment.exchange) bytes += fragment.exchange->arena_bytes();
  }
  return static_cast<int64_t>(bytes);
}

SavedStates Fragments::state() const {
  SavedStates states;
  for (const Fragment& fragment : fragments_) {
    const Packing& packing = fragment.channel.packing();
    states.push_back({fragment.anchor, packing});
    if (fragment.momentum.defined()) states.push_back({fragment.momentum, packing});
    if (streams()) states.push_back({fragment.sent, packing});
    for (SavedState& state : fragment.channel.state()) states.push_back(std::move(state));
  }
  return states;
}

}  // namespace tutti
