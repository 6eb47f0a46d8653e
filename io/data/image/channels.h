#pragma once

// Changes to a decoded image's channels, at either depth.

#include "io/data/image/image.h"

namespace tutti {

/// Grey or RGB from the other. Grey is weighed as in ITU-R BT.601, which JPEG and Pillow follow
/// too.
Bitmap with_channels(Bitmap bitmap, int64_t channels);

/// An image as it is seen: over white or, if all that is visible is white itself, over black. One
/// without alpha stays as it is, and one that is transparent all over keeps its colours.
Bitmap over_background(Bitmap bitmap);

/// A mask's one channel. Throws a `BadSample` if its labels are in its colours or in its alpha.
Bitmap mask_channel(const Bitmap& stored);

}  // namespace tutti
