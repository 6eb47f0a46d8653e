#include "dist/codecs/built_in.h"

namespace tutti {

Registry<Codec>& codecs() {
  static Registry<Codec> registry = [] {
    Registry<Codec> known("codec");
    known.add({"none", "Sends float32 as it is.", {}},
              [](const Setting&) { return make_uncompressed(); });
    for (const auto add : kBuiltInCodecs) add(known);
    return known;
  }();
  return registry;
}

}  // namespace tutti
