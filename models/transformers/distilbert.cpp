// Sanh et al. (2019), "DistilBERT, a distilled version of BERT".

#include "core/graph/context.h"
#include "models/transformers/architectures.h"

namespace tutti::hf {
namespace {

/// Takes x, and where it is padding.
class DistilBertBlock final : public EncoderPart {
 public:
  DistilBertBlock(const EncoderOptions& o, int64_t inner)
      : EncoderPart(o),
        attention_(add<SelfAttention>("attention", o, Bias::yes,
                                      SelfAttention::Projections{"q_lin", "k_lin", "v_lin"})),
        out_(add_linear("attention.out_lin", o.width, o.width)),
        norm1_(add_norm("sa_layer_norm")),
        up_(add_linear("ffn.lin1", o.width, inner)),
        down_(add_linear("ffn.lin2", inner, o.width)),
        norm2_(add_norm("output_layer_norm")) {}

 private:
  Tensors forward_all(const Tensors& inputs) override {
    const Tensor y = norm1_(inputs[0] + out_(attention_.call(inputs)[0]));
    return {norm2_(y + dropped(down_(options().activation(up_(y)))))};
  }

  SelfAttention& attention_;
  Linear& out_;
  LayerNorm& norm1_;
  Linear& up_;
  Linear& down_;
  LayerNorm& norm2_;
};

class DistilBert final : public HfModel {
 public:
  explicit DistilBert(const Blueprint& blueprint)
      : HfModel(blueprint, {"DistilBert", "distilbert", "classifier"}),
        context_(blueprint.config.size("max_position_embeddings", 512)) {
    HfConfig& config = blueprint.config;
    config.ignore({"qa_dropout", "tie_weights_"});
    const int64_t width = config.size("dim", 768);
    const EncoderOptions o{.width = width,
                           .depth = config.depth("n_layers", 6),
                           .heads = {.heads = config.divisor("n_heads", 12, width),
                                     .dropout = config.rate("attention_dropout", 0.1)},
                           .activation = config.activation("activation", "gelu"),
                           .dropout = config.rate("dropout", 0.1),
                           .epsilon = 1e-12,
                           .initial = usual_initial(config)};
    const int64_t vocabulary = config.size("vocab_size", 30'522);
    embeddings_.add<Embedding>("word_embeddings", vocabulary, width, o.initial.weight,
                               config.padding(vocabulary, 0));
    embeddings_.add<PositionEmbedding>("position_embeddings", context_, width, o.initial.weight);
    embeddings_.add<LayerNorm>("LayerNorm", Shape{width}, o.epsilon);
    embeddings_.add<Dropout>("dropout", o.dropout);
    for (int64_t i = 0; i < o.depth; ++i) {
      blocks_.push_back(&add<DistilBertBlock>("distilbert.transformer.layer." + std::to_string(i),
                                              o, config.size("hidden_dim", 3072)));
    }
    const auto [outputs, is_per_token] = classifier().value();
    if (!is_per_token) pooler_ = &add<Linear>("pre_classifier", width, width, Bias::yes, o.initial);
    head_ = &add<Linear>("classifier", width, outputs, Bias::yes, o.initial);
    const double of_sequences = config.rate("seq_classif_dropout", 0.2);
    dropout_ = is_per_token ? o.dropout : of_sequences;
  }

  std::vector<std::string> input_names() const override { return {"input_ids", "attention_mask"}; }
  std::vector<std::string> output_names() const override { return {"logits"}; }
  std::optional<int64_t> longest_sequence() const override { return context_; }

 private:
  Tensors forward_all(const Tensors& inputs) override {
    const Tensor padding = equal(cast(inputs.at(1), DType::int64), 0);
    Tensor x = embeddings_(inputs[0]);
    for (Module* block : blocks_) x = block->call({x, padding})[0];
    if (pooler_ != nullptr) x = relu((*pooler_)(select(x, 1, 0)));
    return {(*head_)(dropout(x, dropout_))};
  }

  int64_t context_;
  Sequential& embeddings_ = add<Sequential>("distilbert.embeddings");
  std::vector<Module*> blocks_;
  Linear* pooler_ = nullptr;
  Linear* head_;
  double dropout_;
};

}  // namespace

std::unique_ptr<HfModel> make_distilbert(const HfModel::Blueprint& blueprint) {
  return std::make_unique<DistilBert>(blueprint);
}

}  // namespace tutti::hf
