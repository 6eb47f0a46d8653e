#pragma once

// How SentencePiece, and the tokenizers that were converted from it, write blanks and bytes.

#include <boost/algorithm/string/replace.hpp>
#include <charconv>
#include <string>

namespace tutti {

/// U+2581 stands for a blank, and <0x41> for that byte.
inline std::string spelling_of_piece(const std::string& piece) {
  unsigned char byte = 0;
  if (piece.size() == 6 && piece.starts_with("<0x") && piece.ends_with('>') &&
      std::from_chars(&piece[3], &piece[5], byte, 16).ptr == &piece[5])
    return {static_cast<char>(byte)};
  return boost::algorithm::replace_all_copy(piece, "\xE2\x96\x81", " ");
}

}  // namespace tutti
