#include "models/networks/layer_list.h"

#include <fmt/format.h>

#include "core/base/error.h"
#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"
#include "models/layers/layers.h"
#include "models/layers/spatial_transformer.h"
#include "models/networks/families.h"

namespace tutti {
namespace {

using families::width;
using Layers = Registry<Module, const TensorType&>;
using Layer = std::unique_ptr<Module>;

Option list_of(const Layers& known, std::string name, std::string help) {
  return option::list(std::move(name), std::move(help), option::component({}, {}, known))
      .at_most(families::kMaxDepth);
}

Option sizes(std::string name, const std::string& help, int64_t least) {
  const Option one =
      option::integer().at_least(static_cast<double>(least)).at_most(families::kMaxWidth);
  return option::either(std::move(name), help + " One number, or one for each spatial axis.",
                        {one, option::list({}, {}, one).at_least(1).at_most(3)});
}

Option bias() { return option::flag("bias", "Whether it has a bias.").defaults_to(true); }
Bias bias_of(const Setting& settings) { return settings["bias"].flag() ? Bias::yes : Bias::no; }

Option epsilon(double fallback = 1e-5) {
  return option::real("epsilon", "Added to the variance.").defaults_to(fallback).at_least(0);
}

Option axis(std::string help) {
  return option::integer("axis", std::move(help)).at_least(1).below(kMaxRank).defaults_to(1);
}
int axis_of(const Setting& settings) { return static_cast<int>(settings["axis"].integer()); }

const Shape& shape_of(const TensorType& sample) {
  if (sample.rank() == 0) throw Error("it needs an axis after the batch");
  return sample.shape;
}
int64_t channels_of(const TensorType& sample) { return shape_of(sample).front(); }
int64_t width_of(const TensorType& sample) { return shape_of(sample).back(); }

Layer stateless(std::function<Tensor(const Tensor&)> function) {
  return std::make_unique<Lambda>(std::move(function));
}

void add_linear_layers(Layers& known) {
  known.add({"linear", "Along the last axis.", {width("outputs", "Output features."), bias()}},
            [](const Setting& s, const TensorType& x) {
              return std::make_unique<Linear>(width_of(x), s["outputs"].integer(), bias_of(s));
            });
  Options options{width("channels", "Output channels."),
                  sizes("size", "The kernel size.", 1),
                  sizes("stride", "The window's step.", 1).defaults_to(1),
                  sizes("padding", "Zeros on both sides.", 0).defaults_to(0),
                  sizes("dilation", "The spacing of the kernel's elements.", 1).defaults_to(1),
                  width("groups", "Sets of channels that do not mix.").defaults_to(1),
                  bias()};
  const auto window_of = [](const Setting& s, const TensorType& x) {
    if (x.rank() < 2) throw Error("it needs channels and a spatial axis after the batch");
    const Shape size = s["size"].integers();
    return size.size() == 1 ? Shape(x.rank() - 1, size[0]) : size;
  };
  const auto options_of = [](const Setting& s) {
    return ConvOptions{s["stride"].integers(), s["padding"].integers(), s["dilation"].integers(),
                       s["groups"].integer()};
  };
  known.add({"conv", "A convolution over the 1 to 3 axes after the channels.", options,
             LayerTraits{padding_rules::windowed}},
            [=](const Setting& s, const TensorType& x) {
              return std::make_unique<Conv>(channels_of(x), s["channels"].integer(),
                                            window_of(s, x), options_of(s), bias_of(s));
            });
  options.push_back(
      sizes("output_padding", "Further output positions at the end.", 0).defaults_to(0));
  known.add({"conv_transpose", "A transposed convolution, which upsamples by its stride.", options},
            [=](const Setting& s, const TensorType& x) {
              return std::make_unique<ConvTranspose>(channels_of(x), s["channels"].integer(),
                                                     window_of(s, x), options_of(s), bias_of(s),
                                                     Initial{}, s["output_padding"].integers());
            });
}

void add_norms(Layers& known) {
  known.add({"batch_norm",
             "For each channel, over the batch.",
             {option::real("momentum", "A batch's weight in the running statistics.")
                  .defaults_to(0.1)
                  .at_least(0)
                  .at_most(1),
              epsilon()},
             LayerTraits{padding_rules::batch_normalized}},
            [](const Setting& s, const TensorType& x) {
              return std::make_unique<BatchNorm>(channels_of(x), s["momentum"].real(),
                                                 s["epsilon"].real());
            });
  known.add({"layer_norm", "Over the last axis.", {epsilon(), bias()}}, [](const Setting& s,
                                                                           const TensorType& x) {
    return std::make_unique<LayerNorm>(Shape{width_of(x)}, s["epsilon"].real(), bias_of(s));
  });
  known.add({"rms_norm", "Over the last axis, without centring.", {epsilon(RmsNorm::kEpsilon)}},
            [](const Setting& s, const TensorType& x) {
              return std::make_unique<RmsNorm>(Shape{width_of(x)}, s["epsilon"].real());
            });
  known.add({"group_norm",
             "Over each group of a sample's channels.",
             {width("groups", "How many."), epsilon()},
             LayerTraits{padding_rules::group_normalized}},
            [](const Setting& s, const TensorType& x) {
              return std::make_unique<GroupNorm>(s["groups"].integer(), channels_of(x),
                                                 s["epsilon"].real());
            });
  known.add({"instance_norm",
             "Over each of a sample's channels.",
             {option::flag("affine", "Whether it learns a scale and a bias.").defaults_to(false),
              epsilon()},
             LayerTraits{padding_rules::group_normalized}},
            [](const Setting& s, const TensorType& x) -> Layer {
              if (!s["affine"].flag()) return std::make_unique<InstanceNorm>(s["epsilon"].real());
              return std::make_unique<GroupNorm>(channels_of(x), channels_of(x),
                                                 s["epsilon"].real());
            });
}

std::optional<int64_t> optional_integer(const Setting& setting) {
  return setting.is_null() ? std::nullopt : std::optional(setting.integer());
}

void add_attention(Layers& known) {
  known.add({"embedding",
             "A learnt vector for each integer token.",
             {families::vocabulary(), width("width", "The embedding size."),
              option::integer("padding",
                              "A token whose vector stays zero, and which later layers pass over.")
                  .at_least(0)
                  .defaults_to(nullptr),
              option::flag("sparse",
                           "Whether a step exchanges and updates only the rows that it looks up.")
                  .defaults_to(false)},
             LayerTraits{padding_rules::embedded, true}},
            [](const Setting& s, const TensorType& /*x*/) {
              return std::make_unique<Embedding>(
                  s["vocabulary"].integer(), s["width"].integer(), init::normal(1),
                  optional_integer(s["padding"]),
                  s["sparse"].flag() ? Gradient::sparse : Gradient::dense);
            });
  known.add({"positions",
             "Adds a learnt vector for each position to [length, width].",
             {width("context", "The longest sequence. By default it is the data's length.")
                  .defaults_to(nullptr)}},
            [](const Setting& s, const TensorType& x) {
              return std::make_unique<PositionEmbedding>(
                  optional_integer(s["context"]).value_or(channels_of(x)), width_of(x));
            });
  known.add(
      {"attention",
       "Multi-head self-attention on [length, width].",
       {width("heads", "Query heads."),
        width(
            "groups",
            "Key and value heads, for grouped-query attention (GQA). By default there are as many.")
            .defaults_to(nullptr),
        option::flag("causal", "Whether later positions are hidden.").defaults_to(false),
        option::real("rotary_base",
                     "Turns on rotary position embedding (RoPE) with this base; 10000 is usual.")
            .above(0)
            .defaults_to(nullptr),
        families::dropout_rate("Dropout rate on the attention probabilities."), bias()},
       LayerTraits{padding_rules::told_of_padding}},
      [](const Setting& s, const TensorType& x) {
        HeadOptions options{.heads = s["heads"].integer(),
                            .groups = optional_integer(s["groups"]),
                            .is_causal = s["causal"].flag(),
                            .dropout = s["dropout"].real()};
        if (!s["rotary_base"].is_null()) options.rotary_base = s["rotary_base"].real();
        return std::make_unique<MultiHeadAttention>(width_of(x), options, bias_of(s));
      });
}

void add_recurrences(Layers& known) {
  Options options{width("units", "The hidden size."),
                  families::depth("Stacked layers.").defaults_to(1),
                  option::flag("bidirectional", "Also runs backwards, which doubles the width.")
                      .defaults_to(false),
                  families::dropout_rate("Dropout rate between the layers."), bias()};
  const auto make = [](Cell cell, const Setting& s, const TensorType& x) {
    const RecurrentOptions stacking{s["depth"].integer(), s["bidirectional"].flag(),
                                    s["dropout"].real(), bias_of(s)};
    return std::make_unique<Recurrent>(cell, width_of(x), s["units"].integer(), stacking);
  };
  known.add({"lstm", "An LSTM's state at each step of [length, width].", options,
             LayerTraits{padding_rules::told_of_padding}},
            std::bind_front(make, Cell::lstm));
  known.add({"gru", "A GRU's state at each step of [length, width].", options,
             LayerTraits{padding_rules::told_of_padding}},
            std::bind_front(make, Cell::gru));
  options.push_back(
      option::choice("activation", "The nonlinearity.", {"tanh", "relu"}).defaults_to("tanh"));
  known.add({"rnn", "A plain RNN's state at each step of [length, width].", options,
             LayerTraits{padding_rules::told_of_padding}},
            [make](const Setting& s, const TensorType& x) {
              return make(s["activation"].is("relu") ? Cell::relu : Cell::tanh, s, x);
            });
}

std::variant<double, Border> filling_of(const Setting& fill) {
  if (fill.is("edge")) return Border::edge;
  if (fill.is("reflect")) return Border::reflect;
  if (fill.is("wrap")) return Border::wrap;
  return fill.real();
}

void add_resizers(Layers& known) {
  const Options pool{
      sizes("size", "The kernel size.", 1),
      sizes("stride", "The window's step. By default it is the size.", 1).defaults_to(nullptr),
      sizes("padding", "Padding on both sides.", 0).defaults_to(0)};
  const auto pool_of = [](const Setting& s) {
    return PoolOptions{s["size"].integers(),
                       s["stride"].is_null() ? Shape() : s["stride"].integers(),
                       s["padding"].integers()};
  };
  known.add(
      {"max_pool", "Each window's maximum.", pool, LayerTraits{padding_rules::windowed}},
      [=](const Setting& s, const TensorType&) { return std::make_unique<MaxPool>(pool_of(s)); });
  known.add({"average_pool", "Each window's mean.", pool, LayerTraits{padding_rules::windowed}},
            [=](const Setting& s, const TensorType&) {
              return std::make_unique<AveragePool>(pool_of(s));
            });
  known.add({"global_max_pool",
             "Each channel's maximum. The spatial axes stay, with size 1.",
             {},
             LayerTraits{padding_rules::global_pool}},
            [](const Setting&, const TensorType&) { return stateless(global_max_pool); });
  known.add({"global_average_pool",
             "Each channel's mean. The spatial axes stay, with size 1.",
             {},
             LayerTraits{padding_rules::global_pool}},
            [](const Setting&, const TensorType&) { return stateless(global_average_pool); });
  known.add(
      {"pad",
       "Extends the spatial axes.",
       {sizes("size", "Padding before each axis.", 0),
        sizes("after", "Padding after each axis. By default it is the size.", 0)
            .defaults_to(nullptr),
        option::either("fill", "A constant, or a mode that fills from the axis's own elements.",
                       {option::choice({}, {}, {"edge", "reflect", "wrap"}), option::real()})
            .defaults_to(0)},
       LayerTraits{padding_rules::extended}},
      [](const Setting& s, const TensorType&) {
        return std::make_unique<Padding>(s["size"].integers(),
                                         s[s["after"].is_null() ? "size" : "after"].integers(),
                                         filling_of(s["fill"]));
      });
  known.add({"upsample",
             "Enlarges the spatial axes.",
             {sizes("factor", "By how much.", 1).defaults_to(2),
              option::choice("interpolation", "The interpolation mode.", {"nearest", "linear"})
                  .defaults_to("nearest")},
             LayerTraits{padding_rules::upsampled}},
            [](const Setting& s, const TensorType&) {
              return std::make_unique<Upsample>(
                  s["factor"].integers(),
                  s["interpolation"].is("linear") ? Interpolation::linear : Interpolation::nearest);
            });
}

void add_arrangements(Layers& known) {
  known.add({"flatten", "Merges a sample's axes into one."},
            [](const Setting&, const TensorType&) { return std::make_unique<Flatten>(); });
  known.add({"reshape",
             "Gives each sample another shape.",
             {option::list("shape", "Its sizes, without the batch.", width()).below(kMaxRank)}},
            [](const Setting& s, const TensorType&) {
              return stateless([sample = s["shape"].integers()](const Tensor& x) {
                Shape shape = sample;
                shape.insert(shape.begin(), x.size(0));
                return reshape(x, shape);
              });
            });
  known.add({"channels_first",
             "Moves the last axis to just after the batch, as `conv` wants it.",
             {},
             LayerTraits{padding_rules::channels_first}},
            [](const Setting&, const TensorType&) {
              return stateless([](const Tensor& x) { return move_axis(x, -1, 1); });
            });
  known.add({"channels_last",
             "Moves the axis after the batch to the end, as `linear` wants it.",
             {},
             LayerTraits{padding_rules::channels_last}},
            [](const Setting&, const TensorType&) {
              return stateless([](const Tensor& x) { return move_axis(x, 1, -1); });
            });
  known.add({"mean",
             "Averages an axis away.",
             {axis("Which one. The batch is 0.")},
             LayerTraits{padding_rules::without_axis}},
            [](const Setting& s, const TensorType&) {
              return stateless([along = axis_of(s)](const Tensor& x) { return mean(x, {along}); });
            });
  known.add({"max",
             "Keeps the largest along an axis, which goes away.",
             {axis("Which one. The batch is 0.")},
             LayerTraits{padding_rules::without_axis}},
            [](const Setting& s, const TensorType&) {
              return stateless([along = axis_of(s)](const Tensor& x) { return max(x, {along}); });
            });
  known.add({"select",
             "Keeps one index of an axis, which goes away.",
             {axis("Which axis. The batch is 0."),
              option::integer("index", "Which index. -1 is the last.").defaults_to(-1)},
             LayerTraits{padding_rules::without_axis}},
            [](const Setting& s, const TensorType&) {
              return stateless([along = axis_of(s), index = s["index"].integer()](const Tensor& x) {
                return select(x, along, index);
              });
            });
}

void add_activations(Layers& known) {
  for (const std::string& name : Activation::names()) {
    if (name == "leaky_relu") continue;
    known.add({name, "An activation."}, [name](const Setting&, const TensorType&) {
      return std::make_unique<Activation>(name);
    });
  }
  known.add(
      {"leaky_relu", "An activation.", {option::real("slope", "Below zero.").defaults_to(0.01)}},
      [](const Setting& s, const TensorType&) {
        return stateless(
            [slope = s["slope"].real()](const Tensor& x) { return leaky_relu(x, slope); });
      });
  known.add({"prelu",
             "A leaky ReLU that learns its slope.",
             {option::flag("per_channel", "Whether each channel has its own.").defaults_to(false)}},
            [](const Setting& s, const TensorType& x) {
              return std::make_unique<PRelu>(s["per_channel"].flag() ? channels_of(x) : 1);
            });
  known.add({"crelu",
             "Concatenated ReLU: of x and then of -x.",
             {axis("The axis that doubles. The batch is 0.")}},
            [](const Setting& s, const TensorType&) {
              return stateless([along = axis_of(s)](const Tensor& x) { return crelu(x, along); });
            });
  known.add({"dropout",
             "Zeroes elements at random in training.",
             {option::real("rate", "The probability of zeroing an element.")
                  .defaults_to(0.5)
                  .at_least(0)
                  .below(1)}},
            [](const Setting& s, const TensorType&) {
              return std::make_unique<Dropout>(s["rate"].real());
            });
}

/// "[N, 3, 32, 32]"
std::string with_batch(const Shape& shape) {
  std::string text = "[N";
  for (size_t axis = 1; axis < shape.size(); ++axis) text += fmt::format(", {}", shape[axis]);
  return text + "]";
}

Padded apply_to_padded(Module& layer, const Setting& settings, const Padded& x) {
  const auto traits = layers().traits_of<LayerTraits>(settings);
  if (!x.padding.defined() && !traits.finds_padding) return {layer(x.values)};
  return traits.padding(layer, settings, x);
}

/// The sum of two lists of layers.
class Branches : public Module {
 public:
  Branches(const Setting& settings, const TensorType& sample)
      : main_(add<LayerList>("layers", settings["layers"], sample)),
        shortcut_(add<LayerList>("shortcut", settings["shortcut"], sample)) {}

