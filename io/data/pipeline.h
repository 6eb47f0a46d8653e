#pragma once

// Preprocessing and augmentation of single samples. It sits between a `Dataset` and the `Loader`.

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/graph/tensor.h"
#include "core/options/option.h"
#include "io/data/aligned_fields.h"
#include "io/data/dataset/dataset.h"
#include "io/data/image/render.h"
#include "io/data/transforms/transform.h"

namespace tutti {

enum class OnError : bool { stop, skip };

/// A dataset with transforms on its first input: the samples as the model sees them. Copies share
/// the data, and the list of what was skipped.
class Pipeline {
 public:
  /// Buffers for what passes between transforms. Each thread needs its own.
  struct Scratch {
    std::array<std::vector<std::byte>, 2> stages;
    std::vector<std::byte> stored;                 ///< A field before it is reframed.
    std::array<std::vector<std::byte>, 2> passes;  ///< An image between two changes of size.
    std::vector<int64_t> numbers;                  ///< Of the pixels of an aligned field.
    std::vector<std::byte> partner;
    std::vector<std::byte*> addresses;
  };

  /// `steps` is a resolved list of transforms. Without a seed, each is deterministic, as in
  /// evaluation. `standardize` is fitted to the dataset, unless it has its numbers.
  Pipeline(std::shared_ptr<const Dataset> dataset, const Setting& steps,
           std::optional<uint64_t> seed, OnError on_error = OnError::stop,
           int version = kPreparationVersion);

  /// The `Preparation::version` that it follows.
  int version() const { return version_; }
  const Dataset& dataset() const { return *dataset_; }
  int64_t size() const { return dataset_->size(); }
  /// The dataset's fields as transformed, and then those of a mixture.
  const Fields& fields() const { return fields_; }
  /// The first of the dataset's, as the transforms take it.
  const Field& source() const { return source_; }
  /// The transforms, with what was fitted and what was implied.
  const Setting& steps() const { return steps_; }
  /// Where fields are padded, the `padded_length` of each sample. Otherwise nothing.
  std::vector<int32_t> padded_lengths() const;
  /// The different ones among those, shortest first.
  std::vector<int64_t> buckets_in_use() const;
  /// Adds the fields of a mixture, if it lacks them, to suit a task that trains on mixtures.
  void add_mixture_fields();

  /// The `AlignedField::height_axis` of the first target that moves with the pixels, if any does.
  std::optional<int> height_axis_of_map() const;
  /// Where an image of some size ends up after all the crops, flips and resizes.
  Framing framing_of(int64_t height, int64_t width) const;
  /// The `steps` that move no pixels.
  const std::vector<Setting>& steps_on_values() const { return steps_on_values_; }

  /// If its last steps are `to_tensor` and perhaps `normalize`, it leaves them out and gives bytes
  /// [H, W, C]. Returns what each byte of each channel would have become, as [C, 256].
  Tensor stop_at_bytes();

  Scratch make_scratch() const;
  /// Writes a sample to one address for each field, and returns its weight. The result depends on
  /// the seed, the epoch and the sample alone. One that is skipped weighs 0, and the next valid one
  /// stands in for it, so that batch norm sees nothing strange.
  float load(int64_t sample, int64_t epoch, std::span<std::byte* const> out,
             Scratch& scratch) const;
  /// The same, but it mixes nothing, throws any `BadSample`, and leaves out null addresses.
  void load_alone(int64_t sample, int64_t epoch, std::span<std::byte* const> out,
                  Scratch& scratch) const;
  /// What was wrong with each sample that `load` has skipped so far.
  std::map<int64_t, std::string> skipped() const;

 private:
  struct Stage {
    std::shared_ptr<const Transform> transform;
    uint64_t site;  ///< Of its random numbers.
    const Reframing* reframing;

    bool moves_pixels() const {
      return reframing != nullptr || dynamic_cast<const Warping*>(transform.get()) != nullptr;
    }
  };
  struct Skipped;

  void add_stage(const Setting& settings, size_t position);
  void add_mixing(const Setting& settings, const Stage& stage);
  void move_aligned_fields(const Setting& settings, const Field& moved);
  void end_float64();
  void require_one_size(const Setting& blamed) const;
  std::optional<RandomStream> random_for(const Stage& stage, int64_t sample, int64_t epoch) const;
  void reframe(Framing& framing, std::span<const Stage> stages, int64_t sample, int64_t epoch,
               const auto& render_pass) const;
  Region load_reframed(int64_t sample, int64_t epoch, std::byte* out, Scratch& scratch) const;
  void load_mask(int64_t sample, int64_t epoch, size_t field, const Region& image, std::byte* out,
                 Scratch& scratch) const;
  void move_labels(Raster mask, int64_t sample, int64_t epoch, int64_t* out,
                   Scratch& scratch) const;
  void load_aligned(int64_t sample, int64_t epoch, std::span<std::byte*> out,
                    Scratch& scratch) const;
  bool load_or_skip(int64_t sample, int64_t epoch, std::span<std::byte* const> out,
                    Scratch& scratch) const;
  void mix(int64_t sample, int64_t epoch, std::span<std::byte* const> out, Scratch& scratch) const;

  std::shared_ptr<const Dataset> dataset_;
  int version_;
  std::optional<uint64_t> seed_;
  Field source_;
  Fields fields_;
  Setting steps_;
  std::vector<Setting> steps_on_values_;
  std::vector<Stage> stages_;
  size_t reframings_ = 0;  ///< At the front, which are rendered together.
  std::vector<Stage> mixings_;
  std::vector<AlignedField> aligned_;  ///< None unless a stage moves pixels.
  std::shared_ptr<Skipped> skipped_;   ///< Null if a bad sample stops the job.
};

}  // namespace tutti
