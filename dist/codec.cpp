#include "dist/codec.h"

#include <fmt/core.h>

#include "core/context.h"
#include "dist/codecs/fp16.h"
#include "dist/collectives.h"

namespace tutti {
namespace {

class Uncompressed : public Codec {
  Tensor exchange(Communicator& communicator, const Tensor& flat) const override {
    return all_reduce(communicator, flat).wait();
  }
};

}  // namespace

Tensor Codec::sum(Communicator& communicator, const Tensor& flat) const {
  const int64_t multiple = length_multiple(communicator.size());
  if (flat.dtype() != DType::float32 || flat.rank() != 1 || flat.count() % multiple != 0) {
    refuse("codec", fmt::format("expected flat float32 with a multiple of {} elements, but got {}",
                                multiple, to_string(flat.type())));
  }
  return communicator.size() == 1 ? flat : exchange(communicator, flat);
}

Registry<Codec>& codecs() {
  static Registry<Codec> registry = [] {
    Registry<Codec> built_in("codec");
    built_in.add({"none", "Sends float32 as it is.", {}},
                 [](const Setting&) { return std::make_unique<Uncompressed>(); });
    add_fp16(built_in);
    return built_in;
  }();
  return registry;
}

}  // namespace tutti
