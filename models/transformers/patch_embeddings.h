#pragma once

// How ViT and DINOv2 turn an image into tokens: a class token, and then one for each patch.

#include "models/transformers/architectures.h"

namespace tutti::hf {

class PatchEmbeddings final : public EncoderPart {
 public:
  struct Traits {
    int64_t usual_patch;
    bool interpolates;  ///< Whether it takes other sizes than `image_size`.
    bool has_mask_token;
  };

  PatchEmbeddings(const EncoderOptions& o, HfConfig& config, const Traits& traits);

 private:
  Tensor forward(const Tensor& x) override;
  Tensor positions_for(int64_t rows, int64_t columns) const;

  bool interpolates_;
  int64_t patch_;
  int64_t side_;  ///< In patches.
  Variable class_token_;
  Variable positions_;
  Conv& projection_;
};

}  // namespace tutti::hf
