// What a `tokenizer.json` does to a text before it cuts it into words.

#include <algorithm>
#include <array>
#include <map>

#include "io/data/text/precompiled.h"
#include "io/data/text/tokenizer_parts.h"

namespace tutti::tokenizer_json {
namespace {

Normalizer each_character(std::function<void(char32_t, std::string&)> write) {
  return [write = std::move(write)](std::string_view text) {
    std::string result;
    while (!text.empty()) write(unicode::take_character(text), result);
    return result;
  };
}

Normalizer in_form(unicode::Form form) {
  return [form](std::string_view text) { return unicode::normalized(text, form); };
}

Normalizer without(bool (*is_dropped)(char32_t)) {
  return each_character([is_dropped](char32_t character, std::string& out) {
    if (!is_dropped(character)) unicode::append(out, character);
  });
}

void clean(char32_t character, std::string& out) {
  const bool is_layout = character == '\t' || character == '\n' || character == '\r';
  if (character == U'\uFFFD' || (unicode::is_invisible(character) && !is_layout)) return;
  unicode::append(out, unicode::is_space(character) ? U' ' : character);
}

void space_ideographs(char32_t character, std::string& out) {
  constexpr auto kBlocks = std::to_array<std::pair<char32_t, char32_t>>({{0x3400, 0x4DBF},
                                                                         {0x4E00, 0x9FFF},
                                                                         {0xF900, 0xFAFF},
                                                                         {0x20000, 0x2A6DF},
                                                                         {0x2A700, 0x2B81F},
                                                                         {0x2B920, 0x2CEAF},
                                                                         {0x2F800, 0x2FA1F}});
  const bool is_ideograph = std::ranges::any_of(
      kBlocks, [&](auto block) { return character >= block.first && character <= block.second; });
  if (is_ideograph) out += ' ';
  unicode::append(out, character);
  if (is_ideograph) out += ' ';
}

/// SentencePiece's clean-up for translation.
void clean_for_nmt(char32_t character, std::string& out) {
  constexpr std::u32string_view kBlanks = U"\t\n\f\r\u1680\u2028\u2029\u2581\uFEFF\uFFFD";
  if (kBlanks.find(character) != std::u32string_view::npos ||
      (character >= 0x200B && character <= 0x200F)) {
    out += ' ';
  } else if (character == 0 ||
             (character >= ' ' && character != 0x7F && character != 0x8F && character != 0x9F)) {
    unicode::append(out, character);
  }
}

Normalizer replacing(const Json& part) {
  return [pattern = pattern_of(part),
          content = part.at("content").get<std::string>()](std::string_view text) {
    std::string result;
    pattern.split(text, [&](std::string_view piece, bool is_match) {
      result += is_match ? std::string_view(content) : piece;
    });
    return result;
  };
}

Normalizer stripping(bool left, bool right) {
  return [=](std::string_view text) {
    if (left) text = unicode::without_leading_space(text);
    return std::string(right ? unicode::without_trailing_space(text) : text);
  };
}

Normalizer prepending(const std::string& prefix) {
  return [prefix](std::string_view text) { return text.empty() ? "" : prefix + std::string(text); };
}

}  // namespace

std::vector<Normalizer> normalizers_of(const Json& whole) {
  using unicode::Form;
  const std::map<std::string, Normalizer> plain{
      {"NFC", in_form(Form::nfc)},           {"NFD", in_form(Form::nfd)},
      {"NFKC", in_form(Form::nfkc)},         {"NFKD", in_form(Form::nfkd)},
      {"Lowercase", unicode::lower_case},    {"StripAccents", without(unicode::is_mark)},
      {"Nmt", each_character(clean_for_nmt)}};
  std::vector<Normalizer> steps;
  for_each_part(whole, "normalizer", "normalizers", [&](const std::string& type, const Json& part) {
    if (plain.contains(type)) return steps.push_back(plain.at(type));
    if (type == "Replace") return steps.push_back(replacing(part));
    if (type == "Prepend") return steps.push_back(prepending(part.at("prepend")));
    if (type == "Strip")
      return steps.push_back(stripping(part.at("strip_left"), part.at("strip_right")));
    if (type == "Precompiled") {
      const auto table = member<std::string>(part, "precompiled_charsmap", "");
      if (!table.empty()) steps.emplace_back(CharacterMap(table));
      return;
    }
    if (type != "BertNormalizer") refuse("normalizer", type);
    const bool lowers = member(part, "lowercase", true);
    if (member(part, "clean_text", true)) steps.push_back(each_character(clean));
    if (member(part, "handle_chinese_chars", true))
      steps.push_back(each_character(space_ideographs));
    if (member(part, "strip_accents", lowers))
      steps.insert(steps.end(), {in_form(Form::nfd), without(unicode::is_nonspacing_mark)});
    if (lowers) steps.emplace_back(unicode::lower_case);
  });
  return steps;
}

}  // namespace tutti::tokenizer_json
