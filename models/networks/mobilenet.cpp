// Howard et al. (2017), "MobileNets", with timm's names, and Sandler et al. (2018), "MobileNetV2",
// with torchvision's. Each starts as it does there.

#include <algorithm>
#include <array>
#include <utility>

#include "core/ops/ops.h"
#include "models/layers/layers.h"
#include "models/networks/families.h"

namespace tutti::families {
namespace {

struct Stage {
  int64_t channels;
  int64_t blocks;
  int64_t stride;
  int64_t expansion = 1;
};

/// The nearest multiple of 8, but never less than nine tenths.
int64_t scaled(int64_t channels, double multiplier) {
  const double exact = static_cast<double>(channels) * multiplier;
  const int64_t rounded = std::max<int64_t>(8, static_cast<int64_t>(exact + 4) / 8 * 8);
  return static_cast<double>(rounded) < 0.9 * exact ? rounded + 8 : rounded;
}

struct Filter {
  int64_t inputs;
  int64_t outputs;
  int64_t size = 1;
  int64_t stride = 1;
  int64_t groups = 1;

  /// `sharers` divides the fan-out by which the weights start.
  std::unique_ptr<Module> make(int64_t sharers = 1) const {
    const ConvOptions options{.stride = {stride}, .padding = {size / 2}, .groups = groups};
    return std::make_unique<Conv>(inputs, outputs, Shape{size, size}, options, Bias::no,
                                  Initial{init::he(outputs * size * size / sharers)});
  }
};

Filter depthwise(int64_t channels, int64_t stride) {
  return {channels, channels, 3, stride, channels};
}

Filter stem(const Setting& settings, const Shape& image) {
  return {image[0], scaled(32, settings["width_multiplier"].real()), 3,
          settings["stem"].is("small") ? 1 : 2};
}

class MobileNetV1 : public Sequential {
 public:
  MobileNetV1(const Setting& settings, const Shape& image) {
    constexpr auto kStages =
        std::to_array<Stage>({{64, 1, 1}, {128, 2, 2}, {256, 2, 2}, {512, 6, 2}, {1024, 2, 2}});
    int64_t channels = add_unit(*this, "conv_stem", "1", stem(settings, image));
    auto& stages = add<Sequential>("blocks");
    for (const Stage& stage : kStages) {
      auto& blocks = stages.append<Sequential>();
      const int64_t widened = scaled(stage.channels, settings["width_multiplier"].real());
      for (int64_t i = 0; i < stage.blocks; ++i) {
        auto& block = blocks.append<Sequential>();
        add_unit(block, "conv_dw", "1", depthwise(channels, i == 0 ? stage.stride : 1));
        channels = add_unit(block, "conv_pw", "2", {channels, widened});
      }
    }
    add<GlobalAveragePool>("global_pool");
    add<Flatten>("flatten");
    add<Dropout>("drop", settings["dropout"].real());
    const int64_t classes = settings["outputs"].integer();
    add<Linear>("classifier", channels, classes, Bias::yes,
                Initial{init::by_fan_in(classes), init::constant(0)});
  }

 private:
  static int64_t add_unit(Sequential& to, const std::string& name, const std::string& number,
                          const Filter& filter) {
    to.add(name, filter.make(filter.groups));
    to.add<BatchNorm>("bn" + number, filter.outputs);
    to.add<Lambda>("act" + number, relu6);
    return filter.outputs;
  }

  Tensor forward(const Tensor& x) override { return Sequential::forward(as_images(x)); }
};

int64_t append_unit(Sequential& to, const Filter& filter) {
  auto& unit = to.append<Sequential>();
  unit.append(filter.make());
  unit.append<BatchNorm>(filter.outputs);
  unit.append<Lambda>(relu6);
  return filter.outputs;
}

void append_inverted_residual(Sequential& to, int64_t inputs, int64_t outputs, int64_t stride,
                              int64_t expansion) {
  Sequential& block =
      stride == 1 && inputs == outputs ? to.append<Residual>() : to.append<Sequential>();
  auto& layers = block.add<Sequential>("conv");
  const int64_t inner = inputs * expansion;
  if (expansion > 1) append_unit(layers, {inputs, inner});
  append_unit(layers, depthwise(inner, stride));
  layers.append(Filter{inner, outputs}.make());
  layers.append<BatchNorm>(outputs);
}

class MobileNetV2 : public Module {
 public:
  MobileNetV2(const Setting& settings, const Shape& image) {
    constexpr auto kStages = std::to_array<Stage>({{16, 1, 1, 1},
                                                   {24, 2, 2, 6},
                                                   {32, 3, 2, 6},
                                                   {64, 4, 2, 6},
                                                   {96, 3, 1, 6},
                                                   {160, 3, 2, 6},
                                                   {320, 1, 1, 6}});
    const double multiplier = settings["width_multiplier"].real();
    int64_t channels = append_unit(features_, stem(settings, image));
    for (const Stage& stage : kStages) {
      const int64_t widened = scaled(stage.channels, multiplier);
      for (int64_t i = 0; i < stage.blocks; ++i) {
        append_inverted_residual(features_, std::exchange(channels, widened), widened,
                                 i == 0 ? stage.stride : 1, stage.expansion);
      }
    }
    channels = append_unit(features_, {channels, scaled(1280, std::max(multiplier, 1.0))});
    classifier_.append<Dropout>(settings["dropout"].real());
    classifier_.append<Linear>(channels, settings["outputs"].integer(), Bias::yes,
                               Initial{init::normal(0.01), init::constant(0)});
  }

 private:
  Tensor forward(const Tensor& x) override {
    return classifier_(mean(features_(as_images(x)), {2, 3}));
  }

  Sequential& features_ = add<Sequential>("features");
  Sequential& classifier_ = add<Sequential>("classifier");
};

Options options_with_dropout(double rate) {
  return {option::real("width_multiplier", "Scales every layer's channels.")
              .defaults_to(1)
              .above(0)
              .at_most(64),
          option::choice("stem", "`small` keeps the first convolution from halving the image.",
                         {"imagenet", "small"})
              .defaults_to("imagenet"),
          dropout_rate("Dropout rate before the classifier.", rate), outputs()};
}

}  // namespace

void add_mobilenets(Networks& known) {
  known.add({"mobilenet_v1", "Depthwise separable convolutions, with timm's names.",
             options_with_dropout(0)},
            on_images<MobileNetV1>);
  known.add({"mobilenet_v2", "Inverted residual blocks, with torchvision's names.",
             options_with_dropout(0.2)},
            on_images<MobileNetV2>);
}

}  // namespace tutti::families
