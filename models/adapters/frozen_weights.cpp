#include "models/adapters/frozen_weights.h"

#include <algorithm>

namespace tutti {
namespace {

std::optional<WeightFormat> format_for(const Variable& weight, const Setting& frozen_type) {
  if (!weight.is_frozen() || weight.type().rank() < 2 || weight.type().count() == 0 ||
      frozen_type.is("fp32"))
    return std::nullopt;
  if (frozen_type.is("bf16")) return WeightFormat::bfloat16;
  // As in bitsandbytes, a table of embeddings is not quantised.
  if (!frozen_type.is("auto") && weight.weight_layout() != WeightLayout::none)
    return frozen_type.is("int8") ? WeightFormat::int8 : WeightFormat::nf4;
  const DType stored = weight.lazy().dtype();
  if (!is_half(stored)) return std::nullopt;
  return stored == DType::bfloat16 ? WeightFormat::bfloat16 : WeightFormat::float16;
}

}  // namespace

Option frozen_type_option() {
  return option::choice("frozen_type",
                        "How frozen matrices and filters are held: `auto` keeps their file's type, "
                        "and `int8` and `nf4` (QLoRA) quantise blocks of 64.",
                        {"auto", "fp32", "bf16", "int8", "nf4"})
      .defaults_to("auto");
}

WeightFormats choose_weight_formats(const Module& model, const Setting& frozen_type) {
  WeightFormats formats;
  for (const Variable& weight : model.parameters())
    formats.push_back(format_for(weight, frozen_type));
  if (!frozen_type.is("auto") && !frozen_type.is("fp32") &&
      std::ranges::none_of(formats, &std::optional<WeightFormat>::has_value)) {
    frozen_type.reject(
        "no frozen weight could be held so; set model.lora or model.freeze, or remove this key");
  }
  return formats;
}

void encode_weights(const Module& model, const WeightFormats& formats) {
  const Variables weights = model.parameters();
  for (size_t i = 0; i < weights.size(); ++i) {
    if (const std::optional<WeightFormat> format = formats.at(i))
      weights[i].set_storage(std::make_shared<EncodedStorage>(weights[i], *format));
  }
}

}  // namespace tutti
