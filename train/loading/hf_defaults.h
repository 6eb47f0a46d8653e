#pragma once

// What follows from `model.hf`, so that a job needs to name little more than the model and the
// data.

#include "core/options/setting.h"

namespace tutti {

/// Takes a whole config before it is resolved. It finds the folder of a repository's name, reads an
/// adapter's settings, and fills in the keys that are left out with those that suit fine-tuning.
Setting with_hf_defaults(Setting config);

/// The steps of a `preprocessor_config.json`.
Setting image_transforms(const Setting& keys);

}  // namespace tutti
