#pragma once

// SentencePiece's table of character replacements, which T5's and XLM-R's `tokenizer.json` carry as
// their `Precompiled` normalizer.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tutti {

class CharacterMap {
 public:
  /// Throws an `InputError` if the table is damaged.
  explicit CharacterMap(std::string_view base64);

  std::string operator()(std::string_view text) const;

 private:
  std::optional<std::string_view> replacement(std::string_view characters) const;

  std::vector<uint32_t> trie_;  ///< A double array, as the library Darts lays it out.
  std::string replacements_;    ///< Each ends in a zero byte.
};

}  // namespace tutti
