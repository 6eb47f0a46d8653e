#pragma once

// A config's `data` section, and the pipelines that it describes.

#include <optional>

#include "io/data/pipeline.h"
#include "io/data/recorded_preparation.h"

namespace tutti {

Option data_options();
/// Whether a source's samples are decoded or parsed, which takes time and may find one bad. Those
/// of arrays and streams of tokens are only copied.
bool parses_samples(const Setting& source);
/// The number that its `workers` stands for.
int loader_workers(const Setting& data);

/// Whether some of `train` is for evaluation.
bool sets_samples_aside(const Setting& data);

/// What the model can take.
struct ModelLimits {
  TextLimits text;
  bool takes_embeddings = true;
  std::optional<RecordedPreparation> recorded;
  bool takes_nan_targets = false;
};

struct JobData {
  Pipeline training;
  /// Of `eval` or, without one, of what is set aside. It has the training set's
  /// fields.
  std::optional<Pipeline> evaluation;
  Preparation preparation;
};

/// Opens a resolved `data` section, under the indexes' version of the rules if they have one.
JobData open_data(const Setting& data, uint64_t seed, Indexes* indexes = nullptr,
                  ModelLimits limits = {});
/// Opens its evaluation set alone, for a model that was trained with a preparation, if that is
/// known.
std::optional<Pipeline> evaluation_pipeline(const Setting& data,
                                            const Preparation* preparation = nullptr,
                                            Indexes* indexes = nullptr,
                                            const std::vector<std::string>& known_classes = {});
/// The fingerprint of the part of `train` that is trained on.
std::string training_fingerprint(const Setting& data, const Preparation& preparation,
                                 Indexes* indexes = nullptr);

}  // namespace tutti
