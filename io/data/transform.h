#pragma once

#include <cstddef>
#include <optional>
#include <utility>

#include "core/options/registry.h"
#include "core/philox.h"
#include "io/data/dataset.h"

namespace tutti {

/// A function of one sample's field. It is built for the field that it will get, and rejects its
/// settings then if they do not fit.
class Transform {
 public:
  explicit Transform(Field output) : output_(std::move(output)) {}
  virtual ~Transform() = default;

  const Field& output() const { return output_; }
  /// Whether an image comes out with its pixels in other places.
  virtual bool moves_pixels() const { return false; }
  /// `random` is this transform's own stream for this sample and epoch. Without one, a random
  /// transform takes its fixed form. The buffers do not overlap. Many threads call this at once.
  virtual void apply(const std::byte* in, std::byte* out,
                     const std::optional<RandomStream>& random) const = 0;

 private:
  Field output_;
};

/// `to_tensor`, `normalize`, `random_crop` and `horizontal_flip`.
Registry<Transform, const Field&>& transforms();

}  // namespace tutti
