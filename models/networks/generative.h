#pragma once

// The kinds of model that make images, which are [N, C, H, W] with values in 0..1.

#include "autograd/module.h"

#pragma GCC visibility push(default)
namespace tutti {

/// What the task `gan` trains.
class GanModel : public Module {
 public:
  virtual int64_t latent_size() const = 0;
  /// Normal noise [N, latent_size] -> images
  virtual Module& generator() const = 0;
  /// Images -> a score for each, which is high for a real one
  virtual Module& discriminator() const = 0;

  Tensor generate(const Tensor& noise) const { return generator()(noise); }
};

/// What the task `vae` trains. As a function, it gives an image's reconstruction and its latent
/// code.
class VariationalAutoencoder : public Module {
 public:
  /// A normal distribution of codes [N, latent_size].
  struct Posterior {
    Tensor mean;
    Tensor log_variance;
  };

  virtual int64_t latent_size() const = 0;
  virtual Posterior encode(const Tensor& images) const = 0;
  /// The logits of the pixels.
  virtual Tensor decode(const Tensor& codes) const = 0;

  Tensor generate(const Tensor& codes) const;
  std::vector<std::string> output_names() const override { return {"output", "code"}; }

 private:
  Tensors forward_all(const Tensors& inputs) override;
};

}  // namespace tutti
#pragma GCC visibility pop
