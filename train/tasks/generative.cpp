#include "models/networks/generative.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/graph/context.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"
#include "io/data/pipeline.h"
#include "io/files/png.h"
#include "train/tasks/built_in.h"

namespace tutti {
namespace {

/// Learns to turn normal noise into images like the data's first input.
template <typename Model>
class Generative : public Task {
 public:
  bool follows_loss() const override { return false; }
  bool makes_samples() const override { return settings_["samples"].integer() > 0; }

  // The noise is the same at every evaluation, so that the grids show what training has changed.
  Sample make_sample(int64_t seed, Backend& backend) const override {
    Compiled draw(
        [&](const Tensors& /*none*/) {
          const RandomKey key(seed);
          return Tensors{network_.generate(noise(settings_["samples"].integer()))};
        },
        backend);
    return {".png", image_grid_png(draw({})[0])};
  }

  void check(const Pipeline& data, int64_t samples) const override {
    Task::check(data, samples);
    Tensors sample;
    std::vector<std::byte*> addresses;
    for (const Field& field : fields())
      addresses.push_back(sample.emplace_back(Tensor::empty(field.type)).data());
    Pipeline::Scratch scratch = data.make_scratch();
    for (int64_t i = 0; i < std::min(samples, data.size()); ++i) {
      data.load(i, 0, addresses, scratch);
      const auto [least, most] = std::ranges::minmax(sample[0].values());
      if (least < 0 || most > 1) {
        model_settings().reject(
            fmt::format("it makes images in 0..1, but {} runs from {:.3g} to {:.3g}; use "
                        "to_tensor, and no normalize",
                        data.dataset().locate(i, 0), least, most));
      }
    }
  }

 protected:
  Generative(const Setting& settings, Parts& parts, std::string_view example)
      : Task(parts), settings_(settings), network_(network_of(model(), settings, example)) {
    if (const Setting& loss = parts.config["loss"]; !loss["name"].is("cross_entropy"))
      loss.reject(
          fmt::format("the task {} has a loss of its own; see its keys, and remove this one",
                      settings["name"].text()));
  }

  const Setting& settings() const { return settings_; }
  Model& network() const { return network_; }
  Tensor noise(int64_t samples) const {
    const ModulePath site("noise");
    return normal({DType::float32, {samples, network_.latent_size()}});
  }

 private:
  static Model& network_of(Module& model, const Setting& settings, std::string_view example) {
    auto* network = dynamic_cast<Model*>(&model);
    if (network == nullptr)
      settings.reject(fmt::format("it needs a model of its kind, such as {}", example));
    return *network;
  }

  Setting settings_;
  Model& network_;
};

class GanTask final : public Generative<GanModel> {
 public:
  GanTask(const Setting& settings, Parts& parts) : Generative(settings, parts, "dcgan") {}

  bool has_opposed_objectives() const override { return true; }
  std::vector<Objective> objectives() const override {
    return {{"discriminator", network().discriminator().parameters()},
            {"generator", network().generator().parameters()}};
  }

  Assessment assess(size_t objective, const Tensors& arguments,
                    const Tensors& /*memory*/) const override {
    const Tensor real = cast(arguments[0], DType::float32);
    // Real and generated images are judged apart, so that batch norm sees one kind at a time.
    const auto score = [&](const Tensor& images) {
      return flatten(network().discriminator()(images));
    };
    const Tensor made = network().generate(noise(real.size(0)));
    if (objective == 1) return {{weighted(to_fool(score(made)), sample_weights(arguments))}};
    const Tensor on_real = to_accept(score(real));
    return {{weighted(on_real + to_reject(score(made)), sample_weights(arguments))}};
  }

  Product product() const override {
    return {network().generator(), {{DType::float32, {network().latent_size()}}}};
  }

 private:
  bool uses(std::string_view loss) const { return settings()["loss"].is(loss); }

  Tensor to_accept(const Tensor& score) const {
    const double label = settings()["real_label"].real();
    if (uses("hinge")) return relu(label - score);
    if (uses("least_squares")) return square(score - label) * 0.5;
    return (softplus(-score) * label) + (softplus(score) * (1 - label));
  }
  Tensor to_reject(const Tensor& score) const {
    if (uses("hinge")) return relu(1 + score);
    return uses("least_squares") ? square(score) * 0.5 : softplus(score);
  }
  Tensor to_fool(const Tensor& score) const {
    if (uses("hinge")) return -score;
    return uses("least_squares") ? square(score - 1) * 0.5 : softplus(-score);
  }
};

/// Minimises the negative evidence lower bound (ELBO), in nats for each image.
class Vae final : public Generative<VariationalAutoencoder> {
 public:
  Vae(const Setting& settings, Parts& parts) : Generative(settings, parts, "vae") {}

  Assessment assess(size_t /*objective*/, const Tensors& arguments,
                    const Tensors& /*memory*/) const override {
    const Tensor images = cast(arguments[0], DType::float32);
    const auto [mean, log_variance] = network().encode(images);
    const Tensor code = mean + (exp(log_variance * 0.5) * noise(images.size(0)));
    const Tensor logits = reshape(network().decode(code), images.shape());
    const Tensor misfit = settings()["reconstruction"].is("mse")
                              ? square(sigmoid(logits) - images)
                              : softplus(logits) - (logits * images);
    const Tensor divergence = sum(square(mean) + exp(log_variance) - log_variance - 1, {1}) * 0.5;
    const Tensor& weights = sample_weights(arguments);
    const Tensor pixels = flatten(images, 1);
    return {.loss = {weighted(
                sum(flatten(misfit, 1), {1}) + (divergence * settings()["beta"].real()), weights)},
            .regression = Regression{flatten(sigmoid(logits), 1), pixels,
                                     broadcast_to(unsqueeze(weights, 1), pixels.shape())}};
  }

  Product product() const override { return {model(), {fields().front().type}}; }
};

Option samples_option() {
  return option::integer("samples", "Images in the grid of each evaluation.")
      .defaults_to(64)
      .at_least(0)
      .at_most(4096)
      .operational();
}

}  // namespace

void add_generative_tasks(Registry<Task, Task::Parts&>& registry) {
  using namespace option;  // Every line here is a declaration.
  registry.add(
      {"gan",
       "Each step updates the discriminator, and then the generator on fresh noise.",
       {choice("loss", "The adversarial loss.", {"non_saturating", "hinge", "least_squares"})
            .defaults_to("non_saturating"),
        real("real_label", "The discriminator's target for a real image.")
            .defaults_to(1)
            .above(0)
            .at_most(1),
        samples_option()}},
      [](const Setting& settings, Task::Parts& parts) {
        return std::make_unique<GanTask>(settings, parts);
      });
  registry.add(
      {"vae",
       "Minimises the negative evidence lower bound (ELBO) of each image.",
       {choice("reconstruction", "Its loss, summed over the pixels.",
               {"binary_cross_entropy", "mse"})
            .defaults_to("binary_cross_entropy"),
        real("beta", "Multiplies the KL divergence from the prior.").defaults_to(1).at_least(0),
        samples_option()}},
      [](const Setting& settings, Task::Parts& parts) {
        return std::make_unique<Vae>(settings, parts);
      });
}

}  // namespace tutti
