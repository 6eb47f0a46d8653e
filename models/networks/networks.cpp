#include "models/networks/networks.h"

#include "core/options/name_pattern.h"
#include "models/adapters/frozen_weights.h"
#include "models/adapters/head.h"
#include "models/adapters/lora.h"
#include "models/networks/families.h"

namespace tutti {
namespace {

/// train/loading/model_factory.h, model_record.h and pretrained.h act on these.
Options fine_tuning_options() {
  return {
      option::path("weights",
                   "A safetensors file to start from, or an index of several, or their folder, or "
                   "a checkpoint's.")
          .defaults_to(nullptr),
      name_patterns("skip_weights",
                    "Tensors of the model or of that file to leave out, such as a head.")
          .defaults_to(nullptr),
      option::flag("refit",
                   "Fits classes, columns and standardisation to the data, though the model's file "
                   "records its own. It also lets `heads`, `rotary_base` and `activation` differ "
                   "from those of `weights`.")
          .defaults_to(false)
          .operational(),
      name_patterns("freeze", "Parameters not to train.").defaults_to(nullptr),
      name_patterns("train", "Parameters to train, though `freeze` or `lora` would freeze them.")
          .defaults_to(Setting::list()),
      frozen_type_option(),
      head_options(),
      lora_options()};
}

}  // namespace

Registry<Module, const TensorTypes&>& networks() {
  static auto registry = [] {
    Registry<Module, const TensorTypes&> known("model", "name", fine_tuning_options());
    for (const auto add : families::kBuiltIn) add(known);
    return known;
  }();
  return registry;
}

}  // namespace tutti
