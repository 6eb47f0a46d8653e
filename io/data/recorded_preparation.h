#pragma once

// A model that tutti trained records what its inputs and outputs mean. To train it on, new data is
// read so that they mean the same.

#include <optional>

#include "io/data/dataset/dataset.h"

namespace tutti {

struct RecordedPreparation {
  Preparation preparation;
  Setting file;               ///< The key that names the model, to reject.
  bool keeps_outputs = true;  ///< False if its last layer is new.
  /// Whether its last layer gives targets in their own units, and is rescaled to suit the data.
  bool has_own_units = false;
  bool checks_tokenizer = true;
  /// Whether the model is from elsewhere, and only the order of its classes is known.
  bool has_only_classes = false;

  /// What to read a training set with, given how it reads by itself. Nothing if that is right.
  /// Rejects data that cannot mean the same.
  std::optional<Preparation> for_reading(const Dataset& data, const std::string& format) const;
  /// Rejects transforms that normalise otherwise than the model's did.
  void require_normalization(const Setting& transforms) const;
  [[noreturn]] void reject(const std::string& problem) const;
};

/// Those of its evaluation, resolved.
Setting recorded_transforms(const Preparation& preparation);

/// A model's `known` classes, as the data spells them. Empty unless all of the data's are among
/// them.
std::vector<std::string> in_known_order(std::vector<std::string> known,
                                        const std::vector<std::string>& classes);
/// The same, or else the outputs' numbers if the data's classes are named by those.
std::vector<std::string> order_of_outputs(const std::vector<std::string>& known,
                                          const std::vector<std::string>& classes);
/// Whether the data names a class that the model does not. Numbers may stand for any.
bool are_other_classes(const std::vector<std::string>& known,
                       const std::vector<std::string>& classes);
/// The data with its classes in that order. Throws an `InputError` if it has as many under other
/// names.
std::shared_ptr<const Dataset> with_known_order(std::shared_ptr<const Dataset> data,
                                                const std::vector<std::string>& known);

/// The file with the record, in a folder for transformers or PEFT.
inline constexpr const char* kPreparationFile = "tutti_preparation.json";
/// That record. The folder has the tokenizer, and a last layer with the targets' scale folded in.
Preparation as_recorded_in_folder(Preparation preparation);

}  // namespace tutti
