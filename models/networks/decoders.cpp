// GPT-2 and Llama, sized from a config's keys. Their code is in models/transformers/.

#include "models/networks/families.h"
#include "models/transformers/hf_model.h"

namespace tutti::families {
namespace {

/// Builds the model of a `config.json` that has some fixed keys, and some of the settings under
/// their names there.
std::unique_ptr<Module> from_hf_keys(const Setting& settings, const TensorTypes& samples,
                                     Setting config,
                                     const std::vector<std::pair<const char*, const char*>>& keys) {
  require_tokens(settings, {samples.at(0)});
  head_count(settings);
  for (const auto& [theirs, ours] : keys) config.set(theirs, settings[ours]);
  config.set_origin(settings.origin());
  return build_hf_model(config, std::nullopt, samples);
}

std::unique_ptr<Module> sized_gpt2(const Setting& settings, const TensorTypes& samples) {
  return from_hf_keys(settings, samples, Setting::map({{"model_type", "gpt2"}}),
                      {{"vocab_size", "vocabulary"},
                       {"n_positions", "context"},
                       {"n_embd", "width"},
                       {"n_layer", "depth"},
                       {"n_head", "heads"},
                       {"attn_pdrop", "dropout"},
                       {"embd_pdrop", "dropout"},
                       {"resid_pdrop", "dropout"}});
}

std::unique_ptr<Module> sized_llama(Setting settings, const TensorTypes& samples) {
  constexpr int64_t kMultiple = 64;
  if (settings["hidden"].is_null())
    settings.set("hidden", round_up(settings["width"].integer() * 8 / 3, kMultiple));
  if (settings["groups"].is_null()) settings.set("groups", settings["heads"]);
  if (settings["heads"].integer() % settings["groups"].integer() != 0)
    settings["groups"].reject("it must divide 'heads'");
  return from_hf_keys(settings, samples,
                      Setting::map({{"model_type", "llama"}, {"rms_norm_eps", 1e-5}}),
                      {{"vocab_size", "vocabulary"},
                       {"max_position_embeddings", "context"},
                       {"hidden_size", "width"},
                       {"intermediate_size", "hidden"},
                       {"num_hidden_layers", "depth"},
                       {"num_attention_heads", "heads"},
                       {"num_key_value_heads", "groups"},
                       {"rope_theta", "rotary_base"},
                       {"tie_word_embeddings", "tied"}});
}

}  // namespace

void add_decoders(Networks& known) {
  const Option blocks = depth("Transformer blocks.").defaults_to(12);
  const Option embedding = width("width", "The embedding size.").defaults_to(768);
  const Option heads = width("heads", "Attention heads.").defaults_to(12);
  known.add({"gpt2",
             "A transformer that predicts each next token, with Hugging Face's names. With a "
             "vocabulary of 50257, the defaults are GPT-2 124M.",
             {vocabulary(), width("context", "The longest sequence.").defaults_to(1024), embedding,
              blocks, heads,
              dropout_rate("Dropout rate on the embeddings, attention's probabilities and each "
                           "block's two results.")}},
            sized_gpt2);
  known.add(
      {"llama",
       "The same with RoPE, RMSNorm, SwiGLU and grouped-query attention (GQA).",
       {vocabulary(), width("context", "The longest sequence.").defaults_to(2048), embedding,
        blocks, heads,
        width("groups", "Heads of keys and values. By default as many as `heads`.")
            .defaults_to(nullptr),
        width("hidden", "The width inside each MLP. By default about 8/3 of `width`.")
            .defaults_to(nullptr),
        option::real("rotary_base", "The base of RoPE.").defaults_to(10'000).above(1),
        option::flag("tied", "The output layer shares the embedding's weight.").defaults_to(true)}},
      sized_llama);
}

}  // namespace tutti::families
