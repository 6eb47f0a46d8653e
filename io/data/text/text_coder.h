#pragma once

#include <memory>

#include "io/data/dataset.h"
#include "io/data/text/tokenizer.h"

namespace tutti {

/// The keys `tokenizer`, `add_bos` and `add_eos`, after some others.
Options with_tokenizer_options(Options options);
/// Those and `buckets`.
Options with_text_options(Options options);

/// Turns a sample's text, or its pair of texts, into padded fields: a tokenizer's `input_ids`,
/// `attention_mask` and `token_type_ids`, or without one an `input` of bytes.
class TextCoder {
 public:
  /// From a format's settings, unless the training set keeps one's `fitted()` as "text" in its own.
  TextCoder(const Setting& settings, const Opening& opening);

  /// All that it was made from, with the content of the tokenizer's file.
  const Setting& fitted() const { return fitted_; }
  /// Null if bytes are the tokens.
  const Tokenizer* tokenizer() const { return tokenizer_.get(); }
  Fields fields() const;
  int64_t shortest_length() const { return buckets_.front(); }

  // Where there is a tokenizer, these throw a `BadSample` for text that is not UTF-8.

  /// The least bucket that holds the texts, or else the greatest.
  int64_t padded_length(std::span<const std::string_view> texts) const;
  /// Takes an address, which may be null, for each of the fields.
  void write(std::span<const std::string_view> texts, std::span<std::byte* const> out) const;

 private:
  Tokenizer::Encoding encode(std::span<const std::string_view> texts) const;

  Setting fitted_;
  std::shared_ptr<const Tokenizer> tokenizer_;
  std::vector<int64_t> buckets_;
};

/// Throws a `BadSample` unless a text is UTF-8.
void require_utf8(std::string_view text);

}  // namespace tutti
