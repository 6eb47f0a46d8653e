#include "models/transformers/hf_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "models/transformers/architectures.h"

namespace tutti {
namespace {

struct Architecture {
  std::unique_ptr<HfModel> (*make)(const HfModel::Blueprint&);
  bool is_decoder = false;
};

const std::map<std::string, Architecture>& architectures() {
  static const std::map<std::string, Architecture> known{
      {"llama", {hf::make_llama, true}},     {"mistral", {hf::make_llama, true}},
      {"qwen2", {hf::make_llama, true}},     {"qwen3", {hf::make_llama, true}},
      {"gpt2", {hf::make_gpt2, true}},       {"bert", {hf::make_bert}},
      {"roberta", {hf::make_bert}},          {"xlm-roberta", {hf::make_bert}},
      {"distilbert", {hf::make_distilbert}}, {"vit", {hf::make_vit}},
      {"dinov2", {hf::make_dinov2}}};
  return known;
}

/// The keys that any config may have: of storage, of generation, and of transformers' own outputs.
void ignore_usual_keys(HfConfig& config) {
  config.ignore({"dtype",
                 "torch_dtype",
                 "use_cache",
                 "gradient_checkpointing",
                 "attn_implementation",
                 "label2id",
                 "problem_type",
                 "finetuning_task",
                 "task_specific_params",
                 "model_name",
                 "tokenizer_class",
                 "output_past",
                 "output_attentions",
                 "output_hidden_states",
                 "return_dict",
                 "chunk_size_feed_forward",
                 "tie_word_embeddings",
                 "do_sample",
                 "temperature",
                 "top_k",
                 "top_p",
                 "typical_p",
                 "max_length",
                 "min_length",
                 "num_beams",
                 "num_beam_groups",
                 "diversity_penalty",
                 "length_penalty",
                 "repetition_penalty",
                 "no_repeat_ngram_size",
                 "encoder_no_repeat_ngram_size",
                 "num_return_sequences",
                 "eos_token_ids"});
}

}  // namespace

HfModel::HfModel(const Blueprint& blueprint, Names names)
    : config_(blueprint.config.keys()),
      names_(std::move(names)),
      classifier_(blueprint.classifier) {}

HfModel* HfModel::in(Module& model) {
  for (Module* module : model.modules()) {
    auto* found = dynamic_cast<HfModel*>(module);
    if (found != nullptr && found->path().empty()) return found;
  }
  return nullptr;
}

std::string HfModel::architecture() const {
  if (!classifier_)
    return names_.family + (names_.family == "GPT2" ? "LMHeadModel" : "ForCausalLM");
  const char* of_texts = classifier_->is_per_token ? "Token" : "Sequence";
  return fmt::format("{}For{}Classification", names_.family,
                     names_.takes_images ? "Image" : of_texts);
}

Variables HfModel::fresh_state() const {
  Variables fresh;
  std::ranges::copy_if(state(), std::back_inserter(fresh), [&](const Variable& variable) {
    return classifier_ && (!variable.name().starts_with(names_.body + ".") ||
                           variable.name().starts_with(names_.body + ".pooler."));
  });
  return fresh;
}

std::optional<Classifier> own_classifier(HfConfig& config) {
  const std::vector<Setting>& classes = config.get("architectures").items();
  const Setting& labels = config.get("id2label");
  const int64_t outputs =
      config.size("num_labels", labels.is_null() ? 2 : std::ssize(labels.items()));
  if (classes.empty() || !classes[0].text().ends_with("Classification")) return std::nullopt;
  return Classifier{outputs, classes[0].text().ends_with("ForTokenClassification")};
}

std::unique_ptr<HfModel> build_hf_model(const Setting& keys, std::optional<Classifier> classifier,
                                        const TensorTypes& samples) {
  HfConfig config(keys);
  const std::string type = config.text("model_type", "");
  const auto found = architectures().find(type);
  if (found == architectures().end()) {
    config.reject(
        "model_type",
        fmt::format("tutti lacks the architecture '{}'; it has {}, and takes others as ONNX", type,
                    fmt::join(std::views::keys(architectures()), ", ")));
  }
  if (!config.get("quantization_config").is_null()) {
    config.reject("quantization_config",
                  "tutti cannot read quantised weights; take the original model, and set "
                  "model.frozen_type");
  }
  if (const std::optional<Classifier> own = own_classifier(config); !classifier) classifier = own;
  if (!classifier && !found->second.is_decoder)
    config.reject("architectures",
                  "it has no classifier; add one, as in 'model.head: {outputs: 2}'");
  ignore_usual_keys(config);
  std::unique_ptr<HfModel> model = found->second.make({config, classifier, samples});
  config.require_all_read();
  return model;
}

}  // namespace tutti
