#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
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
  struct Vocabulary {
    int64_t size = 0;  ///< One more than the greatest id.
    int64_t padding = 0;
    Template single{{.text = 0}};
    Template pair{{.text = 0}, {.text = 1, .type = 1}};
  };
  struct Encoding {
    TokenIds ids;
    TokenIds types;
  };

  virtual ~Tokenizer() = default;

  virtual const Vocabulary& vocabulary() const = 0;
  /// Appends the tokens of valid UTF-8, and no special ones.
  virtual void tokenize(std::string_view text, TokenIds& ids) const = 0;
  /// One text or two with their special tokens. The longer loses its end until all fit the `limit`.
  Encoding encode(std::span<const std::string_view> texts, int64_t limit) const;
};

// Each throws an `InputError` that leaves naming the file to the caller.

/// Hugging Face's `tokenizer.json`.
std::unique_ptr<Tokenizer> parse_tokenizer_json(std::string_view json);
std::unique_ptr<Tokenizer> parse_sentencepiece(std::string_view model, bool adds_bos,
                                               bool adds_eos);

}  // namespace tutti
