#pragma once

// The key `tokenizer` of a data format, and the files that Hugging Face keeps beside a tokenizer.
// What is read from them is stored with a run, which then needs them no more.

#include "core/options/option.h"
#include "io/data/text/tokenizer.h"

namespace tutti {

/// The keys `tokenizer`, `add_bos` and `add_eos`, after some others.
Options with_tokenizer_options(Options options);

/// Those keys with the content of the file, and any `buckets`. Rejects a file that is no tokenizer.
/// `reads_config` adds what the `tokenizer_config.json` beside it overrides.
Setting describe_tokenizer(const Setting& settings, bool reads_config = true);
/// Equal descriptions share one tokenizer.
std::shared_ptr<const Tokenizer> tokenizer_of(const Setting& description);
/// Of all that decides a text's tokens, padding and truncation aside.
uint64_t checksum_of_tokenizer(const Setting& description);

/// The content of a file beside a `tokenizer.json`, or null.
Setting file_beside(const Setting& tokenizer, const char* name);
/// A map of `eos_token` and its kin, from `tokenizer_config.json` and `special_tokens_map.json`.
Setting named_tokens(const Setting& tokenizer);

}  // namespace tutti
