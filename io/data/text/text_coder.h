#pragma once

// Tokenization, truncation and padding to length buckets, for the formats whose samples hold text.

#include <memory>

#include "io/data/dataset/dataset.h"
#include "io/data/text/tokenizer.h"
#include "io/data/text/tokenizer_files.h"

namespace tutti {

/// The keys of the tokenizer and of padding, after some others.
Options with_text_options(Options options);

/// Turns a sample's text, or its pair of texts, into padded fields: a tokenizer's `input_ids`,
/// `attention_mask` and `token_type_ids`, or without one an `input` of bytes.
class TextCoder {
 public:
  /// From a format's settings, unless the training set keeps one's `fitted()` as "text" in its own.
  TextCoder(const Setting& settings, const Opening& opening);

  /// All that it was made from, with the content of the tokenizer's file.
  const Setting& fitted() const { return fitted_; }
  const Tokenizer& tokenizer() const { return *tokenizer_; }
  bool takes_bytes() const { return takes_bytes_; }

  // For a table or with a tokenizer's file, these two throw a `BadSample` for text that is not
  // UTF-8.

  /// How many tokens the texts have before any is cut.
  int64_t length(std::span<const std::string_view> texts) const;
  /// Takes an address, which may be null, for each of the fields.
  void write(std::span<const std::string_view> texts, std::span<std::byte* const> out) const;

  /// Chooses the buckets, given every sample's `length`. Call it once, before `write` and these:
  void fit(std::span<const int64_t> lengths, const std::function<std::string(int64_t)>& locate);
  Fields fields() const;
  /// The least bucket that holds so many tokens, or else the greatest.
  int64_t padded_length(int64_t length) const;
  /// How many texts are cut.
  const Remarks& remarks() const { return remarks_; }

 private:
  void choose_padding(const Setting& settings, const TextLimits& limits);

  Setting fitted_;
  std::shared_ptr<const Tokenizer> tokenizer_;
  bool takes_bytes_ = false;
  bool needs_utf8_ = true;
  std::vector<int64_t> buckets_;
  int64_t longest_ = 0;  ///< Up to which the buckets grow, for texts that need it.
  Tokenizer::Padding padding_;
  bool has_padding_token_ = false;
  Tokenizer::Truncation truncation_;
  Remarks remarks_;
};

/// Throws a `BadSample` unless a text is UTF-8.
void require_utf8(std::string_view text);

}  // namespace tutti
