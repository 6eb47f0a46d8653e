#include "models/networks.h"

#include "core/name_pattern.h"
#include "models/networks/families.h"

namespace tutti {
namespace {

/// train/pretrained.h acts on these.
Options fine_tuning_options() {
  return {option::path("weights",
                       "A safetensors file to start from, or an index of several, or their folder.")
              .defaults_to(nullptr),
          name_patterns("skip_weights",
                        "Tensors of the model or of that file to leave out, such as a head.")
              .defaults_to(nullptr),
          name_patterns("freeze", "Parameters not to train.").defaults_to(nullptr)};
}

}  // namespace

Registry<Module, const TensorTypes&>& networks() {
  static auto registry = [] {
    Registry<Module, const TensorTypes&> known("model", "name", fine_tuning_options());
    families::add_plain_networks(known);
    families::add_resnet(known);
    families::add_mobilenets(known);
    families::add_vit(known);
    families::add_unet(known);
    families::add_gpt2(known);
    families::add_lstm(known);
    families::add_text_cnn(known);
    families::add_dcgan(known);
    families::add_vae(known);
    families::add_sequential(known);
    return known;
  }();
  return registry;
}

}  // namespace tutti
