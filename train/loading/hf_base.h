#pragma once

// `model.hf`: a model from a Hugging Face folder, which is the base that a job starts from.

#include <filesystem>

#include "autograd/module.h"
#include "core/options/registry.h"
#include "io/data/dataset/dataset.h"
#include "models/transformers/hf_model.h"

namespace tutti {

void add_hf_model(Registry<Module, const TensorTypes&>& registry);

/// Makes the folder's tensors the sources of an initialised model, if it is from one. A classifier
/// that is kept gets its rows in the order of the `classes`, and predicts targets that `scale` has
/// standardised.
void load_hf_base(Module& model, const Setting& settings, const std::vector<std::string>& classes,
                  const Scale& scale);

/// The preparation, as JSON, of weights that tutti exported alone, or of their folder. Else empty.
std::string record_in_safetensors(const std::filesystem::path& path);
/// Whether a path is a folder for transformers or PEFT, or the weights in one.
bool is_in_hf_folder(const std::filesystem::path& path);
/// The last layer in such a folder gives targets in their own units. This makes it give them as the
/// model's data has them.
void unfold_target_scale(const HfModel& model, LazyTensors& tensors);

/// Gives the tensors of a stored classifier the model's order of classes, or back again.
void reorder_classes(const HfModel& model, LazyTensors& tensors, bool to_stored = false);
/// Gives the tensors of `model.weights` the model's order of classes. Rejects a file that is for
/// other classes, or whose order cannot be told.
void reorder_classes_of_weights(const HfModel& model, const Setting& settings,
                                LazyTensors& tensors);
/// For weights that are exported alone: gives them the base's order, and notes that in `metadata`.
void store_classes_as_base(const HfModel& model, LazyTensors& tensors,
                           std::map<std::string, std::string>& metadata);

/// The folder with the tokenizer of a model from `model.hf`. An adapter's folder comes first, since
/// it has the template and the stop tokens that it was trained with.
const Setting& tokenizer_folder_of(const Setting& settings);

/// The folder's `config.json`, under `model.config`.
Setting hf_config_of(const Setting& settings);

/// Of a model's stored weights. Empty if it has none.
std::string fingerprint_of_folder(const std::filesystem::path& folder);

/// Of a safetensors file, of an index of several, or of a folder with either.
std::map<std::string, std::string> metadata_of_weights(const std::filesystem::path& path);

/// The file of that name beside an ONNX file, or above the folder `onnx` in which the Hub keeps
/// those.
std::filesystem::path companion_of(const std::filesystem::path& file, const char* name);
/// By the `id2label` of the `config.json` that comes with a file, or else none.
std::vector<std::string> classes_beside(const std::filesystem::path& file);

}  // namespace tutti
