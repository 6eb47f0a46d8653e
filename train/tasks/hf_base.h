#pragma once

// `model.hf`: a model from a Hugging Face folder, which is the base that a job starts from.

#include <filesystem>

#include "autograd/module.h"
#include "core/options/registry.h"
#include "io/data/dataset/dataset.h"

namespace tutti {

void add_hf_model(Registry<Module, const TensorTypes&>& registry);

/// Makes the folder's tensors the sources of an initialised model, if it is from one. A classifier
/// that is kept gets its rows in the order of the `classes`.
void load_hf_base(Module& model, const Setting& settings, const std::vector<std::string>& classes);

/// The folder's `config.json`, under `model.config`.
Setting hf_config_of(const Setting& settings);

}  // namespace tutti
