#include "dist/codec.h"

#include <fmt/core.h>

#include "core/graph/context.h"
#include "core/ops/elementwise.h"
#include "dist/collectives.h"

namespace tutti {
namespace {

class Uncompressed final : public Codec {
  Delivery exchange(Communicator& communicator, const Message& message) const override {
    return {all_reduce(communicator, message.flat).wait()};
  }
  Tensor sum_shard(Communicator& communicator, const Tensor& flat) const override {
    return reduce_scatter(communicator, flat).wait();
  }
};

}  // namespace

Tensor Codec::sum_shard(Communicator& /*communicator*/, const Tensor& /*flat*/) const {
  refuse("codec", "it cannot leave each rank with a shard of the sum");
}

std::unique_ptr<Codec> make_uncompressed() { return std::make_unique<Uncompressed>(); }

const Codec& uncompressed() {
  static const Uncompressed codec;
  return codec;
}

Channel::Channel(const Codec& codec, const Packing& packing, int ranks, Backend& backend)
    : codec_(&codec),
      packing_(packing.padded_to(codec.length_multiple(ranks))),
      state_(codec.make_state(packing_, backend)) {
  if (codec.is_lossy())
    residual_ = Variable("sync.residual", packing_.type(), backend, Sharing::per_replica);
  if (packing.pieces.empty() || !packing.pieces[0].shard_range) return;
  // The ranks of a group have different state, each for its own shards.
  const ShardRange& first = *packing.pieces[0].shard_range;
  for (const Variable& variable : state_) {
    variable.rename(
        fmt::format("{}.shard_{}_{}", variable.name(), packing.pieces[0].name, first.first));
    variable.set_shard_range(ShardRange{variable.type(), 0, variable.type().count()});
  }
}

Tensor Channel::sum(Communicator& communicator, const Tensor& flat) const {
  if (flat.type() != packing_.type()) {
    refuse("channel", fmt::format("it carries {}, not {}", to_string(packing_.type()),
                                  to_string(flat.type())));
  }
  if (!codec_->is_lossy()) {
    return communicator.size() == 1 ? flat
                                    : codec_->exchange(communicator, {flat, packing_, state_}).sum;
  }
  const Codec::Delivery delivery =
      codec_->exchange(communicator, {flat + residual_, packing_, state_});
  residual_.assign(delivery.unsent);
  return delivery.sum;
}

SavedStates Channel::state() const {
  SavedStates states;
  for (const Variable& variable : state_)
    states.push_back({.variable = variable, .may_be_absent = true});
  if (residual_.defined()) states.push_back({residual_, packing_});
  return states;
}

}  // namespace tutti
