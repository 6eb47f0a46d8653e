// Touvron et al. (2023), "LLaMA: Open and Efficient Foundation Language Models", and its relatives.
// Mistral adds a sliding window, Qwen2 biases on queries, keys and values, and Qwen3 a norm on each
// head's queries and keys.

#include <fmt/format.h>

#include "models/transformers/architectures.h"
#include "models/transformers/decoder.h"

namespace tutti::hf {
namespace {

/// A relative, with its defaults where they are not Llama's.
struct LlamaVariant {
  const char* family;
  int64_t vocabulary = 32'000;
  int64_t inner = 11'008;
  int64_t context = 2048;
  std::optional<int64_t> groups;
  std::optional<int64_t> head_width;
};

const LlamaVariant& variant_of(HfConfig& config) {
  static const std::map<std::string, LlamaVariant> known{
      {"llama", {"Llama"}},
      {"mistral", {"Mistral", 32'000, 14'336, 131'072, 8}},
      {"qwen2", {"Qwen2", 151'936, 22'016, 32'768, 32}},
      {"qwen3", {"Qwen3", 151'936, 22'016, 32'768, 32, 128}}};
  return known.at(config.text("model_type", ""));
}

struct LlamaOptions {
  explicit LlamaOptions(HfConfig& config) : LlamaOptions(config, variant_of(config)) {}

  LlamaOptions(HfConfig& config, const LlamaVariant& variant)
      : vocabulary(config.size("vocab_size", variant.vocabulary)),
        context(config.size("max_position_embeddings", variant.context)),
        width(config.size("hidden_size", 4096)),
        inner(config.size("intermediate_size", variant.inner)),
        heads(config.size("num_attention_heads", 32)),
        groups(config.optional_size("num_key_value_heads", variant.groups).value_or(heads)),
        head_width(config.optional_size("head_dim", variant.head_width).value_or(width / heads)),
        epsilon(config.number("rms_norm_eps", 1e-6)),
        dropout(config.rate("attention_dropout", 0)),
        activation(config.activation("hidden_act", "silu")),
        initial(usual_initial(config)),
        windows(config.depth("num_hidden_layers", 32)) {
    if (heads % groups != 0 || head_width == 0)
      config.reject("num_attention_heads",
                    "it must be a multiple of num_key_value_heads, up to hidden_size");
    config.ignore({"pretraining_tp", "is_llama_config"});
    const std::string_view family = variant.family;
    const auto bias = [&](const char* key) {
      return config.flag(key, false) ? Bias::yes : Bias::no;
    };
    if (family == "Llama" || family == "Qwen3") qkv_bias = output_bias = bias("attention_bias");
    if (family == "Llama") mlp_bias = bias("mlp_bias");
    if (family == "Qwen2") qkv_bias = Bias::yes;
    if (family == "Mistral")
      std::ranges::fill(windows, config.optional_size("sliding_window", 4096));
    if (family.starts_with("Qwen")) read_windows_by_layer(config);
    normalizes_heads = family == "Qwen3";
  }

  void read_windows_by_layer(HfConfig& config) {
    std::optional<int64_t> window = config.optional_size("sliding_window", 4096);
    if (!config.flag("use_sliding_window", false)) window.reset();
    const double first = config.number("max_window_layers", 28);
    const Setting& types = config.get("layer_types");
    if (!types.is_null() && types.items().size() != windows.size())
      types.reject("it needs one entry for each layer");
    for (size_t i = 0; i < windows.size(); ++i) {
      if (types.is_null() ? static_cast<double>(i) >= first
                          : types.items()[i].is("sliding_attention")) {
        windows[i] = window;
      } else if (!types.is_null() && !types.items()[i].is("full_attention")) {
        types.reject(fmt::format("tutti lacks layers of the type {}", to_string(types.items()[i])));
      }
    }
  }

  int64_t vocabulary;
  int64_t context;
  int64_t width;
  int64_t inner;
  int64_t heads;
  int64_t groups;
  int64_t head_width;
  double epsilon;
  double dropout;
  std::function<Tensor(const Tensor&)> activation;
  Initial initial;
  std::vector<std::optional<int64_t>> windows;  ///< Of each layer.
  Bias qkv_bias = Bias::no;
  Bias output_bias = Bias::no;
  Bias mlp_bias = Bias::no;
  bool normalizes_heads = false;
};

/// Grouped-query attention (GQA).
class LlamaAttention final : public Module {
 public:
  LlamaAttention(const LlamaOptions& o, std::optional<int64_t> window, Decoder& decoder)
      : decoder_(decoder),
        options_{.dropout = o.dropout, .window = window},
        head_width_(o.head_width),
        q_(add<Linear>("q_proj", o.width, o.heads * o.head_width, o.qkv_bias, o.initial)),
        k_(add<Linear>("k_proj", o.width, o.groups * o.head_width, o.qkv_bias, o.initial)),
        v_(add<Linear>("v_proj", o.width, o.groups * o.head_width, o.qkv_bias, o.initial)),
        out_(add<Linear>("o_proj", o.heads * o.head_width, o.width, o.output_bias, o.initial)) {
    if (!o.normalizes_heads) return;
    q_norm_ = &add<RmsNorm>("q_norm", Shape{o.head_width}, o.epsilon);
    k_norm_ = &add<RmsNorm>("k_norm", Shape{o.head_width}, o.epsilon);
  }

 private:
  Tensor in_heads(const Tensor& x, Module* norm = nullptr) const {
    const Tensor heads = reshape(x, {x.size(0), x.size(1), x.size(2) / head_width_, head_width_});
    return norm != nullptr ? (*norm)(heads) : heads;
  }

  Tensor forward(const Tensor& x) override {
    const Tensor queries = in_heads(q_(x), q_norm_);
    const Tensor keys = in_heads(k_(x), k_norm_);
    return out_(decoder_.attend(queries, keys, in_heads(v_(x)), options_));
  }

  Decoder& decoder_;
  AttentionOptions options_;
  int64_t head_width_;
  Linear& q_;
  Linear& k_;
  Linear& v_;
  Linear& out_;
  Module* q_norm_ = nullptr;
  Module* k_norm_ = nullptr;
};

/// SwiGLU, with the usual activation.
class GatedMlp final : public Module {
 public:
  explicit GatedMlp(const LlamaOptions& o)
      : activation_(o.activation),
        gate_(add<Linear>("gate_proj", o.width, o.inner, o.mlp_bias, o.initial)),
        up_(add<Linear>("up_proj", o.width, o.inner, o.mlp_bias, o.initial)),
        down_(add<Linear>("down_proj", o.inner, o.width, o.mlp_bias, o.initial)) {}

 private:
  Tensor forward(const Tensor& x) override {
    const Tensor gate = gate_(x);
    const Tensor up = up_(x);
    return down_(activation_(gate) * up);
  }

  std::function<Tensor(const Tensor&)> activation_;
  Linear& gate_;
  Linear& up_;
  Linear& down_;
};

class LlamaBlock final : public Module {
 public:
  LlamaBlock(const LlamaOptions& o, std::optional<int64_t> window, Decoder& decoder)
      : norm1_(add<RmsNorm>("input_layernorm", Shape{o.width}, o.epsilon)),
        attention_(add<LlamaAttention>("self_attn", o, window, decoder)),
        norm2_(add<RmsNorm>("post_attention_layernorm", Shape{o.width}, o.epsilon)),
        mlp_(add<GatedMlp>("mlp", o)) {}

 private:
  Tensor forward(const Tensor& x) override {
    const Tensor y = x + attention_(norm1_(x));
    return y + mlp_(norm2_(y));
  }

  RmsNorm& norm1_;
  LlamaAttention& attention_;
  RmsNorm& norm2_;
  GatedMlp& mlp_;
};

class Llama final : public Decoder {
 public:
  explicit Llama(const Blueprint& blueprint)
      : Decoder(blueprint, {variant_of(blueprint.config).family, "model",
                            blueprint.classifier ? "score" : "lm_head"}) {
    HfConfig& config = blueprint.config;
    const LlamaOptions o(config);
    auto& body = add<Sequential>("model");
    auto& embedding = body.add<Embedding>("embed_tokens", o.vocabulary, o.width, o.initial.weight,
                                          config.padding(o.vocabulary, std::nullopt));
    auto& blocks = body.add<Sequential>("layers");
    for (const std::optional<int64_t> window : o.windows)
      blocks.append<LlamaBlock>(o, window, *this);
    body.add<RmsNorm>("norm", Shape{o.width}, o.epsilon);
    const Rope rope(config, o.head_width, o.context);
    finish(body, embedding, {std::ssize(o.windows), o.groups, o.head_width, rope.context(), rope},
           config.flag("tie_word_embeddings", false), o.initial);
  }
};

}  // namespace

std::unique_ptr<HfModel> make_llama(const HfModel::Blueprint& blueprint) {
  return std::make_unique<Llama>(blueprint);
}

}  // namespace tutti::hf
