#pragma once

// Rotary position embedding (RoPE; Su et al., 2021), with the scalings that lengthen a context:
// linear, Llama 3's, and YaRN (Peng et al., 2023).

#include "models/transformers/hf_config.h"

namespace tutti {

class Rope {
 public:
  /// The rotation of each token of a batch.
  struct Angles {
    Tensor cosines;
    Tensor sines;

    /// Rotates elements i and i + D / 2 of x [N, L, heads, D] as a pair.
    Tensor rotate(const Tensor& x) const;
  };

  /// From `rope_parameters`, or the older `rope_theta` and `rope_scaling`.
  Rope(HfConfig& config, int64_t head_width, int64_t context);

  /// The longest sequence.
  int64_t context() const { return context_; }
  /// For integer positions [N, L] or [L].
  Angles at(const Tensor& positions) const;

 private:
  void scale_as_llama3(HfConfig& scaling);
  void scale_as_yarn(HfConfig& scaling, double base);

  std::vector<double> frequencies_;
  double gain_ = 1;
  int64_t context_;
};

}  // namespace tutti
