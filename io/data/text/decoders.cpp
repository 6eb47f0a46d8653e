// How a `tokenizer.json` turns tokens back into text.

#include <algorithm>

#include "io/data/text/pieces.h"
#include "io/data/text/tokenizer_parts.h"

namespace tutti::tokenizer_json {
namespace {

std::string bytes_spelt_by(const std::string& token) {
  std::string bytes;
  for (std::string_view rest = token; !rest.empty();) {
    const auto* found = std::ranges::find(byte_characters(), unicode::take_character(rest));
    if (found == byte_characters().end()) return token;
    bytes += static_cast<char>(found - byte_characters().begin());
  }
  return bytes;
}

}  // namespace

Decoding decoding_of(const Json& whole) {
  // Without a decoder, tokens are joined by blanks.
  Decoding decoding{[](const std::string& token) { return " " + token; }, true};
  for_each_part(whole, "decoder", "decoders", [&](const std::string& type, const Json& part) {
    if (type == "ByteLevel") {
      decoding = {bytes_spelt_by};
    } else if (type == "Metaspace" || type == "Replace") {
      decoding = {
          spelling_of_piece,
          type == "Metaspace" && member<std::string>(part, "prepend_scheme", "") != "never"};
    } else if (type == "Strip") {
      decoding.strips_first_blank = member(part, "start", 0) > 0;
    } else if (type == "WordPiece") {
      decoding.spell = [prefix =
                            member<std::string>(part, "prefix", "##")](const std::string& token) {
        return token.starts_with(prefix) ? token.substr(prefix.size()) : " " + token;
      };
    } else if (type == "BPEDecoder") {
      decoding = {[suffix = member<std::string>(part, "suffix", "</w>")](const std::string& token) {
        return boost::algorithm::replace_all_copy(token, suffix, " ");
      }};
    } else if (type != "ByteFallback" && type != "Fuse") {
      // Encoding has no need of it, so it is refused only when it is used.
      decoding.spell = [type](const std::string&) -> std::string { refuse("decoder", type); };
    }
  });
  return decoding;
}

}  // namespace tutti::tokenizer_json
