// Radford et al. (2019), "Language Models are Unsupervised Multitask Learners", with the names and
// initial weights of Hugging Face's `GPT2LMHeadModel`.

#include <cmath>

#include "core/ops/ops.h"
#include "models/layers/layers.h"
#include "models/networks/families.h"

namespace tutti::families {
namespace {

constexpr double kGpt2InitStd = 0.02;

/// A linear layer whose weight is [inputs, outputs], as GPT-2's files hold it.
class Projection : public Affine {
 public:
  Projection(int64_t inputs, int64_t outputs, double deviation = kGpt2InitStd)
      : Affine({inputs, outputs}, {outputs}, Bias::yes,
               {init::normal(deviation), init::constant(0)}, WeightLayout::inputs_first) {}

 private:
  Tensor forward(const Tensor& x) override { return matmul(x, weight()) + bias(); }
};

class Gpt2Block : public Module {
 public:
  explicit Gpt2Block(const Setting& settings) : width_(settings["width"].integer()) {
    const double rate = settings["dropout"].real();
    const HeadOptions heads{.heads = head_count(settings), .is_causal = true, .dropout = rate};
    // What is added to the residual stream starts smaller, the more there is of it.
    const double deviation = kGpt2InitStd / std::sqrt(2 * settings["depth"].real());
    attention_.add<Projection>("c_attn", width_, 3 * width_);
    attention_.add<Lambda>("heads", [heads](const Tensor& x) { return attend_in_heads(x, heads); });
    attention_.add<Projection>("c_proj", width_, width_, deviation);
    attention_.add<Dropout>("resid_dropout", rate);
    mlp_.add<Projection>("c_fc", width_, 4 * width_);
    mlp_.add<Lambda>("act", gelu_tanh);
    mlp_.add<Projection>("c_proj", 4 * width_, width_, deviation);
    mlp_.add<Dropout>("dropout", rate);
  }

 private:
  Tensor forward(const Tensor& x) override {
    const Tensor y = x + attention_(norm1_(x));
    return y + mlp_(norm2_(y));
  }

  int64_t width_;
  LayerNorm& norm1_ = add<LayerNorm>("ln_1", Shape{width_});
  Sequential& attention_ = add<Sequential>("attn");
  LayerNorm& norm2_ = add<LayerNorm>("ln_2", Shape{width_});
  Sequential& mlp_ = add<Sequential>("mlp");
};

class Gpt2 : public Module {
 public:
  explicit Gpt2(const Setting& settings)
      : context_(settings["context"].integer()),
        tokens_(transformer_.add<Embedding>("wte", settings["vocabulary"].integer(),
                                            settings["width"].integer(),
                                            init::normal(kGpt2InitStd))) {
    const int64_t width = settings["width"].integer();
    transformer_.add<PositionEmbedding>("wpe", context_, width, init::normal(kGpt2InitStd));
    transformer_.add<Dropout>("drop", settings["dropout"].real());
    auto& blocks = transformer_.add<Sequential>("h");
    for (int64_t i = 0; i < settings["depth"].integer(); ++i) blocks.append<Gpt2Block>(settings);
    transformer_.add<LayerNorm>("ln_f", Shape{width});
  }

  std::optional<int64_t> longest_sequence() const override { return context_; }
  bool is_causal() const override { return true; }

 private:
  Tensor forward(const Tensor& x) override { return linear(transformer_(x), tokens_.weight()); }

  int64_t context_;
  Sequential& transformer_ = add<Sequential>("transformer");
  Embedding& tokens_;
};

}  // namespace

void add_gpt2(Networks& known) {
  known.add({"gpt2",
             "A transformer that predicts each next token, with Hugging Face's names. With a "
             "vocabulary of 50257, the defaults are GPT-2 124M.",
             {vocabulary(), width("context", "The longest sequence.").defaults_to(1024),
              width("width", "The embedding size.").defaults_to(768),
              depth("Transformer blocks.").defaults_to(12),
              width("heads", "Attention heads.").defaults_to(12),
              dropout_rate("Dropout rate on the embeddings, attention's probabilities and each "
                           "block's two results.")}},
            on_tokens<Gpt2>);
}

}  // namespace tutti::families
