#pragma once

#include "train/task.h"

namespace tutti {

/// The model's outputs against the data's targets, under the config's `loss`.
///
/// Fields go to the model's inputs by name. Where the data has one input, or the model has not
/// named its own, they go in order.
class Supervised : public Task {
 public:
  explicit Supervised(Parts& parts);

  Assessment assess(size_t objective, const Tensors& arguments,
                    const Tensors& memory) const override;
  Product product() const override;
  /// Warns if the model's result depends on how much padding follows a text.
  std::vector<std::string> probe(const Pipeline& data) const override;

 protected:
  /// Whether two results differ by more than rounding can explain.
  static bool differ(const Tensor& a, const Tensor& b);

 private:
  std::vector<size_t> bind_inputs(bool takes_targets) const;
  LossTerms blended_loss(Prediction prediction, const Tensors& arguments) const;

  std::unique_ptr<Loss> loss_;
  std::vector<size_t> input_fields_;  ///< For each of the model's inputs.
};

}  // namespace tutti
