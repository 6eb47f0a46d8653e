#pragma once

#include "io/data/dataset.h"

namespace tutti {

/// A classification task that needs no files. Each class has a fixed pattern of signs, and a sample
/// is its class's pattern under noise. The seed chooses the samples but not the patterns, so two
/// seeds make a training set and an evaluation set.
void add_synthetic_formats(Registry<Dataset>& formats);

}  // namespace tutti
