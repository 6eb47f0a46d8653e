#include "dist/codec.h"

#include <fmt/core.h>

#include "core/context.h"
#include "core/ops/elementwise.h"
#include "dist/codecs/built_in.h"
#include "dist/collectives.h"

namespace tutti {
namespace {

class Uncompressed final : public Codec {
  Delivery exchange(Communicator& communicator, const Message& message) const override {
    return {all_reduce(communicator, message.flat).wait()};
  }
  Tensor sum_share(Communicator& communicator, const Tensor& flat) const override {
    return reduce_scatter(communicator, flat).wait();
  }
};

}  // namespace

Tensor Codec::sum_share(Communicator& /*communicator*/, const Tensor& /*flat*/) const {
  refuse("codec", "it cannot leave each rank with a share of the sum");
}

const Codec& uncompressed() {
  static const Uncompressed codec;
  return codec;
}

Registry<Codec>& codecs() {
  static Registry<Codec> registry = [] {
    Registry<Codec> built_in("codec");
    built_in.add({"none", "Sends float32 as it is.", {}},
                 [](const Setting&) { return std::make_unique<Uncompressed>(); });
    add_half_codecs(built_in);
    add_sparse_codecs(built_in);
    add_two_bit_codec(built_in);
    add_power_sgd_codec(built_in);
    return built_in;
  }();
  return registry;
}

Channel::Channel(const Codec& codec, const Packing& packing, int ranks, Backend& backend)
    : codec_(&codec),
      packing_(packing.padded_to(codec.length_multiple(ranks))),
      state_(codec.make_state(packing_, backend)) {
  if (codec.is_lossy())
    residual_ = Variable("sync.residual", packing_.type(), backend, Sharing::per_replica);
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
  for (const Variable& variable : state_) states.push_back({variable});
  if (residual_.defined()) states.push_back({residual_, packing_});
  return states;
}

}  // namespace tutti
