#pragma once

// Every family of networks and every kind of layer, at sizes that take no time.

#include "core/ops/ops.h"
#include "launch/config/yaml.h"
#include "models/networks/networks.h"

namespace tutti {

inline std::unique_ptr<Module> network_for(std::string_view settings, const TensorType& sample) {
  Setting parsed = parse_yaml(settings, {.source = "job.yaml", .line = 1});
  parsed.set_name("model");
  return networks().create(parsed, {sample});
}

struct SmallNetwork {
  std::string name;
  std::string settings;
  TensorType sample;

  std::unique_ptr<Module> make() const { return network_for(settings, sample); }

  /// Normal numbers, or tokens below 11. `length` replaces the size of a sample's first axis.
  Tensor batch(int64_t samples, std::optional<int64_t> length = std::nullopt) const {
    Shape shape = sample.shape;
    shape[0] = length.value_or(shape[0]);
    shape.insert(shape.begin(), samples);
    const TensorType floats{DType::float32, shape};
    return is_floating(sample.dtype) ? normal(floats) : cast(uniform(floats, 0, 11), sample.dtype);
  }
};

inline std::vector<SmallNetwork> small_networks() {
  const TensorType image{DType::float32, {2, 12, 12}};
  const TensorType tokens{DType::int64, {6}};
  return {
      {"mlp", "{name: mlp, hidden: [5]}", image},
      {"cnn", "{name: cnn, channels: [4], hidden: [5]}", image},
      {"resnet18", "{name: resnet, width: 2}", image},
      {"resnet50", "{name: resnet, depth: 50, width: 2, stem: small}", image},
      {"resnet8", "{name: resnet, depth: 8, width: 3}", {DType::float32, {9, 9}}},
      {"mobilenet_v1",
       "{name: mobilenet_v1, width_multiplier: 0.03}",
       {DType::float32, {1, 40, 40}}},
      {"mobilenet_v2", "{name: mobilenet_v2, width_multiplier: 0.03}", image},
      {"vit", "{name: vit, patch: 4, width: 16, depth: 2, heads: 2}", image},
      {"unet", "{name: unet, channels: [2, 3, 4], outputs: 3}", {DType::float32, {1, 9, 10}}},
      {"gpt2",
       "{name: gpt2, vocabulary: 11, context: 16, width: 16, depth: 2, heads: 2, dropout: 0.1}",
       tokens},
      {"lstm", "{name: lstm, vocabulary: 11, width: 5, dropout: 0.1}", tokens},
      {"gru", "{name: lstm, cell: gru, vocabulary: 11, width: 5}", {DType::uint16, {6}}},
      {"text_cnn", "{name: text_cnn, vocabulary: 11, width: 4, filters: 3}", tokens},
      {"image_layers",
       "{name: sequential, layers: [{name: pad, size: 2, fill: reflect},"
       "  {name: conv, channels: 4, size: 3, stride: 2}, {name: group_norm, groups: 2},"
       "  {name: prelu, per_channel: true}, {name: upsample, interpolation: linear},"
       "  {name: residual, layers: [{name: conv, channels: 4, size: 1}, hard_swish]},"
       "  {name: average_pool, size: 2}, {name: conv_transpose, channels: 2, size: 3, stride: 2},"
       "  instance_norm, upsample, {name: pad, size: 1, fill: edge}, mish, flatten,"
       "  {name: linear, outputs: 3}]}",
       image},
      {"warping_layers",
       "{name: sequential, layers: [{name: spatial_transformer, size: [5, 6],"
       "  layers: [{name: conv, channels: 2, size: 5, stride: 4}, crelu]}, crelu, flatten,"
       "  {name: linear, outputs: 3}]}",
       image},
      {"sequence_layers",
       "{name: sequential, context: 40, layers: ["
       "  {name: embedding, vocabulary: 11, width: 16, padding: 0}, {name: positions, context: 40},"
       "  {name: residual, layers: [rms_norm,"
       "    {name: attention, heads: 4, groups: 2, causal: true, rotary_base: 100}]},"
       "  {name: lstm, units: 3, bidirectional: true}, {name: gru, units: 4, bias: false},"
       "  {name: rnn, units: 12, activation: relu}, {name: rnn, units: 5}, layer_norm, "
       "channels_first,"
       "  {name: conv_transpose, channels: 2, size: 4, stride: 2}, {name: group_norm, groups: 1},"
       "  channels_last, mean]}",
       tokens},
      {"strided_layers",
       "{name: sequential, context: 256, layers: [{name: embedding, vocabulary: 11, width: 4},"
       "  channels_first, {name: conv, channels: 4, size: 3, stride: 2, padding: 1}, instance_norm,"
       "  {name: upsample, factor: 3, interpolation: linear},"
       "  {name: max_pool, size: 5, stride: 4, padding: 2}, channels_last,"
       "  {name: attention, heads: 2}, {name: linear, outputs: 3}, mean]}",
       tokens},
      {"padded_layers",
       "{name: sequential, context: 40, layers: ["
       "  {name: embedding, vocabulary: 11, width: 4, padding: 0}, channels_first,"
       "  {name: conv, channels: 4, size: 3, stride: 2, padding: 1},"
       "  {name: max_pool, size: 3, stride: 2, padding: 1}, channels_last,"
       "  {name: gru, units: 2, bidirectional: true}, select]}",
       tokens},
  };
}

}  // namespace tutti
