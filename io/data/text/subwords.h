#pragma once

// The ways of cutting a word into tokens that a `tokenizer.json` may name.

#include <string>
#include <unordered_map>
#include <utility>

#include "io/data/text/tokenizer.h"

namespace tutti {

struct TokenHash : std::hash<std::string_view> {
  using is_transparent = void;  // NOLINT(readability-identifier-naming): the standard's name.
};
using TokenTable = std::unordered_map<std::string, int64_t, TokenHash, std::equal_to<>>;

/// Takes the longest token that fits, again and again. A word with no such cut is unknown.
struct WordPiece {
  TokenTable tokens;
  std::string prefix;  ///< Of each token after a word's first.
  int64_t unknown;
  size_t longest_word;  ///< In characters.

  void operator()(std::string_view word, TokenIds& ids) const;
};

/// BPE: starts from a word's characters, and joins neighbours in the order in which that was
/// learnt.
class BytePairs {
 public:
  using Merges = std::vector<std::pair<std::string, std::string>>;
  struct Rules {
    std::string prefix;              ///< Of each token after a word's first.
    std::string suffix;              ///< Of a word's last token.
    std::optional<int64_t> unknown;  ///< Without one, a character that has no token is dropped.
    bool fuses_unknown = false;
    bool falls_back_on_bytes = false;  ///< On the tokens <0x00> to <0xFF>.
    bool prefers_whole_words = false;  ///< A word that is a token is then never merged.
  };

  BytePairs(TokenTable tokens, const Merges& merges, Rules rules);

  void operator()(std::string_view word, TokenIds& ids) const;

 private:
  struct Merge {
    size_t rank;
    int64_t result;
  };

  const Merge* find(int64_t left, int64_t right) const;
  void merge(TokenIds& symbols) const;

  TokenTable tokens_;
  Rules rules_;
  std::unordered_map<uint64_t, Merge> merges_;
};

/// Takes the cut whose tokens have the highest sum of scores, by Viterbi's algorithm.
class Unigram {
 public:
  Unigram(TokenTable tokens, std::vector<double> scores, std::optional<int64_t> unknown,
          bool falls_back_on_bytes);

  void operator()(std::string_view word, TokenIds& ids) const;

 private:
  TokenTable tokens_;
  std::vector<double> scores_;  ///< By id.
  std::optional<int64_t> unknown_;
  bool falls_back_on_bytes_;
  double unknown_score_;
  size_t longest_ = 0;  ///< In bytes.
};

}  // namespace tutti
