#pragma once

// What all decoder-only language models share: how their attention sees a plain batch, a packed one
// or a KV cache, and their heads. An architecture's own file knows nothing of those.

#include "core/ops/attention.h"
#include "core/ops/ops.h"
#include "models/layers/linear.h"
#include "models/transformers/hf_model.h"
#include "models/transformers/rope.h"

namespace tutti {

/// Takes tokens [N, L], or one of the lists below, and gives logits [N, L, vocabulary]. With a
/// classifier it takes tokens and their mask.
class Decoder : public HfModel {
 public:
  static Decoder* in(Module& model) { return dynamic_cast<Decoder*>(HfModel::in(model)); }

  /// The inputs for one row of documents [1, L] that cannot see each other. See
  /// `AttentionOptions::boundaries`.
  static Tensors packed(const Tensor& tokens, const Tensor& positions, const Tensor& boundaries) {
    return {tokens, positions, cast(boundaries, DType::int32)};
  }
  /// The inputs for tokens that follow `offsets` [N] others, whose keys and values are in the
  /// cache. The outputs are the logits, and then the cache with the new tokens in it.
  static Tensors cached(const Tensor& tokens, const Tensor& offsets, Tensors cache) {
    cache.insert(cache.begin(), {tokens, offsets});
    return cache;
  }
  /// Each layer's keys and values, for so many sequences of so many tokens.
  TensorTypes cache_types(int64_t sequences, int64_t capacity) const;

  int64_t vocabulary() const { return embedding().type().shape[0]; }
  Variable embedding() const { return embedding_->parameters()[0]; }
  /// The weight [vocabulary, width] of the output layer, which may be the embedding.
  Variable output_weight() const { return head_ != nullptr ? head_->parameters()[0] : embedding(); }

  /// A classifier reads the last token that is not this one, as in transformers.
  std::optional<int64_t> padding() const;
  /// For a config without a `pad_token_id`.
  void set_padding_of_data(std::optional<int64_t> token) { padding_of_data_ = token; }

  std::vector<std::string> input_names() const override;
  std::optional<int64_t> longest_sequence() const override { return geometry_.context; }
  bool is_causal() const override { return !classifier(); }
  std::map<std::string, std::string> tied_names() const override;

  // For the layers, while the model runs.

  /// Of the tokens, as [N, L] or [L].
  const Tensor& positions() const { return pass_.positions; }
  /// Causal attention, with any RoPE, from [N, L, heads, D] to [N, L, heads D].
  Tensor attend(Tensor queries, Tensor keys, Tensor values, AttentionOptions options);

 protected:
  struct Geometry {
    int64_t depth = 0;
    int64_t groups = 0;  ///< Heads of keys and values.
    int64_t head_width = 0;
    int64_t context = 0;
    std::optional<Rope> rope;
  };

  using HfModel::HfModel;
  /// Takes the module from tokens to the last hidden states, and adds the head.
  void finish(Module& body, Embedding& embedding, Geometry geometry, bool is_tied,
              const Initial& initial);

 private:
  struct Pass {
    Tensor positions;
    std::optional<Rope::Angles> angles;
    Tensor boundaries;
    Tensor offsets;
    Tensors cache;
    size_t filled = 0;  ///< How many of the cache's tensors have the new tokens.
  };

  Tensors forward_all(const Tensors& inputs) override;
  void begin_pass(const Tensors& inputs);

  Module* body_ = nullptr;
  Embedding* embedding_ = nullptr;
  Linear* head_ = nullptr;
  Geometry geometry_;
  std::optional<int64_t> padding_of_data_;
  Pass pass_;
};

}  // namespace tutti
