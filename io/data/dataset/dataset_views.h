#pragma once

// Datasets that wrap another: the train/evaluation split, pixel fields and renumbered labels.

#include <memory>

#include "io/data/dataset/dataset.h"

namespace tutti {

/// Passes every call on. A view overrides what it changes.
class DatasetView : public Dataset {
 public:
  explicit DatasetView(std::shared_ptr<const Dataset> source)
      : fields_(source->fields()), source_(std::move(source)) {}

  int64_t size() const override { return source_->size(); }
  const Fields& fields() const override { return fields_; }
  void read(int64_t sample, size_t field, std::byte* out) const override {
    source_->read(source_index(sample), field, out);
  }
  void read_fields(int64_t sample, std::span<std::byte* const> out) const override {
    source_->read_fields(source_index(sample), out);
  }
  Image image(int64_t sample, size_t field) const override {
    return source_->image(source_index(sample), field);
  }
  int64_t padded_length(int64_t sample) const override {
    return source_->padded_length(source_index(sample));
  }
  int64_t token_count(int64_t sample) const override {
    return source_->token_count(source_index(sample));
  }
  std::vector<int64_t> word_starts(int64_t sample) const override {
    return source_->word_starts(source_index(sample));
  }
  bool is_stream() const override { return source_->is_stream(); }
  std::optional<std::string_view> label_text(int64_t sample) const override {
    return source_->label_text(source_index(sample));
  }
  std::map<int64_t, std::string> mask_labels() const override { return source_->mask_labels(); }
  Setting fitted() const override { return source_->fitted(); }
  FileList files() const override { return source_->files(); }
  Remarks remarks() const override { return source_->remarks(); }
  ColumnReader column(const std::string& name) const override {
    return [this, cells = source_->column(name)](int64_t sample) {
      return cells(source_index(sample));
    };
  }
  std::vector<Substitution> substitutions(int64_t sample) const override {
    return source_->substitutions(source_index(sample));
  }
  std::string fingerprint() const override { return source_->fingerprint(); }
  std::string locate(int64_t sample, size_t field) const override {
    return source_->locate(source_index(sample), field);
  }

 protected:
  virtual int64_t source_index(int64_t sample) const { return sample; }
  const Dataset& source() const { return *source_; }
  Field& field(size_t index) { return fields_.at(index); }

 private:
  Fields fields_;
  std::shared_ptr<const Dataset> source_;
};

enum class Split : bool { training, evaluation };

/// One side of a split that sets `fraction` of the samples aside for evaluation: the end of a
/// stream, or else one from each of as many equal ranges. It depends on their number alone, not on
/// the seed, and each side keeps its order.
std::shared_ptr<const Dataset> split(std::shared_ptr<const Dataset> whole, const Setting& fraction,
                                     Split side);

/// Whether that split sets a sample aside, of so many that are not a stream.
bool is_held_out(int64_t sample, int64_t samples, double fraction);

/// The listed samples, which may repeat.
std::shared_ptr<const Dataset> selection(std::shared_ptr<const Dataset> whole,
                                         std::vector<int64_t> samples);

/// Shows a first field of uint8 [H, W], or of [H, W, C] in uint8 or in float32 from 0 to 1, as
/// pixels, and leaves any other as it is.
std::shared_ptr<const Dataset> as_pixels(std::shared_ptr<const Dataset> dataset);

/// A dataset whose labels, if they are text, are numbered as a training set's are: by their place
/// in `names`, or if that is empty, as the numbers that they spell. Throws an `InputError` at the
/// first sample whose label has no number then.
std::shared_ptr<const Dataset> with_classes(std::shared_ptr<const Dataset> dataset,
                                            const std::vector<std::string>& names);

}  // namespace tutti
