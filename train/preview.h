#pragma once

#include "train/job.h"

namespace tutti {

/// A PNG file of the first batch's first images, as they are augmented, each beside any mask. The
/// samples are floats [C, H, W].
std::string preview_png(const Job& job, int most_images);

}  // namespace tutti
