#pragma once

// Chooses the next token from a language model's logits. The settings, and the order in which they
// apply, are those of transformers' logits processors.

#include "io/data/text/chat_tokenizer.h"

namespace tutti {

struct TokenSampling {
  double temperature = 0;  ///< At 0 the likeliest token wins.
  int64_t top_k = 0;       ///< 0: all.
  double top_p = 1;
  double min_p = 0;  ///< As a fraction of the likeliest token's probability.
  double repetition_penalty = 1;
  int64_t no_repeat_ngram_size = 0;  ///< 0: any may repeat.
  std::vector<TokenIds> bad_words;   ///< Runs of tokens that are never completed.
  TokenIds bad_first_tokens;
  TokenIds stop_tokens;
  int64_t min_length = 0;  ///< Of the prompt and the new tokens, before a stop token.
  int64_t min_new_tokens = 0;
};

/// What follows `text`, of which `new_tokens` come after the prompt. `uniform` is in [0, 1).
int64_t draw_token(std::vector<double> logits, const TokenIds& text, int64_t new_tokens,
                   const TokenSampling& sampling, double uniform);

}  // namespace tutti
