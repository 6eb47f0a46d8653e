#pragma once

// What a training set's labels mean to the loss, where being in its range does not settle that.

#include "io/data/dataset/dataset.h"
#include "models/losses/loss.h"

namespace tutti {

/// Throws an `InputError` if only one class is left to learn, or if `ignore_index` would leave out
/// another label than the one that it spells.
void require_meaningful_labels(const Dataset& dataset, size_t field, const TargetRange& range,
                               bool has_teacher);

/// Whether targets of yes or no write no as -1, as those of a hinge loss may.
bool spells_no_as_minus_one(const Dataset& dataset, size_t field, const TargetRange& range);

/// The place of the one of two classes that says yes, if their names tell.
std::optional<size_t> evident_positive(const std::vector<std::string>& names);

}  // namespace tutti
