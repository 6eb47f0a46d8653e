// Kingma and Welling (2014), "Auto-Encoding Variational Bayes".

#include <fmt/core.h>

#include "core/ops/ops.h"
#include "models/layers/layers.h"
#include "models/networks/families.h"
#include "models/networks/generative.h"

namespace tutti::families {
namespace {

class Vae final : public VariationalAutoencoder {
 public:
  Vae(const Setting& settings, const Shape& image) : latent_size_(settings["latent"].integer()) {
    std::vector<Shape> levels{image};
    for (const int64_t channels : settings["channels"].integers()) {
      if (levels.back()[1] % 2 != 0 || levels.back()[2] % 2 != 0) {
        settings["channels"].reject(
            fmt::format("each stage halves the image, and {} cannot be halved so often; list fewer",
                        to_string(image)));
      }
      levels.push_back({channels, levels.back()[1] / 2, levels.back()[2] / 2});
    }
    Shape widths = settings["hidden"].integers();
    widths.insert(widths.begin(), element_count(levels.back()));
    build_encoder(levels, widths);
    build_decoder(levels, widths);
  }

  int64_t latent_size() const override { return latent_size_; }

  Posterior encode(const Tensor& images) const override {
    const Tensor both = encoder_(as_images(images));
    return {slice(both, 1, 0, latent_size_), slice(both, 1, latent_size_, 2 * latent_size_)};
  }
  Tensor decode(const Tensor& codes) const override { return decoder_(codes); }

 private:
  void build_encoder(const std::vector<Shape>& levels, const Shape& widths) {
    for (size_t i = 1; i < levels.size(); ++i) {
      encoder_.append<Conv>(levels[i - 1][0], levels[i][0], Shape{4, 4}, halving_);
      encoder_.append<Lambda>(relu);
    }
    encoder_.append<Flatten>();
    for (size_t i = 1; i < widths.size(); ++i) {
      encoder_.append<Linear>(widths[i - 1], widths[i]);
      encoder_.append<Lambda>(relu);
    }
    encoder_.append<Linear>(widths.back(), 2 * latent_size_);
  }

  void build_decoder(const std::vector<Shape>& levels, const Shape& widths) {
    decoder_.append<Linear>(latent_size_, widths.back());
    for (size_t i = widths.size() - 1; i > 0; --i) {
      decoder_.append<Lambda>(relu);
      decoder_.append<Linear>(widths[i], widths[i - 1]);
    }
    decoder_.append<Lambda>([top = levels.back()](const Tensor& x) {
      return reshape(x, {x.size(0), top[0], top[1], top[2]});
    });
    for (size_t i = levels.size() - 1; i > 0; --i) {
      decoder_.append<Lambda>(relu);
      decoder_.append<ConvTranspose>(levels[i][0], levels[i - 1][0], Shape{4, 4}, halving_);
    }
  }

  const ConvOptions halving_{.stride = {2}, .padding = {1}};
  int64_t latent_size_;
  Sequential& encoder_ = add<Sequential>("encoder");
  Sequential& decoder_ = add<Sequential>("decoder");
};

}  // namespace

void add_vae(Networks& known) {
  known.add({"vae",
             "A variational autoencoder of images, whose decoder mirrors its encoder.",
             {width("latent", "The size of the latent code.").defaults_to(20),
              widths("channels", "Channels of convolutions that each halve the image first.", {}),
              widths("hidden", "Widths of the hidden linear layers.", {400})}},
            on_images<Vae>);
}

}  // namespace tutti::families
