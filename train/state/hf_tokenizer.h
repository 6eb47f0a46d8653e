#pragma once

// The tokenizer's files in an exported Hugging Face folder. With them, `AutoTokenizer` gives the
// model what tutti gave it.

#include "io/data/text/tokenizer.h"
#include "train/state/exporters.h"

namespace tutti {

/// Writes nothing if there is no `tokenizer.json`. Returns a language model's stop tokens.
TokenIds write_tokenizer(const TrainedModel& trained, const std::filesystem::path& folder);

}  // namespace tutti
