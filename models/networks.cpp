#include "models/networks.h"

#include <fmt/core.h>

#include <utility>

#include "core/ops.h"
#include "models/layers.h"

namespace tutti {
namespace {

/// Layers on float32, for an input of any type that holds each sample in the given shape.
class Classifier : public Sequential {
 public:
  explicit Classifier(Shape sample) : sample_(std::move(sample)) {}

 private:
  Tensor forward(const Tensor& x) override {
    Shape shape = sample_;
    shape.insert(shape.begin(), x.size(0));
    return Sequential::forward(reshape(cast(x, DType::float32), shape));
  }

  Shape sample_;
};

const Shape& only_input(const Setting& settings, const TensorTypes& samples) {
  if (samples.size() != 1) {
    settings.reject(fmt::format("{} takes one input, but the data has {}", settings["name"].text(),
                                samples.size()));
  }
  return samples[0].shape;
}

void append_head(Sequential& network, int64_t width, const Setting& settings, bool batch_norm) {
  network.append<Flatten>();
  for (const int64_t hidden : settings["hidden"].integers()) {
    network.append<Linear>(std::exchange(width, hidden), hidden);
    if (batch_norm) network.append<BatchNorm>(hidden);
    network.append<Activation>(settings["activation"].text());
    if (const double rate = settings["dropout"].real(); rate > 0) network.append<Dropout>(rate);
  }
  network.append<Linear>(width, settings["outputs"].integer());
}

std::unique_ptr<Module> mlp(const Setting& settings, const TensorTypes& samples) {
  const Shape& sample = only_input(settings, samples);
  auto network = std::make_unique<Classifier>(sample);
  append_head(*network, element_count(sample), settings, settings["batch_norm"].flag());
  return network;
}

std::unique_ptr<Module> cnn(const Setting& settings, const TensorTypes& samples) {
  Shape image = only_input(settings, samples);
  if (image.size() == 2) image.insert(image.begin(), 1);
  if (image.size() != 3) {
    settings.reject(
        fmt::format("cnn takes samples of shape [channels, height, width], not {}; "
                    "reshape the data, or use mlp",
                    to_string(image)));
  }
  auto network = std::make_unique<Classifier>(image);
  const bool batch_norm = settings["batch_norm"].flag();
  for (const int64_t channels : settings["channels"].integers()) {
    if (std::min(image[1], image[2]) < 2) {
      settings.reject(
          fmt::format("each stage of cnn halves the image, and samples of shape {} are too "
                      "small; put their channels first, as the transform to_tensor does for uint8 "
                      "images, or list fewer 'channels'",
                      to_string(samples[0].shape)));
    }
    network->append<Conv2d>(image[0], channels, Shape{3}, ConvOptions{.padding = {1}},
                            batch_norm ? Bias::no : Bias::yes);
    if (batch_norm) network->append<BatchNorm>(channels);
    network->append<Activation>(settings["activation"].text());
    network->append<MaxPool>(PoolOptions{.size = {2}});
    image = {channels, image[1] / 2, image[2] / 2};
  }
  append_head(*network, element_count(image), settings, false);
  return network;
}

constexpr double kMaxWidth = 1 << 24;
constexpr double kMaxDepth = 1000;

Option widths(std::string name, std::string help, std::vector<Setting> fallback) {
  return option::list(std::move(name), std::move(help),
                      option::integer().at_least(1).at_most(kMaxWidth))
      .at_most(kMaxDepth)
      .defaults_to(Setting::list(std::move(fallback)));
}

Options with_head(Options options, std::vector<Setting> hidden) {
  options.insert(
      options.end(),
      {widths("hidden", "Widths of the hidden linear layers.", std::move(hidden)),
       option::integer("outputs", "Classes, or numbers to predict.")
           .defaults_to(10)
           .at_least(1)
           .at_most(kMaxWidth),
       option::choice("activation", "The nonlinearity.", Activation::names()).defaults_to("relu"),
       option::real("dropout", "Rate after each hidden linear layer.")
           .defaults_to(0)
           .at_least(0)
           .below(1)});
  return options;
}

}  // namespace

Registry<Module, const TensorTypes&>& networks() {
  static auto registry = [] {
    Registry<Module, const TensorTypes&> known("model");
    known.add(
        {"mlp", "Linear layers on the flattened sample.",
         with_head(
             {option::flag("batch_norm", "Batch norm after each hidden layer.").defaults_to(false)},
             {512, 512})},
        mlp);
    known.add(
        {"cnn", "Stages of 3x3 convolution and 2x2 max pooling, then linear layers.",
         with_head(
             {widths("channels", "Channels of each stage.", {32, 64}),
              option::flag("batch_norm", "Batch norm after each convolution.").defaults_to(true)},
             {128})},
        cnn);
    return known;
  }();
  return registry;
}

}  // namespace tutti
