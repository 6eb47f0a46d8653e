#pragma once

// What the built-in transforms share.

#include <limits>
#include <memory>

#include "core/graph/tensor.h"
#include "core/options/construct.h"
#include "io/data/image/render.h"
#include "io/data/transforms/transform.h"

namespace tutti {

void add_value_transforms(Transforms& registry);
void add_geometric_transforms(Transforms& registry);
void add_color_jitter(Transforms& registry);
void add_affine_transforms(Transforms& registry);
void add_augmentation_policies(Transforms& registry);
void add_occluding_transforms(Transforms& registry);

/// The name of the transform that a pipeline fits to its samples.
inline constexpr const char* kStandardize = "standardize";
inline constexpr const char* kToTensor = "to_tensor";
/// Whether an implied `to_tensor` goes after this transform, and not before it.
bool prefers_pixels(const Setting& step);

/// Whether it is `normalize` or `standardize`.
bool normalizes(const Setting& step);
/// Whether a list of transforms begins with one of those.
bool begins_by_normalizing(const Setting& steps);

/// The transform from a field that `is_downcast` to float32.
std::shared_ptr<const Transform> downcast(const Field& input);

/// One transform that does the work of two in a single pass, or null if there is none.
std::shared_ptr<const Transform> fused(const Transform& first, const Transform& second);

/// If a transform takes bytes [H, W, C] and only looks each up and moves the channels first: its
/// table, float32 [C, 256].
Tensor levels_of(const Transform& transform);

/// A field as an image. Decoded pixels have their channels last, and any other field has its height
/// and width last.
Raster raster_of(const Field& field, const std::byte* data = nullptr);
/// Rejects the settings if the field has no height and width.
Region region_of(const Setting& settings, const Field& field);

Option mask_fill_option();
Option probability_option(std::string help, double fallback);
/// A list of a least and a greatest number, both above 0.
Option range_option(std::string name, std::string help, double most, double from, double to);

/// A stream's words one after another, as the standard library's distributions take them.
class Drawing {
 public:
  using result_type = uint32_t;
  static constexpr uint32_t min() { return 0; }
  static constexpr uint32_t max() { return std::numeric_limits<uint32_t>::max(); }

  explicit Drawing(const RandomStream& stream, uint64_t first_block = 0)
      : stream_(stream), next_(4 * first_block) {}

  uint32_t operator()() {
    if (next_ % 4 == 0) block_ = stream_.block(next_ / 4);
    return block_[next_++ % 4];
  }
  double uniform(double low = 0, double high = 1) {
    return low + ((high - low) * (*this)() * 0x1p-32);
  }
  int64_t below(int64_t count) { return (*this)() % count; }

 private:
  RandomStream stream_;
  uint64_t next_;
  PhiloxBlock block_{};
};

/// A region with a fraction of the area in `scale` and a width over height in `ratio`, drawn as
/// torchvision does: nothing, if ten tries do not fit.
std::optional<Region> draw_region(Drawing& draw, int64_t height, int64_t width,
                                  const std::vector<double>& scale,
                                  const std::vector<double>& ratio);

}  // namespace tutti
