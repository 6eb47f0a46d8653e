#pragma once

// Low-rank adaptation (LoRA; Hu et al., 2021) of any model: a frozen weight W gets the update BA,
// whose two thin matrices train in its place.

#include "autograd/module.h"
#include "core/options/option.h"

namespace tutti {

/// PEFT's word for the usual targets.
inline constexpr const char* kAllLinear = "all-linear";

/// The section `lora` of `model`.
Option lora_options();

/// Freezes the model but for its fresh state and `exempt`, and adds WEIGHT.lora_a and WEIGHT.lora_b
/// for each target.
std::unique_ptr<Module> with_lora(std::unique_ptr<Module> model, const Setting& lora,
                                  const Variables& exempt);

}  // namespace tutti
