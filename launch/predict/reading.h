#pragma once

// Tells what a model's output means, from the loss that it was trained under.

#include <span>

#include "autograd/module.h"
#include "io/data/dataset/preparation.h"
#include "io/run/json.h"
#include "models/losses/loss.h"

namespace tutti {

class Reading {
 public:
  /// Of one sample's result.
  enum class Kind : uint8_t {
    numbers,
    one_class,  ///< A probability for each class.
    labels,     ///< A probability for each label, of which any number may apply.
    sequence,   ///< [places, classes]
    mask,       ///< [height, width, classes]
  };

  /// `sample` has the types of one sample's inputs. Without a loss, the output is plain numbers.
  Reading(Module& model, const TensorTypes& sample, Preparation preparation, Setting loss);

  Kind kind() const { return kind_; }
  const Shape& shape() const { return shape_; }
  /// Traces the conversion of the model's outputs to the results.
  Tensor finish(const Tensors& outputs) const;
  /// As the training data wrote it.
  std::string label_of(int64_t number) const;
  /// Those of a mask's classes, if the training set's masks were in colours or have two.
  std::vector<uint32_t> colours() const;

  /// Throws a `BadSample` if a class would be chosen among numbers that are NaN.
  void require_probabilities(std::span<const float> result,
                             const std::vector<int64_t>& word_starts) const;
  /// Adds a result other than a mask to its sample's record. `word_starts` are the dataset's.
  void describe(std::span<const float> result, const std::vector<int64_t>& word_starts,
                Json& record) const;
  /// The same as a table has it, for so many numbers. Throws an `InputError` for a sequence or a
  /// mask.
  std::vector<std::string> headings(size_t count) const;
  std::optional<std::string> label_cell(std::span<const float> result) const;
  void append_numbers(std::span<const float> result, std::string& row) const;

  /// The class of each place.
  std::vector<int64_t> likeliest(std::span<const float> result) const;

 private:
  bool is_yes_or_no() const {
    return (loss_["name"].is("binary_cross_entropy") && !form_.class_axis) ||
           (loss_["name"].is("model") && has_sets_);
  }
  bool classifies() const;
  /// Without the digits that float32 does not have.
  std::string spelled(std::span<const float> result, size_t i) const;
  std::vector<std::string> likely_labels(std::span<const float> result) const;

  Preparation preparation_;
  Setting loss_;
  size_t output_ = 0;
  OutputForm form_;
  Kind kind_ = Kind::numbers;
  Shape shape_;
  std::vector<std::string> target_columns_;  ///< Of a table.
  bool has_sets_ = false;                    ///< Whether its target is a set of labels.
  std::string separator_ = ";";              ///< Between labels.
};

}  // namespace tutti
