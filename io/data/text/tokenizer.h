#pragma once

// The tokenizers: bytes, Hugging Face's `tokenizer.json` (BPE, WordPiece, Unigram) and
// SentencePiece.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tutti {

using TokenIds = std::vector<int64_t>;

/// Turns text into the numbers that a model knows, from any number of threads at once.
class Tokenizer {
 public:
  /// A part of what the model takes: special tokens, or the place of one of the texts.
  struct Piece {
    std::optional<size_t> text;
    TokenIds special;
    int64_t type = 0;
  };
  using Template = std::vector<Piece>;
  struct Padding {
    std::optional<int64_t> id;
    int64_t type = 0;
    bool is_in_front = false;
  };
  struct Truncation {
    std::optional<int64_t> length;
    bool keeps_end = false;
    std::optional<size_t> only;  ///< The text of a pair that is cut first. Otherwise the longer is.
  };
  struct Vocabulary {
    int64_t size = 0;  ///< One more than the greatest id.
    Padding padding;
    Truncation truncation;
    Template single{{.text = 0}};
    Template pair{{.text = 0}, {.text = 1, .type = 1}};
    std::map<int64_t, std::string> special;  ///< The tokens that are no part of any text.
    bool strips_first_blank = false;         ///< Whether decoding drops one that begins a text.
  };
  struct Encoding {
    TokenIds ids;
    TokenIds types;
  };

  virtual ~Tokenizer() = default;

  virtual const Vocabulary& vocabulary() const = 0;
  /// Appends the tokens of valid UTF-8, and no special ones.
  virtual void tokenize(std::string_view text, TokenIds& ids) const = 0;
  /// The same for a text with parts that have been `quoted`.
  virtual void tokenize_quoted(std::string_view text, TokenIds& ids) const = 0;
  virtual std::optional<int64_t> id_of(std::string_view token) const = 0;
  /// The bytes that a token adds in the middle of a text. They may be a part of a character.
  virtual std::string spelling(int64_t id) const = 0;

  /// Puts a mark into whatever spells a special token, so that it is tokenized as plain text.
  std::string quoted(std::string_view text) const;
  static std::string unquoted(std::string_view text);

  /// One text or two with their special tokens, cut to the truncation's length.
  Encoding encode(std::span<const std::string_view> texts, const Truncation& truncation) const;
  /// Tokenizes valid UTF-8 of any length in bounded memory, and visits the ids a run at a time.
  void tokenize_long(std::string_view text,
                     const std::function<void(std::span<const int64_t>)>& visit) const;
};

/// Each byte is a token, and a line end stands between the texts of a pair.
std::unique_ptr<Tokenizer> byte_tokenizer();

// Each throws an `InputError` that leaves naming the file to the caller.

/// Hugging Face's `tokenizer.json`, with the `overriding_keys` of its config.
std::unique_ptr<Tokenizer> parse_tokenizer_json(std::string_view json,
                                                std::string_view keys = "{}");
/// The keys of a `tokenizer_config.json` that transformers puts before `tokenizer.json`, as JSON.
std::string overriding_keys(std::string_view config, std::string_view json);
/// A `tokenizer.json` that cuts texts by itself as the given one does with those keys.
std::string with_overriding_keys(std::string_view json, std::string_view keys);
/// The same for any two that give a text the same tokens, however they spell, pad and truncate.
std::string canonical_tokenizer_json(std::string_view json, std::string_view keys);
/// A `tokenizer_config.json` with what older versions of transformers kept in two other files.
std::string with_legacy_files(std::string_view config, std::string_view special_tokens_map,
                              std::string_view added_tokens, std::string_view json);
/// The `tokenizer.json` of `byte_tokenizer`.
std::string byte_tokenizer_json();
std::unique_ptr<Tokenizer> parse_sentencepiece(std::string_view model, bool adds_bos,
                                               bool adds_eos);

}  // namespace tutti
