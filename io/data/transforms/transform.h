#pragma once

// The interfaces of preprocessing and data augmentation (crops, flips, mixup, CutMix), and their
// registry. A `Pipeline` applies them.

#include <cstddef>
#include <optional>
#include <utility>

#include "core/base/philox.h"
#include "core/options/registry.h"
#include "io/data/dataset/dataset.h"

#pragma GCC visibility push(default)
namespace tutti {

/// A function of one sample's field. It is built for the field that it will get, and rejects its
/// settings then if they do not fit.
class Transform {
 public:
  explicit Transform(Field output) : output_(std::move(output)) {}
  virtual ~Transform() = default;

  const Field& output() const { return output_; }
  /// `random` is this transform's own stream for this sample and epoch. Without one, a random
  /// transform is deterministic, as in evaluation. The buffers do not overlap. Many threads call
  /// this at once.
  virtual void apply(const std::byte* in, std::byte* out,
                     const std::optional<RandomStream>& random) const = 0;

 private:
  Field output_;
};

/// A transform that moves pixels and nothing else. It moves masks alike, and at the front of a list
/// it takes images of any size before they are decoded.
class Reframing : public Transform {
 public:
  /// Throws a `BadSample` if the image does not suit it.
  virtual void reframe(Framing& framing, const std::optional<RandomStream>& random) const = 0;
  void apply(const std::byte* in, std::byte* out,
             const std::optional<RandomStream>& random) const final;

 protected:
  /// Takes the result's height and width, which are 0 if they vary.
  Reframing(const Setting& settings, const Field& input, std::pair<int64_t, int64_t> size);

 private:
  Field input_;
};

/// A transform that may turn, shear or shift an image within its frame.
class Warping : public Transform {
 public:
  using Transform::Transform;

  /// Does to a mask of the image's size what `apply` does with the same random numbers.
  virtual void move_labels(int64_t* labels, const RandomStream& random) const = 0;
};

/// A transform that blends a sample with another, after all the other transforms. The loss is then
/// blended from both samples' targets.
class Mixing : public Transform {
 public:
  using Transform::Transform;

  /// Of several in a list, the first that chooses a sample has it.
  virtual bool chooses(const RandomStream& random) const = 0;
  /// Returns the partner's weight in what `own` becomes.
  virtual float mix(std::byte* own, const std::byte* partner, const RandomStream& random) const = 0;
  /// Copies a sample, which has no partner here.
  void apply(const std::byte* in, std::byte* out,
             const std::optional<RandomStream>& random) const final;
};

using Transforms = Registry<Transform, const Field&>;
/// The choices for `data.transforms`.
Transforms& transforms();

}  // namespace tutti
#pragma GCC visibility pop
