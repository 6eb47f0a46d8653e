#pragma once

// `model.frozen_type`: holds the weights that do not train in fewer bits. With LoRA, nf4 is QLoRA.

#include "autograd/module.h"
#include "core/ops/quantization.h"
#include "core/options/option.h"

namespace tutti {

Option frozen_type_option();

/// For each parameter, nothing if it stays float32.
using WeightFormats = std::vector<std::optional<WeightFormat>>;

/// `auto` goes by the types of the parameters' sources, so load any pretrained weights first.
WeightFormats choose_weight_formats(const Module& model, const Setting& frozen_type);
void encode_weights(const Module& model, const WeightFormats& formats);

}  // namespace tutti
