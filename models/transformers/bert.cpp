// Devlin et al. (2019), "BERT: Pre-training of Deep Bidirectional Transformers for Language
// Understanding". RoBERTa and XLM-RoBERTa differ in how they count positions, and in their head.

#include "core/graph/context.h"
#include "models/transformers/architectures.h"

namespace tutti::hf {
namespace {

/// Takes the tokens, and perhaps their types.
class BertEmbeddings final : public EncoderPart {
 public:
  BertEmbeddings(const EncoderOptions& o, HfConfig& config, bool is_roberta)
      : EncoderPart(o),
        vocabulary_(config.size("vocab_size", is_roberta ? 50'265 : 30'522)),
        padding_(config.padding(vocabulary_, is_roberta ? 1 : 0)),
        first_position_(is_roberta ? padding_.value_or(1) + 1 : 0),
        context_(config.size("max_position_embeddings", 512) - first_position_),
        words_(add<Embedding>("word_embeddings", vocabulary_, o.width, o.initial.weight, padding_)),
        positions_(add<Embedding>("position_embeddings", first_position_ + context_, o.width,
                                  o.initial.weight, is_roberta ? padding_ : std::nullopt)),
        types_(add<Embedding>("token_type_embeddings", config.size("type_vocab_size", 2), o.width,
                              o.initial.weight)) {}

  int64_t context() const { return context_; }

 private:
  Tensor embedded_positions(const Tensor& tokens) {
    if (tokens.rank() != 2 || tokens.size(1) > context_)
      refuse("positions", "it takes at most " + std::to_string(context_) + " tokens");
    if (first_position_ == 0) return slice(positions_.weight(), 0, 0, tokens.size(1));
    // RoBERTa counts the tokens that are not padding, from after the padding's own number.
    const Tensor counts = cast(logical_not(equal(tokens, first_position_ - 1)), DType::int64);
    return positions_((cumulative_sum(counts, 1) * counts) + (first_position_ - 1));
  }

  Tensors forward_all(const Tensors& inputs) override {
    const Tensor words = words_(inputs[0]);
    const Tensor types = inputs.size() > 1 ? types_(inputs[1]) : select(types_.weight(), 0, 0);
    return {dropped(norm_(words + types + embedded_positions(cast(inputs[0], DType::int64))))};
  }

  int64_t vocabulary_;
  std::optional<int64_t> padding_;
  int64_t first_position_;
  int64_t context_;
  Embedding& words_;
  Embedding& positions_;
  Embedding& types_;
  LayerNorm& norm_ = add_norm("LayerNorm");
};

/// Takes x, and where it is padding.
class BertBlock final : public EncoderPart {
 public:
  BertBlock(const EncoderOptions& o, int64_t inner)
      : EncoderPart(o),
        attention_(add<SelfAttention>("attention.self", o)),
        out_(add_linear("attention.output.dense", o.width, o.width)),
        norm1_(add_norm("attention.output.LayerNorm")),
        up_(add_linear("intermediate.dense", o.width, inner)),
        down_(add_linear("output.dense", inner, o.width)),
        norm2_(add_norm("output.LayerNorm")) {}

 private:
  Tensors forward_all(const Tensors& inputs) override {
    const Tensor y = norm1_(inputs[0] + dropped(out_(attention_.call(inputs)[0])));
    return {norm2_(y + dropped(down_(options().activation(up_(y)))))};
  }

  SelfAttention& attention_;
  Linear& out_;
  LayerNorm& norm1_;
  Linear& up_;
  Linear& down_;
  LayerNorm& norm2_;
};

HfModel::Names names_of_bert(const HfModel::Blueprint& blueprint) {
  const std::string type = blueprint.config.text("model_type", "");
  if (type == "bert") return {"Bert", "bert", "classifier"};
  return {type == "roberta" ? "Roberta" : "XLMRoberta", "roberta",
          blueprint.classifier.value().is_per_token ? "classifier" : "classifier.out_proj"};
}

class Bert final : public HfModel {
 public:
  explicit Bert(const Blueprint& blueprint)
      : HfModel(blueprint, names_of_bert(blueprint)),
        is_roberta_(names().body == "roberta"),
        takes_types_(!is_roberta_ && blueprint.samples.size() > 2) {
    HfConfig& config = blueprint.config;
    config.require("position_embedding_type", "absolute");
    config.ignore({"directionality", "pooler_fc_size", "pooler_num_attention_heads",
                   "pooler_num_fc_layers", "pooler_size_per_head", "pooler_type"});
    const EncoderOptions o = encoder_options(config, 0.1, 1e-12);
    embeddings_ = &add<BertEmbeddings>(names().body + ".embeddings", o, config, is_roberta_);
    for (int64_t i = 0; i < o.depth; ++i) {
      blocks_.push_back(&add<BertBlock>(names().body + ".encoder.layer." + std::to_string(i), o,
                                        config.size("intermediate_size", 3072)));
    }
    const auto [outputs, is_per_token] = classifier().value();
    if (!is_per_token)
      pooler_ = &add<Linear>(is_roberta_ ? "classifier.dense" : "bert.pooler.dense", o.width,
                             o.width, Bias::yes, o.initial);
    head_ = &add<Linear>(names().last_layer, o.width, outputs, Bias::yes, o.initial);
    dropout_ = config.rate("classifier_dropout", o.dropout);
  }

  std::vector<std::string> input_names() const override {
    if (takes_types_) return {"input_ids", "attention_mask", "token_type_ids"};
    return {"input_ids", "attention_mask"};
  }
  std::vector<std::string> output_names() const override { return {"logits"}; }
  std::optional<int64_t> longest_sequence() const override { return embeddings_->context(); }

 private:
  Tensors forward_all(const Tensors& inputs) override {
    const Tensor padding = equal(cast(inputs.at(1), DType::int64), 0);
    Tensor x =
        embeddings_->call(takes_types_ ? Tensors{inputs[0], inputs.at(2)} : Tensors{inputs[0]})[0];
    for (Module* block : blocks_) x = block->call({x, padding})[0];
    if (pooler_ != nullptr)
      x = tanh((*pooler_)(dropout(select(x, 1, 0), is_roberta_ ? dropout_ : 0)));
    return {(*head_)(dropout(x, dropout_))};
  }

  bool is_roberta_;
  bool takes_types_;
  BertEmbeddings* embeddings_;
  std::vector<Module*> blocks_;
  Linear* pooler_ = nullptr;
  Linear* head_;
  double dropout_;
};

}  // namespace

std::unique_ptr<HfModel> make_bert(const HfModel::Blueprint& blueprint) {
  return std::make_unique<Bert>(blueprint);
}

}  // namespace tutti::hf
