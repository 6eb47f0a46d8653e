#include "models/networks.h"

#include "models/networks/families.h"

namespace tutti {

Registry<Module, const TensorTypes&>& networks() {
  static auto registry = [] {
    Registry<Module, const TensorTypes&> known("model");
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
