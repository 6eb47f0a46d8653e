#pragma once

// The built-in networks, and the keys and checks that they share. Each family is one file in this
// folder, and is listed here.

#include <array>
#include "models/networks/networks.h"

namespace tutti::families {

using Networks = Registry<Module, const TensorTypes&>;

void add_dcgan(Networks& known);
void add_decoders(Networks& known);
void add_lstm(Networks& known);
void add_mobilenets(Networks& known);
void add_plain_networks(Networks& known);
void add_resnet(Networks& known);
void add_sequential(Networks& known);
void add_text_cnn(Networks& known);
void add_unet(Networks& known);
void add_vae(Networks& known);
void add_vit(Networks& known);

/// In the order in which the reference lists them.
inline constexpr std::array kBuiltIn{add_plain_networks, add_resnet,   add_mobilenets, add_vit,
                                     add_unet,           add_decoders, add_lstm,       add_text_cnn,
                                     add_dcgan,          add_vae,      add_sequential};

inline constexpr int64_t kMaxWidth = 1 << 24;
inline constexpr int64_t kMaxDepth = 1000;
/// What `longest_sequence` says where there is no limit.
inline constexpr int64_t kAnyLength = INT64_MAX;

/// A count of channels, units or the like.
Option width(std::string name = {}, std::string help = {});
Option widths(std::string name, std::string help, std::vector<Setting> fallback);
Option depth(std::string help);
Option outputs();
Option vocabulary();
Option dropout_rate(std::string help, double fallback = 0);

// These reject the settings if the data's samples are of another kind.

const TensorType& only_input(const Setting& settings, const TensorTypes& samples);
/// [channels, height, width], where samples of two axes have one channel.
Shape image_shape(const Setting& settings, const TensorTypes& samples);
void require_tokens(const Setting& settings, const TensorTypes& samples);

/// A batch of such images as float32 [N, C, H, W].
Tensor as_images(const Tensor& x);

/// The factory of a network whose constructor takes the settings and `image_shape`.
template <typename Network>
std::unique_ptr<Module> on_images(const Setting& settings, const TensorTypes& samples) {
  return std::make_unique<Network>(settings, image_shape(settings, samples));
}

/// The factory of a network of tokens [N, L] whose constructor takes the settings.
template <typename Network>
std::unique_ptr<Module> on_tokens(const Setting& settings, const TensorTypes& samples) {
  require_tokens(settings, samples);
  return std::make_unique<Network>(settings);
}

/// The setting `heads`, which is rejected unless it divides `width`.
int64_t head_count(const Setting& settings);

}  // namespace tutti::families
