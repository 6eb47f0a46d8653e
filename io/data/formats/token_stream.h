#pragma once

// What the data formats for language modelling (next-token prediction) share.

#include "io/data/dataset/dataset.h"

namespace tutti {

/// The key `sequence_length`.
Option sequence_length_option();

/// The input and the target of a language model, whose tokens are all below `vocabulary` if given.
Fields next_token_fields(int64_t length, std::optional<int64_t> vocabulary);

}  // namespace tutti
