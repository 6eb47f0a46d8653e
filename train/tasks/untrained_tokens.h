#pragma once

// A base model's vocabulary often has the tokens of a chat template, but pretraining never met
// them. With their rows frozen, as under LoRA, the model could not learn to end its turn.

#include "io/data/text/chat_tokenizer.h"
#include "models/transformers/decoder.h"

namespace tutti {

/// Rejects the model's settings if the data uses such a token, and its rows do not train.
void require_trained_tokens(const Decoder& model, const ChatTokenizer& tokenizer,
                            const Setting& settings);

}  // namespace tutti
