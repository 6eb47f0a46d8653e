#pragma once

// Opens the raw files that `tutti predict` is given.

#include <filesystem>
#include <vector>

#include "io/data/pipeline.h"

namespace tutti {

/// The inputs in files that need have no targets, prepared as the model's evaluation set was.
/// `given` is a map of keys that say how a table is saved, such as `decimal`.
Pipeline prediction_pipeline(const Preparation& preparation,
                             const std::vector<std::filesystem::path>& files, const Setting& given,
                             OnError on_error, Indexes* indexes);

}  // namespace tutti
