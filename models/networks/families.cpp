#include "models/networks/families.h"

#include <fmt/core.h>

#include "core/ops/arrangement.h"
#include "core/ops/elementwise.h"

namespace tutti::families {

Option width(std::string name, std::string help) {
  return option::integer(std::move(name), std::move(help)).at_least(1).at_most(kMaxWidth);
}

Option widths(std::string name, std::string help, std::vector<Setting> fallback) {
  return option::list(std::move(name), std::move(help), width())
      .at_most(kMaxDepth)
      .defaults_to(Setting::list(std::move(fallback)));
}

Option depth(std::string help) {
  return option::integer("depth", std::move(help)).at_least(1).at_most(kMaxDepth);
}

Option outputs() { return width("outputs", "Classes, or numbers to predict.").defaults_to(10); }

Option vocabulary() {
  return width("vocabulary", "How many different tokens there are: 256 for bytes.")
      .defaults_to(256);
}

Option dropout_rate(std::string help, double fallback) {
  return option::real("dropout", std::move(help)).defaults_to(fallback).at_least(0).below(1);
}

const TensorType& only_input(const Setting& settings, const TensorTypes& samples) {
  // A tokenizer's ids come with a mask and types, which no built-in network needs.
  const bool is_tokenized = samples.size() == 3 && samples[0].dtype == DType::int64 &&
                            samples[0].rank() == 1 && samples[1] == samples[0] &&
                            samples[2] == samples[0];
  if (samples.size() != 1 && !is_tokenized) {
    settings.reject(fmt::format("{} takes one input, but the data has {}", settings["name"].text(),
                                samples.size()));
  }
  return samples[0];
}

Shape image_shape(const Setting& settings, const TensorTypes& samples) {
  Shape image = only_input(settings, samples).shape;
  if (image.size() == 2) image.insert(image.begin(), 1);
  if (image.size() != 3) {
    settings.reject(
        fmt::format("{} takes samples of shape [channels, height, width], not {}; "
                    "reshape the data, or use mlp",
                    settings["name"].text(), to_string(image)));
  }
  return image;
}

void require_tokens(const Setting& settings, const TensorTypes& samples) {
  const TensorType& sample = only_input(settings, samples);
  if (sample.rank() != 1 || !is_integer(sample.dtype)) {
    settings.reject(fmt::format("{} takes sequences of integer tokens, not samples of {}",
                                settings["name"].text(), to_string(sample)));
  }
}

Tensor as_images(const Tensor& x) {
  return cast(x.rank() == 3 ? unsqueeze(x, 1) : x, DType::float32);
}

int64_t head_count(const Setting& settings) {
  const int64_t heads = settings["heads"].integer();
  if (const int64_t all = settings["width"].integer(); all % heads != 0) {
    settings.reject(fmt::format("{} heads do not divide a width of {}", heads, all));
  }
  return heads;
}

}  // namespace tutti::families
