#pragma once

// The two ways of cutting a word into tokens that a `tokenizer.json` may name.

#include <array>
#include <string>
#include <unordered_map>
#include <utility>

#include "io/data/text/tokenizer.h"

namespace tutti {

using TokenTable = std::unordered_map<std::string, int64_t>;

/// Takes the longest token that fits, again and again. A word with no such cut is unknown.
struct WordPiece {
  TokenTable tokens;
  std::string prefix;  ///< Of each token after a word's first.
  int64_t unknown;
  size_t longest_word;  ///< In characters.

  void operator()(std::string_view word, TokenIds& ids) const;
};

/// Starts from a word's bytes, and joins neighbours in the order in which that was learnt. Its
/// tokens spell each byte as a printable character, as GPT-2's do.
class BytePairs {
 public:
  using Merges = std::vector<std::pair<std::string, std::string>>;

  /// If it `prefers_whole` words, one that is a token is never merged from its bytes.
  BytePairs(TokenTable tokens, const Merges& merges, bool prefers_whole);

  void operator()(std::string_view word, TokenIds& ids) const;

 private:
  struct Merge {
    size_t rank;
    int64_t result;
  };

  const Merge* find(int64_t left, int64_t right) const;
  void merge(TokenIds& symbols) const;

  TokenTable whole_words_;
  std::array<std::string, 256> spellings_;
  std::array<int64_t, 256> byte_ids_{};  ///< -1 for a byte without a token, which is dropped.
  std::unordered_map<uint64_t, Merge> merges_;
};

}  // namespace tutti
