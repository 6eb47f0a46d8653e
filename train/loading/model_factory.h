#pragma once

// Builds the model that a config's section `model` describes, whether built in or imported.

#include "autograd/module.h"
#include "core/options/registry.h"
#include "io/run/run_folder.h"
#include "models/adapters/embeddings.h"

namespace tutti {

/// The choices for `model`: `networks()`, and "onnx" and "hf", whose files models/ cannot see.
Registry<Module, const TensorTypes&>& models();

/// Wraps a model in the new head and the LoRA adapters that its settings ask for, and in a table's
/// embeddings, and freezes what they name. `samples` holds the types of one sample's inputs, and
/// `padding` is the token that the data pads texts with.
std::unique_ptr<Module> ready_to_fine_tune(
    std::unique_ptr<Module> model, const Setting& settings, const TensorTypes& samples,
    std::optional<int64_t> padding = std::nullopt,
    const std::optional<CategoryEmbeddings>& embeddings = std::nullopt);

/// The resolved settings of `model` for a file as it is.
Setting settings_for_onnx(const std::filesystem::path& file);

/// Rejects `model.onnx` if it would not train as the model that it was exported from.
void require_trainable(const Module& model, const Setting& settings);

/// Points a config's ONNX model, if it has one, to the copy that a run keeps, if there is one.
/// The run's own `model/` stands in for a Hugging Face folder that is gone. With LoRA that is
/// refused, since the adapters are merged into it.
void use_kept_model(Setting& config, const RunFolder& run);

}  // namespace tutti
