// What PyTorch cannot judge. tests/jobs/test_networks.py has the rest.

#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <numeric>

#include "autograd/grad.h"
#include "autograd/gradient_check.h"
#include "core/compile/mixed_precision.h"
#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/runtime/program.h"
#include "models/layers/layers.h"
#include "tests/failure.h"
#include "tests/models/small_networks.h"

namespace tutti {
namespace {

using testing::AllOf;
using testing::HasSubstr;

const TensorType kImage{DType::float32, {3, 32, 32}};
const TensorType kTokens{DType::int64, {6}};

Tensors run(Module& module, const Tensors& inputs) {
  return Compiled([&](const Tensors& x) { return module.call(x); })(inputs);
}

#define EXPECT_NEAR_TENSORS(a, b, tolerance) EXPECT_EQ(compare(a, b, tolerance).value_or(""), "")

TEST(Networks, HaveThePublishedNumbersOfParameters) {
  // As torchvision, timm and Hugging Face count them. He et al. round the CIFAR forms' to 0.27M
  // and 1.7M.
  const std::map<std::string, int64_t> published{
      {"{name: resnet, depth: 18, outputs: 1000}", 11'689'512},
      {"{name: resnet, depth: 34, outputs: 1000}", 21'797'672},
      {"{name: resnet, depth: 50, outputs: 1000}", 25'557'032},
      {"{name: resnet, depth: 101, outputs: 1000}", 44'549'160},
      {"{name: resnet, depth: 152, outputs: 1000}", 60'192'808},
      {"{name: resnet, depth: 20}", 269'722},
      {"{name: resnet, depth: 110}", 1'727'962},
      {"{name: mobilenet_v1, outputs: 1000}", 4'231'976},
      {"{name: mobilenet_v2, outputs: 1000}", 3'504'872},
      {"{name: vit, outputs: 1000}", 86'567'656},
      {"{name: gpt2, vocabulary: 50257}", 124'439'808}};
  for (const auto& [settings, count] : published) {
    const TensorType photo{DType::float32, {3, 224, 224}};
    const auto network =
        network_for(settings, settings.find("gpt2") == std::string::npos ? photo : kTokens);
    int64_t total = 0;
    for (const Variable& parameter : network->parameters()) total += parameter.type().count();
    EXPECT_EQ(total, count) << settings;
  }
}

TEST(Networks, ResNet50SharesMostOfItsBuffers) {
  const auto network = network_for("{name: resnet, depth: 50}", {DType::float32, {3, 224, 224}});
  const Graph step = trace(
      [&](const Tensors& x) {
        const TrainingMode training;
        const Variables parameters = network->parameters();
        return grad(sum(network->call(x)[0]), {parameters.begin(), parameters.end()});
      },
      {{DType::float32, {32, 3, 224, 224}}});
  const size_t planned = Program(step, cpu_backend()).arena_bytes();
  const size_t apart = Program(step, cpu_backend(), {.reuse_memory = false}).arena_bytes();
  RecordProperty("MiB", testing::PrintToString(std::pair(planned >> 20, apart >> 20)));
  EXPECT_LE(2 * planned, apart);
}

TEST(Networks, StartWithThePublishedSpread) {
  const auto deviation = [](std::string_view settings, const TensorType& sample,
                            std::string_view name) {
    const auto network = network_for(settings, sample);
    network->initialize(0);
    const Variables all = network->parameters();
    const Tensor weight = all.at(std::ranges::find(all, name, &Variable::name) - all.begin());
    return std::sqrt(mean(square(weight)).item().real());
  };
  const char* gpt = "{name: gpt2, width: 64, depth: 2, heads: 1, context: 8}";
  EXPECT_NEAR(deviation(gpt, kTokens, "transformer.h.1.mlp.c_fc.weight"), 0.02, 1e-3);
  EXPECT_NEAR(deviation(gpt, kTokens, "transformer.h.1.mlp.c_proj.weight"), 0.01, 5e-4);
  EXPECT_NEAR(deviation("{name: resnet, depth: 8}", kImage, "layer3.0.conv1.weight"),
              std::sqrt(2.0 / (64 * 9)), 2e-3);
  EXPECT_EQ(deviation("{name: resnet, depth: 8, zero_init_residual: true}", kImage,
                      "layer3.0.bn2.weight"),
            0);
}

TEST(Networks, TrainInSixteenBitsNearlyAsInThirtyTwo) {
  for (const SmallNetwork& each : small_networks()) {
    if (is_floating(each.sample.dtype) && each.name != "vit") continue;
    const auto network = each.make();
    network->initialize(0);
    const Function gradients = [&](const Tensors& x) {
      const Variables weights = network->parameters();
      Tensors flat;
      for (const Tensor& part :
           grad(sum(sin((*network)(x[0]) + 1)), {weights.begin(), weights.end()}))
        flat.push_back(flatten(part));
      return Tensors{concat(flat)};
    };
    const Tensors batch{each.batch(2)};
    const Tensor wide = Compiled(gradients)(batch)[0];
    const Tensor narrow = Compiled([&](const Tensors& x) {
      return with_lower_precision(DType::float16, gradients, x);
    })(batch)[0];
    const double error = sqrt(sum(square(wide - narrow)) / sum(square(wide))).item().real();
    EXPECT_GT(error, 1e-5) << each.name;
    EXPECT_LT(error, 2e-2) << each.name;
  }
}

TEST(RecurrentModel, GoesOnFromItsMemoryAsIfTheTextWereWhole) {
  for (const std::string cell : {"lstm", "gru"}) {
    const auto model = network_for("{name: lstm, width: 5, cell: " + cell + "}", kTokens);
    const Tensor text = reshape(iota(18), {3, 6});
    Tensors flow{slice(text, 1, 0, 4)};
    for (TensorType type : model->memory_types()) {
      type.shape.insert(type.shape.begin(), 3);
      flow.push_back(zeros(type));
    }
    flow = run(*model, flow);
    const Tensor start = std::exchange(flow[0], slice(text, 1, 4, 6));
    EXPECT_NEAR_TENSORS(concat({start, run(*model, flow)[0]}, 1), run(*model, {text})[0], 1e-5);
  }
}

TEST(TextCnn, IgnoresHowMuchPaddingFollows) {
  const auto model = network_for("{name: text_cnn, width: 8, filters: 6}", kTokens);
  const Tensor texts = Tensor::from<int64_t>({2, 2}, {7, 9, 4, 0});
  const Tensor expected = run(*model, {texts})[0];
  EXPECT_NEAR_TENSORS(run(*model, {pad(texts, 1, 0, 9)})[0], expected, 1e-6);
  EXPECT_NEAR_TENSORS(run(*model, {Tensor::from<int64_t>({1, 1}, {4})})[0],
                      slice(expected, 0, 1, 2), 1e-6);
}

TEST(LayerList, GivesAPaddedTextWhatItGivesTheTextAloneWithoutAMask) {
  const Tensor texts = Tensor::from<int64_t>({2, 7}, {7, 9, 4, 1, 3, 3, 8, 2, 5, 6, 4, 0, 0, 0});
  for (const std::string layers :
       {"mean", "max", "select", "{name: select, index: -2}",
        "{name: residual, layers: [layer_norm, {name: attention, heads: 2}]}, mean",
        "{name: lstm, units: 3, depth: 2, bidirectional: true}, select",
        "{name: gru, units: 3, bidirectional: true}, {name: select, index: 0}",
        "channels_first, {name: conv, channels: 3, size: 2}, {name: max_pool, size: 2}, "
        "channels_last, mean",
        "channels_first, {name: conv, channels: 3, size: 3, stride: 2, padding: 2, dilation: 2}, "
        "global_max_pool",
        "channels_first, {name: pad, size: 2, after: 1, fill: 3}, {name: average_pool, size: 3, "
        "padding: 1}, global_average_pool"}) {
    SCOPED_TRACE(layers);
    const auto list = [&](const std::string& padding) {
      return network_for(
          "{name: sequential, layers: [{name: embedding, vocabulary: 11, width: 4, padding: " +
              padding + "}, " + layers + "]}",
          kTokens);
    };
    const auto plain = list("null");
    const auto masked = list("0");
    plain->initialize(1);
    masked->initialize(1);
    const auto alone = [&](int64_t row, int64_t length) {
      return run(*plain, {slice(slice(texts, 0, row, row + 1), 1, 0, length).clone()})[0];
    };
    EXPECT_NEAR_TENSORS(run(*masked, {pad(texts, 1, 0, 4)})[0], concat({alone(0, 7), alone(1, 4)}),
                        1e-5);
    EXPECT_TRUE(std::isfinite(sum(run(*masked, {zeros(texts.type())})[0]).item().real()));
  }
}

TEST(MultiHeadAttention, SeesPaddingNoMoreThanWhatIsLeftOut) {
  MultiHeadAttention layer(8, {.heads = 4, .groups = 2});
  const Tensor x = normal({DType::float32, {1, 5, 8}});
  const Tensor padding = unsqueeze(iota(5) >= 3, 0);
  const Tensor expected = run(layer, {x, slice(x, 1, 0, 3)})[0];
  EXPECT_NEAR_TENSORS(run(layer, {x, padding})[0], expected, 1e-5);
  EXPECT_NEAR_TENSORS(run(layer, {x, x, padding})[0], expected, 1e-5);
}

TEST(Attention, DropsProbabilitiesOnlyInTraining) {
  const Tensor same = ones({DType::float32, {1, 1, 100, 1}});
  const Tensor identity =
      reshape(cast(equal(unsqueeze(iota(100), 1), iota(100)), DType::float32), {1, 1, 100, 100});
  const auto dropped = [&] {
    return mean(cast(equal(attention(same, same, identity, {.dropout = 0.2}), 0), DType::float32))
        .item()
        .real();
  };
  EXPECT_EQ(dropped(), 0);
  const TrainingMode training;
  const RandomKey key(1);
  EXPECT_NEAR(dropped(), 0.2, 0.016);  // Four standard deviations.
}

std::string refusal(std::string_view settings, const TensorType& sample = kImage) {
  return failure_of<InputError>([&] { network_for(settings, sample); });
}

TEST(LayerList, NamesTheLayerThatDoesNotFitAndBothShapes) {
  EXPECT_THAT(refusal("name: sequential\nlayers:\n- {name: max_pool, size: 16}\n- {name: conv, "
                      "channels: 8, size: 5}"),
              AllOf(HasSubstr("job.yaml:4: model.layers[1]: conv"), HasSubstr("[N, 3, 2, 2]"),
                    HasSubstr("[5, 5]")));
  EXPECT_THAT(refusal("{name: sequential, layers: [{name: residual, layers: [{name: conv, "
                      "channels: 8, size: 1}]}]}"),
              AllOf(HasSubstr("model.layers[0]: residual"), HasSubstr("[N, 8, 32, 32]"),
                    HasSubstr("[N, 3, 32, 32]")));
  EXPECT_THAT(refusal("{name: sequential, layers: [relu, {name: residual, layers: [{name: reshape, "
                      "shape: [7]}]}]}"),
              AllOf(HasSubstr("model.layers[1].layers[0]: reshape"), HasSubstr("[N, 3, 32, 32]"),
                    HasSubstr("7]")));
  EXPECT_THAT(refusal("{name: sequential, layers: [flatten, {name: lstm, units: 4}]}"),
              HasSubstr("lstm does not fit its input [N, 3072]"));
}

TEST(LayerList, RefusesAContextThatItsLayersCannotFollow) {
  EXPECT_THAT(
      refusal("{name: sequential, context: 6, layers: [{name: linear, outputs: 2}]}", kTokens),
      HasSubstr("model.context: the layers do not take a length of 5"));
}

TEST(Networks, RefuseSettingsAndSamplesThatDoNotFit) {
  EXPECT_THAT(refusal("{name: resnet, depth: 19}"), HasSubstr("6 n + 2"));
  EXPECT_THAT(refusal("{name: resnet}", kTokens), HasSubstr("[channels, height, width], not [6]"));
  EXPECT_THAT(refusal("{name: gpt2}"),
              HasSubstr("integer tokens, not samples of float32[3, 32, 32]"));
  EXPECT_THAT(refusal("{name: gpt2, width: 10}", kTokens),
              HasSubstr("12 heads do not divide a width of 10"));
  EXPECT_THAT(refusal("{name: vit, patch: 5, width: 12}"),
              HasSubstr("do not tile images of 32 x 32"));
  EXPECT_THAT(refusal("{name: unet, channels: [1, 1, 1, 1, 1, 1, 1]}"),
              HasSubstr("too small for 7"));
}

}  // namespace
}  // namespace tutti
