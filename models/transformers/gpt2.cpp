// Radford et al. (2019), "Language Models are Unsupervised Multitask Learners".

#include <cmath>

#include "models/transformers/architectures.h"
#include "models/transformers/decoder.h"

namespace tutti::hf {
namespace {

struct Gpt2Options {
  explicit Gpt2Options(HfConfig& config)
      : width(config.size("n_embd", 768)),
        inner(config.size("n_inner", 4 * width)),
        depth(config.depth("n_layer", 12)),
        heads(config.divisor("n_head", 12, width)),
        epsilon(config.number("layer_norm_epsilon", 1e-5)),
        deviation(config.number("initializer_range", 0.02)),
        attention_dropout(config.rate("attn_pdrop", 0.1)),
        dropout(config.rate("resid_pdrop", 0.1)),
        scales_by_width(config.flag("scale_attn_weights", true)),
        scales_by_layer(config.flag("scale_attn_by_inverse_layer_idx", false)),
        activation(config.activation("activation_function", "gelu_new")) {}

  int64_t width;
  int64_t inner;
  int64_t depth;
  int64_t heads;
  double epsilon;
  double deviation;
  double attention_dropout;
  double dropout;
  bool scales_by_width;
  bool scales_by_layer;
  std::function<Tensor(const Tensor&)> activation;
};

/// A linear layer whose weight is [inputs, outputs], as GPT-2's files hold it.
class Projection final : public Affine {
 public:
  Projection(int64_t inputs, int64_t outputs, double deviation)
      : Affine({inputs, outputs}, {outputs}, Bias::yes,
               {init::normal(deviation), init::constant(0)}, WeightLayout::inputs_first) {}

 private:
  Tensor forward(const Tensor& x) override { return matmul(x, weight()) + bias(); }
};

class LearntPositions final : public Affine {
 public:
  LearntPositions(int64_t context, const Gpt2Options& o, const Decoder& decoder)
      : Affine({context, o.width}, {}, Bias::no, {init::normal(o.deviation)}), decoder_(decoder) {}

 private:
  Tensor forward(const Tensor& x) override {
    const Tensor& positions = decoder_.positions();
    return x + (positions.rank() == 1 ? slice(weight(), 0, 0, x.size(1))
                                      : take(weight(), 0, positions));
  }

  const Decoder& decoder_;
};

class Gpt2Block final : public Module {
 public:
  Gpt2Block(const Gpt2Options& o, int64_t layer, Decoder& decoder)
      : norm1_(add<LayerNorm>("ln_1", Shape{o.width}, o.epsilon)),
        attention_(add<Sequential>("attn")),
        norm2_(add<LayerNorm>("ln_2", Shape{o.width}, o.epsilon)),
        mlp_(add<Sequential>("mlp")) {
    const int64_t head_width = o.width / o.heads;
    const double scale = (o.scales_by_width ? 1 / std::sqrt(head_width) : 1) /
                         static_cast<double>(o.scales_by_layer ? layer + 1 : 1);
    const auto attend = [&decoder, o, head_width, scale](const Tensor& x) {
      const auto part = [&](int64_t i) {
        return reshape(slice(x, -1, i * o.width, (i + 1) * o.width),
                       {x.size(0), x.size(1), o.heads, head_width});
      };
      const Tensors qkv{part(0), part(1), part(2)};
      return decoder.attend(qkv[0], qkv[1], qkv[2],
                            {.scale = scale, .dropout = o.attention_dropout});
    };
    // What is added to the residual stream starts smaller, the more there is of it.
    const double small = o.deviation / std::sqrt(2 * o.depth);
    attention_.add<Projection>("c_attn", o.width, 3 * o.width, o.deviation);
    attention_.add<Lambda>("heads", attend);
    attention_.add<Projection>("c_proj", o.width, o.width, small);
    attention_.add<Dropout>("resid_dropout", o.dropout);
    mlp_.add<Projection>("c_fc", o.width, o.inner, o.deviation);
    mlp_.add<Lambda>("act", o.activation);
    mlp_.add<Projection>("c_proj", o.inner, o.width, small);
    mlp_.add<Dropout>("dropout", o.dropout);
  }

 private:
  Tensor forward(const Tensor& x) override {
    const Tensor y = x + attention_(norm1_(x));
    return y + mlp_(norm2_(y));
  }

  LayerNorm& norm1_;
  Sequential& attention_;
  LayerNorm& norm2_;
  Sequential& mlp_;
};

class Gpt2 final : public Decoder {
 public:
  explicit Gpt2(const Blueprint& blueprint)
      : Decoder(blueprint, {"GPT2", "transformer", blueprint.classifier ? "score" : "lm_head"}) {
    HfConfig& config = blueprint.config;
    config.ignore({"n_ctx", "n_special", "predict_special_tokens", "reorder_and_upcast_attn",
                   "summary_type", "summary_use_proj", "summary_activation",
                   "summary_proj_to_labels", "summary_first_dropout"});
    const Gpt2Options o(config);
    const int64_t context = config.size("n_positions", 1024);
    auto& body = add<Sequential>("transformer");
    auto& embedding = body.add<Embedding>("wte", config.size("vocab_size", 50'257), o.width,
                                          init::normal(o.deviation));
    body.add<LearntPositions>("wpe", context, o, *this);
    body.add<Dropout>("drop", config.rate("embd_pdrop", 0.1));
    auto& blocks = body.add<Sequential>("h");
    for (int64_t i = 0; i < o.depth; ++i) blocks.append<Gpt2Block>(o, i, *this);
    body.add<LayerNorm>("ln_f", Shape{o.width}, o.epsilon);
    finish(body, embedding, {o.depth, o.heads, o.width / o.heads, context},
           config.flag("tie_word_embeddings", true), usual_initial(config));
  }
};

}  // namespace

std::unique_ptr<HfModel> make_gpt2(const HfModel::Blueprint& blueprint) {
  return std::make_unique<Gpt2>(blueprint);
}

}  // namespace tutti::hf
