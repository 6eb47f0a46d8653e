// Ronneberger et al. (2015), "U-Net", with padded convolutions so that each pixel gets an output.

#include <fmt/core.h>

#include <bit>
#include <utility>

#include "core/ops/ops.h"
#include "models/layers/layers.h"
#include "models/networks/families.h"

namespace tutti::families {
namespace {

struct DoubleConv : Sequential {
  DoubleConv(int64_t inputs, int64_t outputs, bool batch_norm) {
    for (const int64_t channels : {inputs, outputs}) {
      append<Conv>(channels, outputs, Shape{3, 3}, ConvOptions{.padding = {1}},
                   batch_norm ? Bias::no : Bias::yes,
                   Initial{init::he(9 * channels), init::constant(0)});
      if (batch_norm) append<BatchNorm>(outputs);
      append<Lambda>(relu);
    }
  }
};

/// Takes the level below and the encoder's skip connection at this level.
class Ascent : public Module {
 public:
  Ascent(int64_t inputs, int64_t outputs, bool batch_norm)
      : enlarge_(add<ConvTranspose>("enlarge", inputs, outputs, Shape{2, 2},
                                    ConvOptions{.stride = {2}})),
        merge_(add<DoubleConv>("merge", 2 * outputs, outputs, batch_norm)) {}

 private:
  Tensors forward_all(const Tensors& inputs) override {
    const Tensor& skip = inputs[1];
    Tensor y = enlarge_(inputs[0]);
    // Pooling dropped the last row or column of an odd size.
    for (const int axis : {2, 3}) {
      if (y.size(axis) < skip.size(axis)) y = pad(y, axis, 0, 1);
    }
    return {merge_(concat({skip, y}, 1))};
  }

  ConvTranspose& enlarge_;
  DoubleConv& merge_;
};

class UNet : public Module {
 public:
  UNet(const Setting& settings, const Shape& image) {
    const Shape channels = settings["channels"].integers();
    const auto side = static_cast<uint64_t>(std::min(image[1], image[2]));
    if (std::cmp_greater(channels.size(), std::bit_width(side))) {
      settings.reject(
          fmt::format("each level of unet halves the image, and {} x {} is too small for {}; list "
                      "fewer 'channels'",
                      image[1], image[2], channels.size()));
    }
    const bool batch_norm = settings["batch_norm"].flag();
    auto& down = add<Sequential>("down");
    auto& up = add<Sequential>("up");
    for (size_t i = 0; i < channels.size(); ++i) {
      down_.push_back(
          &down.append<DoubleConv>(i == 0 ? image[0] : channels[i - 1], channels[i], batch_norm));
      if (i > 0) up_.push_back(&up.append<Ascent>(channels[i], channels[i - 1], batch_norm));
    }
    head_ = &add<Conv>("head", channels[0], settings["outputs"].integer(), Shape{1, 1});
  }

 private:
  Tensor forward(const Tensor& x) override {
    Tensors levels;
    for (Module* level : down_) {
      levels.push_back(
          (*level)(levels.empty() ? as_images(x) : max_pool(levels.back(), {.size = {2}})));
    }
    Tensor y = levels.back();
    for (size_t i = up_.size(); i > 0; --i) y = up_[i - 1]->call({y, levels[i - 1]})[0];
    return (*head_)(y);
  }

  std::vector<Module*> down_;
  std::vector<Module*> up_;
  Module* head_ = nullptr;
};

}  // namespace

void add_unet(Networks& known) {
  known.add(
      {"unet",
       "Gives [outputs, height, width] for each image, as segmentation needs.",
       {widths("channels", "Channels of each level.", {64, 128, 256, 512, 1024}).at_least(1),
        option::flag("batch_norm", "Batch norm after each 3x3 convolution.").defaults_to(true),
        outputs()}},
      on_images<UNet>);
}

}  // namespace tutti::families
