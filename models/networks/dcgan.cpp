// Radford et al. (2016), "Unsupervised Representation Learning with Deep Convolutional Generative
// Adversarial Networks". Its images in -1..1 are mapped to and from 0..1 at the ends.

#include <fmt/core.h>

#include "core/ops/ops.h"
#include "models/layers/layers.h"
#include "models/networks/families.h"
#include "models/networks/generative.h"

namespace tutti::families {
namespace {

constexpr int64_t kLeastSide = 4;
constexpr double kDcganInitStd = 0.02;

class Generator final : public Sequential {
 public:
  std::vector<std::string> input_names() const override { return {"noise"}; }
};

class Dcgan final : public GanModel {
 public:
  Dcgan(const Setting& settings, const Shape& image) : latent_size_(settings["latent"].integer()) {
    // The shapes from the image down, each with half the sides and twice the channels of the last.
    std::vector<Shape> levels{image};
    const auto halves = [](int64_t side) { return side % 2 == 0 && side >= 2 * kLeastSide; };
    for (int64_t width = settings["width"].integer();
         halves(levels.back()[1]) && halves(levels.back()[2]); width *= 2)
      levels.push_back({width, levels.back()[1] / 2, levels.back()[2] / 2});
    if (levels.size() == 1) {
      settings.reject(fmt::format(
          "dcgan halves the image, so its sides must be even and at least {}, unlike {}",
          2 * kLeastSide, to_string(image)));
    }
    build_generator(levels);
    build_discriminator(levels);
  }

  int64_t latent_size() const override { return latent_size_; }
  Module& generator() const override { return generator_; }
  Module& discriminator() const override { return discriminator_; }

 private:
  static void normalize(Sequential& layers, int64_t channels) {
    layers.append<BatchNorm>(channels, 0.1, 1e-5,
                             [](const TensorType& type) { return normal(type, 1, kDcganInitStd); });
  }

  void build_generator(const std::vector<Shape>& levels) {
    generator_.append<Linear>(latent_size_, element_count(levels.back()), Bias::no, initial_);
    generator_.append<Lambda>([top = levels.back()](const Tensor& x) {
      return reshape(x, {x.size(0), top[0], top[1], top[2]});
    });
    for (size_t i = levels.size() - 1; i > 0; --i) {
      normalize(generator_, levels[i][0]);
      generator_.append<Lambda>(relu);
      generator_.append<ConvTranspose>(levels[i][0], levels[i - 1][0], Shape{4, 4}, halving_,
                                       Bias::no, initial_);
    }
    generator_.append<Lambda>([](const Tensor& x) { return (tanh(x) + 1) * 0.5; });
  }

  void build_discriminator(const std::vector<Shape>& levels) {
    discriminator_.append<Lambda>([](const Tensor& x) { return (as_images(x) * 2) - 1; });
    for (size_t i = 1; i < levels.size(); ++i) {
      discriminator_.append<Conv>(levels[i - 1][0], levels[i][0], Shape{4, 4}, halving_, Bias::no,
                                  initial_);
      if (i > 1) normalize(discriminator_, levels[i][0]);
      discriminator_.append<Lambda>([](const Tensor& x) { return leaky_relu(x, 0.2); });
    }
    discriminator_.append<Flatten>();
    discriminator_.append<Linear>(element_count(levels.back()), 1, Bias::no, initial_);
  }

  const ConvOptions halving_{.stride = {2}, .padding = {1}};
  const Initial initial_{.weight = init::normal(kDcganInitStd)};
  int64_t latent_size_;
  Generator& generator_ = add<Generator>("generator");
  Sequential& discriminator_ = add<Sequential>("discriminator");
};

}  // namespace

void add_dcgan(Networks& known) {
  known.add({"dcgan",
             "A convolutional generator and discriminator, which halve the image down to a side of "
             "4 or more.",
             {width("latent", "The size of the latent noise vector.").defaults_to(100),
              width("width", "Channels next to the image. They double with each halving.")
                  .defaults_to(64)}},
            on_images<Dcgan>);
}

}  // namespace tutti::families
