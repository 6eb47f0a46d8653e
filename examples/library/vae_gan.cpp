// A task of your own with three optimisers: the VAE-GAN of Larsen et al. (2016), "Autoencoding
// beyond pixels using a learned similarity metric", with a gradient penalty on the discriminator.
//
//     mpirun -n 2 build/bin/example_vae_gan train examples/library/vae_gan.yaml

#include <tutti/tutti.h>

using namespace tutti;

namespace {

class Perceptron final : public Sequential {
 public:
  Perceptron(int64_t inputs, int64_t width, int64_t outputs) {
    append<Flatten>();
    append<Linear>(inputs, width);
    append<Activation>("silu");
    append<Linear>(width, outputs);
  }
};

/// As a function, it reconstructs an image from its mean code.
class VaeGan final : public Module {
 public:
  VaeGan(const Setting& settings, const TensorTypes& samples)
      : image(samples[0]),
        latent(settings["latent"].integer()),
        width(settings["width"].integer()) {}

  /// The mean of each image's code, and the log of its variance.
  std::pair<Tensor, Tensor> encode(const Tensor& images) const {
    const Tensor both = encoder(images);
    return {slice(both, 1, 0, latent), slice(both, 1, latent, 2 * latent)};
  }
  Tensor decode(const Tensor& codes) const {
    Shape shape = image.shape;
    shape.insert(shape.begin(), codes.size(0));
    return reshape(sigmoid(decoder(codes)), shape);
  }
  /// The discriminator's hidden layer, which is the measure of likeness.
  Tensor features(const Tensor& images) const { return leaky_relu(body(flatten(images, 1)), 0.2); }
  Tensor score(const Tensor& images) const { return flatten(head(features(images))); }

  const TensorType image;
  const int64_t latent;
  const int64_t width;
  Module& encoder = add<Perceptron>("encoder", image.count(), width, 2 * latent);
  Module& decoder = add<Perceptron>("decoder", latent, width, image.count());
  Sequential& discriminator = add<Sequential>("discriminator");
  Module& body = discriminator.add<Linear>("body", image.count(), width);
  Module& head = discriminator.add<Linear>("head", width, 1);

 private:
  Tensor forward(const Tensor& images) override { return decode(encode(images).first); }
};

class VaeGanTask final : public Task {
 public:
  VaeGanTask(const Setting& settings, Parts& parts)
      : Task(parts), settings_(settings), network_(dynamic_cast<VaeGan*>(&model())) {
    if (network_ == nullptr) settings.reject("it needs the model vae_gan");
  }

  // Each has an optimiser of its own, and each step updates them in this order.
  std::vector<Objective> objectives() const override {
    return {{"discriminator", network_->discriminator.parameters()},
            {"encoder", network_->encoder.parameters()},
            {"decoder", network_->decoder.parameters()}};
  }

  // The compiler drops whatever an objective does not use.
  Assessment assess(size_t objective, const Tensors& arguments,
                    const Tensors& /*memory*/) const override {
    const VaeGan& net = *network_;
    const Tensor& real = arguments[0];
    const auto [centre, log_variance] = net.encode(real);
    const Tensor rebuilt = net.decode(centre + (exp(log_variance / 2) * normal(centre.type())));
    const Tensor invented = net.decode(normal(centre.type()));

    const Tensor divergence = sum(square(centre) + exp(log_variance) - log_variance - 1, {1}) / 2;
    const Tensor unlikeness =
        sum(square(net.features(rebuilt) - net.features(real)), {1}) * settings_["likeness"].real();
    const Tensor slopes = flatten(grad(sum(net.score(real)), {real})[0], 1);
    const Tensor penalty = sum(square(slopes), {1}) * settings_["penalty"].real();
    const auto as_fakes = [&](double sign) {
      return (softplus(sign * net.score(rebuilt)) + softplus(sign * net.score(invented))) / 2;
    };
    const Tensors losses{softplus(-net.score(real)) + as_fakes(1) + penalty,
                         divergence + unlikeness, unlikeness + as_fakes(-1)};
    return {{weighted(losses[objective], sample_weights(arguments))}};
  }

  Product product() const override { return {model(), {network_->image}}; }

  bool makes_samples() const override { return network_->image.rank() == 3; }
  Sample make_sample(int64_t seed, Backend& backend) const override {
    Compiled draw(
        [&](const Tensors& /*none*/) {
          const RandomKey key(seed);
          return Tensors{network_->decode(normal({DType::float32, {64, network_->latent}}))};
        },
        backend);
    return {".png", image_grid_png(draw({})[0])};
  }

 private:
  Setting settings_;
  VaeGan* network_;
};

}  // namespace

int main(int argc, char** argv) {
  using option::integer;
  using option::real;
  networks().add({"vae_gan",
                  "An encoder, a decoder and a discriminator of images in 0..1.",
                  {integer("latent", "Numbers in a code.").defaults_to(32).at_least(1),
                   integer("width", "Of each hidden layer.").defaults_to(256).at_least(1)}},
                 construct<VaeGan>);
  tasks().add({"vae_gan",
               "Reconstructs images as the discriminator sees them.",
               {real("likeness", "Multiplies the features' squared distance.").defaults_to(1),
                real("penalty", "Multiplies the squared slope at real images.").defaults_to(1)}},
              construct<VaeGanTask>);
  return run_command_line(argc, argv);
}
