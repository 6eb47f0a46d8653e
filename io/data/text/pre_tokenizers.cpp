// How a `tokenizer.json` cuts a text into the words that no token spans.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "io/data/text/tokenizer_parts.h"

namespace tutti::tokenizer_json {
namespace {

using unicode::Pattern;

/// What becomes of a delimiter.
enum class Behavior : uint8_t { removed, isolated, with_previous, with_next, contiguous };

Behavior behavior_of(const Json& part) {
  static const std::map<std::string, Behavior> known{
      {"Removed", Behavior::removed},
      {"Isolated", Behavior::isolated},
      {"MergedWithPrevious", Behavior::with_previous},
      {"MergedWithNext", Behavior::with_next},
      {"Contiguous", Behavior::contiguous}};
  const auto name = member<std::string>(part, "behavior", "Isolated");
  if (!known.contains(name)) refuse("pre_tokenizer's behavior", name);
  return known.at(name);
}

/// If it is `inverted`, the delimiters are what lies between the matches.
PreTokenizer splitting(const Pattern& pattern, Behavior behavior, bool inverted = false) {
  return [=](std::string_view text, bool /*is_first*/, Words& words) {
    const auto earlier = std::ssize(words);
    std::optional<bool> last;  // Whether the piece before was a delimiter.
    pattern.split(text, [&](std::string_view piece, bool is_match) {
      const bool is_delimiter = is_match != inverted;
      const bool joins = (behavior == Behavior::with_previous && is_delimiter && last == false) ||
                         (behavior == Behavior::with_next && !is_delimiter && last == true) ||
                         (behavior == Behavior::contiguous && last == is_delimiter);
      last = is_delimiter;
      if (is_delimiter && behavior == Behavior::removed) return;
      (joins ? words.back() : words.emplace_back()) += piece;
    });
    words.erase(std::remove(words.begin() + earlier, words.end(), ""), words.end());
  };
}

PreTokenizer keeping(std::string_view expression) {
  return splitting(Pattern(expression), Behavior::removed, /*inverted=*/true);
}

void spell_bytes(std::string_view word, bool /*is_first*/, Words& words) {
  std::string& spelt = words.emplace_back();
  for (const char byte : word)
    unicode::append(spelt, byte_characters()[static_cast<uint8_t>(byte)]);
}

void add_byte_level(const Json& part, std::vector<PreTokenizer>& steps) {
  if (member(part, "add_prefix_space", true)) {
    steps.emplace_back([](std::string_view text, bool /*is_first*/, Words& words) {
      words.emplace_back(text.starts_with(' ') ? "" : " ").append(text);
    });
  }
  if (member(part, "use_regex", true)) {
    steps.push_back(splitting(
        Pattern(R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)"),
        Behavior::isolated));
  }
  steps.emplace_back(spell_bytes);
}

/// SentencePiece's way: a blank becomes a mark, which begins the next word.
void add_metaspace(const Json& part, std::vector<PreTokenizer>& steps) {
  const std::string mark = part.at("replacement");
  const auto scheme = member(part, "add_prefix_space", true)
                          ? member<std::string>(part, "prepend_scheme", "always")
                          : "never";
  steps.emplace_back([=](std::string_view text, bool is_first, Words& words) {
    std::string& marked = words.emplace_back();
    const bool prepends = scheme == "always" || (scheme == "first" && is_first);
    if (prepends && !text.starts_with(' ') && !text.starts_with(mark)) marked = mark;
    for (const char& byte : text)
      marked += byte == ' ' ? std::string_view(mark) : std::string_view(&byte, 1);
  });
  if (member(part, "split", true))
    steps.push_back(splitting(Pattern::literal(mark), Behavior::with_next));
}

PreTokenizer splitter_of(const std::string& type, const Json& part) {
  constexpr std::string_view kMarks = R"(\p{P}\x21-\x2F\x3A-\x40\x5B-\x60\x7B-\x7E)";
  if (type == "BertPreTokenizer") return keeping(fmt::format(R"([{0}]|[^\s{0}]+)", kMarks));
  if (type == "Whitespace") return keeping(R"(\w+|[^\w\s]+)");
  if (type == "WhitespaceSplit") return keeping(R"(\S+)");
  if (type == "Punctuation")
    return splitting(Pattern(fmt::format("[{}]", kMarks)), behavior_of(part));
  if (type == "Digits") {
    return splitting(Pattern(member(part, "individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)"),
                     Behavior::isolated);
  }
  if (type == "CharDelimiterSplit")
    return splitting(Pattern::literal(part.at("delimiter").get<std::string>()), Behavior::removed);
  if (type != "Split") refuse("pre_tokenizer", type);
  return splitting(pattern_of(part), behavior_of(part), member(part, "invert", false));
}

}  // namespace

const std::array<char32_t, 256>& byte_characters() {
  static const auto table = [] {
    std::array<char32_t, 256> characters{};
    char32_t next_stand_in = 0x100;
    for (char32_t byte = 0; byte < characters.size(); ++byte) {
      const bool is_printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      characters[byte] = is_printable ? byte : next_stand_in++;
    }
    return characters;
  }();
  return table;
}

std::vector<PreTokenizer> pre_tokenizers_of(const Json& whole) {
  std::vector<PreTokenizer> steps;
  for_each_part(whole, "pre_tokenizer", "pretokenizers", [&](const auto& type, const Json& part) {
    if (type == "ByteLevel") return add_byte_level(part, steps);
    if (type == "Metaspace") return add_metaspace(part, steps);
    steps.push_back(splitter_of(type, part));
  });
  return steps;
}

}  // namespace tutti::tokenizer_json
