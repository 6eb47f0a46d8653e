#pragma once

// What training does for a model that comes from an ONNX file.

#include "io/onnx/import/imported_model.h"
#include "io/run_folder.h"

namespace tutti {

using onnx_import::ImportedModel;

/// The key of an imported model's fingerprint among the facts that a checkpoint records.
inline constexpr const char* kImportedContent = "the content of the file in model.onnx";

/// That of the training set's.
inline constexpr const char* kTrainingContent = "the content of data.train";

/// The choices for `model`: `networks()`, and "onnx", which models/ cannot see.
Registry<Module, const TensorTypes&>& models();

/// The resolved settings of `model` for a file as it is.
Setting settings_for_onnx(const std::filesystem::path& file);

/// Null for any other model.
inline ImportedModel* as_imported(Module& model) { return dynamic_cast<ImportedModel*>(&model); }

/// Rejects `model.onnx` if it is an imported one that would not train as its source does.
void require_trainable(Module& model, const Setting& settings);

/// Points a config's ONNX model, if it has one, to the copy that a run keeps, if there is one.
void use_kept_model(Setting& config, const RunFolder& run);

}  // namespace tutti
