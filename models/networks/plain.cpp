#include <fmt/core.h>

#include <utility>

#include "core/ops/ops.h"
#include "models/layers/layers.h"
#include "models/networks/families.h"

namespace tutti::families {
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

/// Takes rows of a sparse matrix, through a first layer of its own kind.
class SparseClassifier : public Sequential {
 public:
  std::vector<std::string> input_names() const override { return {"indices", "values"}; }
  std::optional<int64_t> longest_sequence() const override { return kAnyLength; }

 private:
  Tensors forward_all(const Tensors& inputs) override {
    Tensors x = inputs;
    for (const auto& layer : children()) x = layer->call(x);
    return x;
  }
};

/// Appends a linear layer of so many inputs and outputs.
using AppendLinear = std::function<void(int64_t, int64_t)>;

void append_linear_layers(Sequential& network, int64_t width, const Setting& settings,
                          bool batch_norm, const AppendLinear& append_linear) {
  for (const int64_t hidden : settings["hidden"].integers()) {
    append_linear(std::exchange(width, hidden), hidden);
    if (batch_norm) network.append<BatchNorm>(hidden);
    network.append<Activation>(settings["activation"].text());
    if (const double rate = settings["dropout"].real(); rate > 0) network.append<Dropout>(rate);
  }
  append_linear(width, settings["outputs"].integer());
}

void append_head(Sequential& network, int64_t width, const Setting& settings, bool batch_norm) {
  network.append<Flatten>();
  append_linear_layers(network, width, settings, batch_norm, [&](int64_t inputs, int64_t outputs) {
    network.append<Linear>(inputs, outputs);
  });
}

std::unique_ptr<Module> sparse_mlp(const Setting& settings, const TensorTypes& samples) {
  if (samples.size() != 2 || !is_integer(samples[0].dtype) || samples[0].rank() != 1 ||
      samples[1] != TensorType{DType::float32, samples[0].shape}) {
    settings.reject(
        "sparse_mlp takes a sample as integer indices and as many float32 values, as the format "
        "libsvm gives it with 'sparse: true'; for other data use mlp");
  }
  if (settings["features"].is_null())
    settings["features"].reject("the data does not say how many there are; give their number");
  const Gradient gradient = settings["sparse"].flag() ? Gradient::sparse : Gradient::dense;
  auto network = std::make_unique<SparseClassifier>();
  append_linear_layers(*network, settings["features"].integer(), settings, false,
                       [&](int64_t inputs, int64_t outputs) {
                         if (network->size() == 0) {
                           network->append<SparseLinear>(inputs, outputs, Bias::yes, gradient);
                         } else {
                           network->append<Linear>(inputs, outputs);
                         }
                       });
  return network;
}

std::unique_ptr<Module> mlp(const Setting& settings, const TensorTypes& samples) {
  const Shape& sample = only_input(settings, samples).shape;
  auto network = std::make_unique<Classifier>(sample);
  append_head(*network, element_count(sample), settings, settings["batch_norm"].flag());
  return network;
}

std::unique_ptr<Module> cnn(const Setting& settings, const TensorTypes& samples) {
  Shape image = image_shape(settings, samples);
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
    network->append<Conv>(image[0], channels, Shape{3, 3}, ConvOptions{.padding = {1}},
                          batch_norm ? Bias::no : Bias::yes);
    if (batch_norm) network->append<BatchNorm>(channels);
    network->append<Activation>(settings["activation"].text());
    network->append<MaxPool>(PoolOptions{.size = {2}});
    image = {channels, image[1] / 2, image[2] / 2};
  }
  append_head(*network, element_count(image), settings, false);
  return network;
}

Options with_head(Options options, std::vector<Setting> hidden) {
  options.insert(
      options.end(),
      {widths("hidden", "Widths of the hidden linear layers.", std::move(hidden)), outputs(),
       option::choice("activation", "The nonlinearity.", Activation::names()).defaults_to("relu"),
       dropout_rate("Dropout rate after each hidden linear layer.")});
  return options;
}

}  // namespace

void add_plain_networks(Networks& known) {
  known.add(
      {"mlp", "Linear layers on the flattened sample.",
       with_head(
           {option::flag("batch_norm", "Batch norm after each hidden layer.").defaults_to(false)},
           {512, 512})},
      mlp);
  known.add(
      {"sparse_mlp", "Linear layers on sparse features, which are never made dense.",
       with_head(
           {option::integer("features", "The number of features. By default the data says.")
                .at_least(1)
                .at_most(1e10)
                .defaults_to(nullptr),
            option::flag("sparse",
                         "Whether a step exchanges and updates only its own features' weights.")
                .defaults_to(true)},
           {})},
      sparse_mlp);
  known.add(
      {"cnn", "Stages of 3x3 convolution and 2x2 max pooling, then linear layers.",
       with_head(
           {widths("channels", "Channels of each stage.", {32, 64}),
            option::flag("batch_norm", "Batch norm after each convolution.").defaults_to(true)},
           {128})},
      cnn);
}

}  // namespace tutti::families
