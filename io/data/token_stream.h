#pragma once

#include "io/data/dataset.h"

namespace tutti {

/// `text` and `tokens`: files that are one long sequence, cut into samples whose targets are their
/// inputs moved on by one.
void add_token_stream_formats(Registry<Dataset>& formats);

/// The key `sequence_length`.
Option sequence_length_option();

/// The input and the target of a language model, whose tokens are all below `vocabulary` if given.
Fields next_token_fields(int64_t length, std::optional<int64_t> vocabulary);

}  // namespace tutti
