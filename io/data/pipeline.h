#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/options/option.h"
#include "io/data/dataset.h"
#include "io/data/transform.h"

namespace tutti {

/// A dataset with transforms on its first input: the samples as the model sees them. Copies share
/// the data.
class Pipeline {
 public:
  /// Room for what passes between transforms. Each thread needs its own.
  using Scratch = std::array<std::vector<std::byte>, 2>;

  /// `steps` is a resolved list of transforms. Without a seed, each takes its fixed form.
  Pipeline(std::shared_ptr<const Dataset> dataset, const Setting& steps,
           std::optional<uint64_t> seed);

  const Dataset& dataset() const { return *dataset_; }
  int64_t size() const { return dataset_->size(); }
  /// The inputs and then the targets, in step with the dataset's.
  const Fields& fields() const { return fields_; }
  /// Where fields are padded, the `padded_length` of each sample. Otherwise nothing.
  std::vector<int32_t> padded_lengths() const;
  /// The different ones among those, shortest first.
  std::vector<int64_t> buckets_in_use() const;

  Scratch make_scratch() const;
  /// Writes a sample to one address for each field. The result depends on the seed, the epoch and
  /// the sample alone. It allocates nothing.
  void load(int64_t sample, int64_t epoch, std::span<std::byte* const> out, Scratch& scratch) const;

 private:
  struct Stage {
    std::shared_ptr<const Transform> transform;
    uint64_t site;  ///< Of its random numbers.
  };

  void add_stage(const Setting& settings, size_t position);

  std::shared_ptr<const Dataset> dataset_;
  std::optional<uint64_t> seed_;
  Fields fields_;
  std::vector<Stage> stages_;
};

/// The `data` section.
Option data_options();

/// Opens `train` of a resolved `data` section.
Pipeline training_pipeline(const Setting& data, uint64_t seed);
/// Opens its `eval` or, without one, what its `eval_fraction` sets aside. Given the training set's
/// `class_names`, even if it has none, labels that are text are numbered as they are there.
std::optional<Pipeline> evaluation_pipeline(
    const Setting& data, const std::optional<std::vector<std::string>>& class_names = std::nullopt);
/// Rejects `eval` unless its fields have the names, order and types of those of `train`.
void check_same_fields(const Setting& data, const Pipeline& training, const Pipeline& evaluation);

}  // namespace tutti
