#pragma once

// A model that tutti trained records what its inputs and outputs mean. To train it on, new data is
// read so that they mean the same.

#include <optional>

#include "io/data/dataset/dataset.h"

namespace tutti {

struct RecordedPreparation {
  Preparation preparation;
  Setting file;               ///< The key that names the model, to reject.
  bool keeps_outputs = true;  ///< False if it has a new head or other new layers.

  /// What to read a training set with, given how it reads by itself. Nothing if that is right.
  /// Rejects data that cannot mean the same.
  std::optional<Preparation> for_reading(const Dataset& data, const std::string& format) const;
  /// Rejects transforms that leave out the model's normalisation.
  void require_normalization(const Setting& transforms) const;
  [[noreturn]] void reject(const std::string& problem) const;
};

}  // namespace tutti