  Padded apply(const Padded& x) const {
    Padded y = main_.apply(x);
    const Tensor bypassed = shortcut_.apply(x).values;
    if (y.values.shape() != bypassed.shape()) {
      throw Error(fmt::format("its layers give {}, but its shortcut gives {}",
                              with_batch(y.values.shape()), with_batch(bypassed.shape())));
    }
    y.values = y.values + bypassed;
    return y;
  }

 private:
  Tensor forward(const Tensor& x) override { return apply({x}).values; }

  LayerList& main_;
  LayerList& shortcut_;
};

TensorType result_for(Module& layer, TensorType sample) {
  sample.shape.insert(sample.shape.begin(), 1);
  const Graph graph = trace([&](const Tensors& x) { return layer.call(x); }, {sample});
  sample = graph.type(graph.outputs.at(0));
  if (sample.rank() == 0 || sample.shape[0] != 1) throw Error("its result has no batch axis");
  sample.shape.erase(sample.shape.begin());
  return sample;
}

Layer spatial_transformer(const Setting& settings, const TensorType& sample) {
  auto localization = std::make_unique<LayerList>(settings["layers"], sample);
  const int64_t features = result_for(*localization, sample).count();
  Shape size = settings["size"].is_null() ? Shape() : settings["size"].integers();
  if (size.size() == 1) size.push_back(size[0]);
  return std::make_unique<SpatialTransformer>(std::move(localization), features, size);
}

}  // namespace

Layers& layers() {
  // A residual's options refer to the registry itself, so it is filled in place.
  static Layers known("layer");
  [[maybe_unused]] static const bool is_filled = [] {
    for (const auto add : {add_linear_layers, add_norms, add_attention, add_recurrences,
                           add_resizers, add_arrangements, add_activations}) {
      add(known);
    }
    known.add(
        {"residual",
         "Adds its input to what a list of layers makes of it.",
         {list_of(known, "layers", "That list."),
          list_of(known, "shortcut", "Layers that the input passes before it is added.")
              .defaults_to(Setting::list())}},
        [](const Setting& s, const TensorType& x) { return std::make_unique<Branches>(s, x); });
    known.add(
        {"spatial_transformer",
         "Warps each image by an affine map that it learns to predict.",
         {list_of(known, "layers",
                  "What looks at the image. A linear layer that gives the map follows."),
          sizes("size", "Of the result. By default it is the input's.", 1).defaults_to(nullptr)}},
        spatial_transformer);
    return true;
  }();
  return known;
}

Option layer_list(std::string name, std::string help) {
  return list_of(layers(), std::move(name), std::move(help));
}

LayerList::LayerList(Setting list, TensorType sample) : list_(std::move(list)) {
  for (const Setting& settings : list_.items()) {
    TensorType batch = sample;
    batch.shape.insert(batch.shape.begin(), 1);
    try {
      Layer layer = layers().create(settings, sample);
      sample = result_for(*layer, sample);
      append(std::move(layer));
    } catch (const InputError&) {
      throw;
    } catch (const std::exception& misfit) {
      settings.reject(fmt::format("{} does not fit its input {}: {}", settings["name"].text(),
                                  with_batch(batch.shape), misfit.what()));
    }
  }
}

Padded LayerList::apply(Padded x) const {
  for (size_t i = 0; i < size(); ++i) {
    Module& layer = *children()[i];
    const ModulePath site(layer.path());
    const auto* branches = dynamic_cast<const Branches*>(&layer);
    run_child(layer, [&] {
      x = branches != nullptr ? branches->apply(x) : apply_to_padded(layer, list_.items()[i], x);
      // A new head takes padded features as tokens [N, L, ...], and then their padding.
      return x.padding.defined() ? Tensors{move_axis(x.values, x.axis, 1), x.padding}
                                 : Tensors{x.values};
    });
  }
  return x;
}

}  // namespace tutti
