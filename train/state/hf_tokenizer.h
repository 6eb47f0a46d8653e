#pragma once

// The tokenizer's files in an exported Hugging Face folder. With them, `AutoTokenizer` gives the
// model what tutti gave it.

#include "io/data/text/tokenizer.h"
#include "train/state/exporters.h"

namespace tutti {

/// Why transformers cannot tokenize as the run did, if it cannot.
std::optional<std::string> obstacle_to_tokenizer(const Preparation& preparation);
/// Writes nothing if the run read no text. Returns a language model's stop tokens.
TokenIds write_tokenizer(const TrainedModel& trained, const std::filesystem::path& folder);

}  // namespace tutti
