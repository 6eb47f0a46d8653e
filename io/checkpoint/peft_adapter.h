#pragma once

// A LoRA adapter as PEFT keeps it: `adapter_config.json` and `adapter_model.safetensors`. Here its
// tensors have tutti's names, such as q_proj.weight.lora_a.

#include <filesystem>

#include "core/graph/lazy_tensor.h"
#include "core/options/setting.h"

namespace tutti {

bool is_peft_adapter(const std::filesystem::path& folder);

struct PeftConfig {
  std::string base;  ///< A folder, or a repository's name.
  int64_t rank = 0;
  double alpha = 0;
  std::string task_type;  ///< Such as "CAUSAL_LM". It may be empty.
  /// The modules that are saved whole, such as a classifier.
  std::vector<std::string> whole_modules;
  bool has_inputs_first = false;  ///< Whether the weights are [inputs, outputs], as GPT-2's.
  /// A classifier's `id2label`, or null. PEFT has no place for it, so it has a file of its own.
  Setting labels;
  /// Of the weights that it was trained on, if tutti wrote it. It is in the tensors' metadata.
  std::string base_fingerprint;
  std::string problem_type;  ///< Of a classifier, as in its base's config. It is kept likewise.
};

// These throw an `InputError` that names any variant of LoRA which tutti lacks.
PeftConfig read_peft_config(const std::filesystem::path& folder);
LazyTensors open_peft_adapter(const std::filesystem::path& folder);

/// `shapes` are those of all the model's weights. The folder must exist.
void write_peft_adapter(const std::filesystem::path& folder, const PeftConfig& config,
                        const LazyTensors& trained, const std::map<std::string, Shape>& shapes);

}  // namespace tutti
