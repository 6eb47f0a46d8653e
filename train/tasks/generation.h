#pragma once

// Autoregressive generation: greedy or sampled, with a KV cache where the model is a `Decoder`.

#include "autograd/module.h"
#include "core/graph/backend.h"
#include "io/data/dataset/preparation.h"
#include "io/data/text/chat_tokenizer.h"
#include "train/tasks/token_sampling.h"

namespace tutti {

struct GenerationConfig {
  int64_t max_tokens = 0;
  TokenSampling sampling;
  uint64_t seed = 0;
  /// The model's training length, if it is to go on beyond that from the latest tokens. Otherwise
  /// generation ends with the model's context.
  std::optional<int64_t> window;
  DType token_type = DType::int64;
};

/// Takes a prompt's number and its next token.
using TokenSink = std::function<void(size_t prompt, int64_t token)>;

/// Continues the prompts as one batch. A stop token is not passed on. The model must be on the back
/// end, and if it is sharded, all its ranks call this together.
void generate(Module& model, const std::vector<TokenIds>& prompts, const GenerationConfig& config,
              Backend& backend, const TokenSink& sink);

/// The tokenizer of a job's model: the data's, or else that in the folder of `model.hf`.
std::optional<ChatTokenizer> tokenizer_of_model(const Setting& model,
                                                const Preparation* preparation);

}  // namespace tutti
