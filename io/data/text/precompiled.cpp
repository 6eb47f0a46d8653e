#include "io/data/text/precompiled.h"

#include <boost/archive/iterators/binary_from_base64.hpp>
#include <boost/archive/iterators/transform_width.hpp>
#include <cstring>

#include "core/base/error.h"
#include "io/data/text/unicode.h"

namespace tutti {
namespace {

[[noreturn]] void throw_damaged() { throw InputError("its precompiled_charsmap is damaged"); }

std::string from_base64(std::string_view text) {
  using namespace boost::archive::iterators;
  using Bytes = transform_width<binary_from_base64<std::string::const_iterator>, 8, 6>;
  const size_t size = text.substr(0, text.find('=')).size();
  std::string digits(text.substr(0, size));
  digits.resize((size + 3) / 4 * 4, 'A');
  try {
    return std::string(Bytes(digits.begin()), Bytes(digits.end())).substr(0, size * 3 / 4);
  } catch (const dataflow_exception&) {
    throw_damaged();
  }
}

}  // namespace

CharacterMap::CharacterMap(std::string_view base64) {
  const std::string bytes = from_base64(base64);
  uint32_t size = 0;
  if (bytes.size() < sizeof size) throw_damaged();
  std::memcpy(&size, bytes.data(), sizeof size);
  if (size < sizeof size || size % sizeof size != 0 || size > bytes.size() - sizeof size)
    throw_damaged();
  trie_.resize(size / sizeof size);
  std::memcpy(trie_.data(), bytes.data() + sizeof size, size);
  replacements_ = bytes.substr(sizeof size + size);
}

// As in the tokenizers package, the shortest prefix that the table has stands for the whole.
std::optional<std::string_view> CharacterMap::replacement(std::string_view characters) const {
  const auto offset = [](uint32_t unit) { return (unit >> 10) << ((unit & 0x200) >> 6); };
  size_t place = offset(trie_[0]);
  for (const char letter : characters) {
    const auto byte = static_cast<uint8_t>(letter);
    place ^= byte;
    if (byte == 0 || place >= trie_.size() || (trie_[place] & 0x800000FF) != byte) break;
    const bool has_leaf = (trie_[place] & 0x100) != 0;
    place ^= offset(trie_[place]);
    if (!has_leaf) continue;
    if (place >= trie_.size() || (trie_[place] & 0x7FFFFFFF) > replacements_.size())
      throw_damaged();
    return replacements_.c_str() + (trie_[place] & 0x7FFFFFFF);
  }
  return std::nullopt;
}

std::string CharacterMap::operator()(std::string_view text) const {
  constexpr size_t kLongestCluster = 5;
  std::string result;
  unicode::for_each_grapheme(text, [&](std::string_view cluster) {
    if (const auto whole =
            cluster.size() <= kLongestCluster ? replacement(cluster) : std::nullopt) {
      result += *whole;
      return;
    }
    while (!cluster.empty()) {
      const std::string_view character = unicode::take_bytes_of_character(cluster);
      result += replacement(character).value_or(character);
    }
  });
  return result;
}

}  // namespace tutti
