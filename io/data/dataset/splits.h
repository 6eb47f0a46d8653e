#pragma once

// Stratified, grouped, time-ordered and k-fold splits (`data.split`), and balanced sampling.

#include "core/options/option.h"
#include "io/data/dataset/dataset.h"

namespace tutti {

Option split_options();

enum class Part : uint8_t { training, evaluation, unused };

/// Each sample's, under a resolved `data` section that has a `split`. It does not depend on the
/// seed.
std::vector<Part> assign_parts(const Dataset& whole, const Setting& data);

/// A number from 0 for each sample: that of its class, of its rarest label, or for a quantity of
/// its decile. Empty if the targets are of another kind, such as masks.
std::vector<int64_t> strata_of(const Dataset& dataset);

/// Random oversampling: repeats the samples of each class until it has as many as the largest.
std::shared_ptr<const Dataset> balanced(std::shared_ptr<const Dataset> dataset,
                                        const Setting& blamed);

}  // namespace tutti
