#pragma once

// A model records how each job split its data, so that no later one evaluates it on samples that it
// was trained on.

#include <optional>

#include "io/data/recorded_preparation.h"

namespace tutti {

/// Of a resolved `data` section whose training set has that fingerprint, but without its path.
SplitRecord record_of_split(const Setting& data, const std::string& fingerprint);

/// Rejects a split, whose record is `given`, that may set aside samples which the `earlier` jobs
/// trained a `model` on.
void require_unseen_split(const Setting& data, const SplitRecord& given,
                          const std::vector<SplitRecord>& earlier, std::string_view model);

/// Those of the jobs that trained the model for these targets before, and then this one's. Rejects
/// a split that may set aside samples which one of them trained on.
std::vector<SplitRecord> checked_splits(const Setting& data, const Dataset& whole,
                                        const Preparation& given,
                                        const std::optional<RecordedPreparation>& recorded);

}  // namespace tutti
