// He et al. (2016), "Deep Residual Learning for Image Recognition", with torchvision's names and
// its place for a bottleneck's stride.

#include <fmt/core.h>

#include <map>

#include "core/ops/ops.h"
#include "models/layers/layers.h"
#include "models/networks/families.h"

namespace tutti::families {
namespace {

std::unique_ptr<Module> convolution(int64_t inputs, int64_t outputs, int64_t size, int64_t stride) {
  return std::make_unique<Conv>(inputs, outputs, Shape{size, size},
                                ConvOptions{.stride = {stride}, .padding = {size / 2}}, Bias::no,
                                Initial{init::he(outputs * size * size)});
}

struct Design {
  Shape blocks;  ///< In each stage.
  bool has_bottlenecks = false;
  bool is_for_cifar = false;
  bool starts_as_identity = false;
};

Design design_of(const Setting& settings) {
  const int64_t depth = settings["depth"].integer();
  const std::map<int64_t, Shape> stages{{18, {2, 2, 2, 2}},
                                        {34, {3, 4, 6, 3}},
                                        {50, {3, 4, 6, 3}},
                                        {101, {3, 4, 23, 3}},
                                        {152, {3, 8, 36, 3}}};
  const bool starts_as_identity = settings["zero_init_residual"].flag();
  if (stages.contains(depth)) return {stages.at(depth), depth >= 50, false, starts_as_identity};
  if (depth < 8 || depth % 6 != 2) {
    settings["depth"].reject_as_not(
        "18, 34, 50, 101 or 152, or 6 n + 2 for a CIFAR form, such as 20");
  }
  return {Shape(3, depth / 6), false, true, starts_as_identity};
}

class ResidualBlock : public Module {
 public:
  ResidualBlock(const Design& design, int64_t inputs, int64_t inner, int64_t stride)
      : outputs_(design.has_bottlenecks ? 4 * inner : inner) {
    const Shape sizes = design.has_bottlenecks ? Shape{1, 3, 1} : Shape{3, 3};
    const size_t strided = design.has_bottlenecks ? 1 : 0;
    for (size_t i = 0; i < sizes.size(); ++i) {
      const bool is_last = i + 1 == sizes.size();
      const int64_t channels = is_last ? outputs_ : inner;
      const Initializer scale = init::constant(is_last && design.starts_as_identity ? 0 : 1);
      convolutions_.push_back(&add(
          fmt::format("conv{}", i + 1),
          convolution(i == 0 ? inputs : inner, channels, sizes[i], i == strided ? stride : 1)));
      norms_.push_back(&add<BatchNorm>(fmt::format("bn{}", i + 1), channels, 0.1, 1e-5, scale));
    }
    shortcut_ = &add<Sequential>("downsample");
    if (stride == 1 && inputs == outputs_) return;
    if (design.is_for_cifar) {
      // The paper's option A, which has no parameters.
      shortcut_->append<Lambda>([stride, added = outputs_ - inputs](const Tensor& x) {
        const Tensor thinned = slice(slice(x, 2, 0, x.size(2), stride), 3, 0, x.size(3), stride);
        return pad(thinned, 1, added / 2, added - (added / 2));
      });
    } else {
      shortcut_->append(convolution(inputs, outputs_, 1, stride));
      shortcut_->append<BatchNorm>(outputs_);
    }
  }

  int64_t outputs() const { return outputs_; }

 private:
  Tensor forward(const Tensor& x) override {
    Tensor y = x;
    for (size_t i = 0; i < norms_.size(); ++i)
      y = (*norms_[i])((*convolutions_[i])(i > 0 ? relu(y) : y));
    return relu(y + (*shortcut_)(x));
  }

  int64_t outputs_;
  std::vector<Module*> convolutions_;
  std::vector<Module*> norms_;
  Sequential* shortcut_ = nullptr;
};

class ResNet : public Sequential {
 public:
  ResNet(const Setting& settings, const Shape& image) {
    const Design design = design_of(settings);
    const bool is_small =
        settings["stem"].is("small") || (settings["stem"].is("auto") && design.is_for_cifar);
    int64_t inner = design.is_for_cifar ? 16 : 64;
    if (!settings["width"].is("auto")) inner = settings["width"].integer();

    add("conv1",
        is_small ? convolution(image[0], inner, 3, 1) : convolution(image[0], inner, 7, 2));
    add<BatchNorm>("bn1", inner);
    add<Lambda>("relu", relu);
    if (!is_small) add<MaxPool>("maxpool", PoolOptions{.size = {3}, .stride = {2}, .padding = {1}});
    int64_t channels = inner;
    for (size_t stage = 0; stage < design.blocks.size(); ++stage, inner *= 2) {
      auto& blocks = add<Sequential>(fmt::format("layer{}", stage + 1));
      for (int64_t i = 0; i < design.blocks[stage]; ++i) {
        channels = blocks
                       .template append<ResidualBlock>(design, channels, inner,
                                                       stage > 0 && i == 0 ? 2 : 1)
                       .outputs();
      }
    }
    add<GlobalAveragePool>("avgpool");
    add<Flatten>("flatten");
    add<Linear>("fc", channels, settings["outputs"].integer());
  }

 private:
  Tensor forward(const Tensor& x) override { return Sequential::forward(as_images(x)); }
};

}  // namespace

void add_resnet(Networks& known) {
  known.add(
      {"resnet",
       "A residual network, with torchvision's names.",
       {depth(
            "18, 34, 50, 101 or 152; or 6 n + 2, such as 20, 32, 44, 56 or 110, for a CIFAR form.")
            .defaults_to(18),
        option::choice("stem",
                       "`imagenet` quarters the image's sides at once, and `small` is one 3x3 "
                       "convolution. `auto` is `small` for the CIFAR forms.",
                       {"auto", "imagenet", "small"})
            .defaults_to("auto"),
        option::either("width",
                       "Channels of the first stage. `auto` is 64, or 16 for the CIFAR forms.",
                       {option::word("auto"), width()})
            .defaults_to("auto"),
        option::flag("zero_init_residual", "Start each block's last batch norm at zero.")
            .defaults_to(false),
        outputs()}},
      on_images<ResNet>);
}

}  // namespace tutti::families
