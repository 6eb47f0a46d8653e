#include "io/data/text/tokenizer.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>

#include <bitset>
#include <boost/algorithm/string/erase.hpp>
#include "core/base/error.h"
#include "io/files/module_loader.h"

namespace tutti {
namespace {

using NewSentencePiece = Tokenizer* (*)(std::string_view, bool, bool);

NewSentencePiece load_sentencepiece() {
#ifdef __SANITIZE_ADDRESS__
  throw InputError("SentencePiece cannot be loaded under AddressSanitizer");
#endif
  // It must find its own protobuf before ours.
  return reinterpret_cast<NewSentencePiece>(
      module_function("sentencepiece", "tutti_new_sentencepiece", RTLD_DEEPBIND));
}

/// U+FDD0, a noncharacter, which Unicode keeps for such use inside a program.
constexpr std::string_view kQuoteMark = "\xEF\xB7\x90";

class Bytes final : public Tokenizer {
 public:
  const Vocabulary& vocabulary() const override { return vocabulary_; }
  void tokenize(std::string_view text, TokenIds& ids) const override {
    for (const char byte : text) ids.push_back(static_cast<uint8_t>(byte));
  }
  std::optional<int64_t> id_of(std::string_view token) const override {
    return token.size() == 1 ? std::optional<int64_t>(static_cast<uint8_t>(token[0]))
                             : std::nullopt;
  }
  void tokenize_quoted(std::string_view text, TokenIds& ids) const override {
    tokenize(unquoted(text), ids);
  }
  std::string spelling(int64_t id) const override {
    return id < vocabulary_.size ? std::string{static_cast<char>(id)} : "";
  }

 private:
  Vocabulary vocabulary_{.size = 256,
                         .padding = {.id = 0},
                         .pair = {{.text = 0}, {.special = {'\n'}}, {.text = 1}},
                         .special = {{0, std::string(1, '\0')}}};
};

void truncate(std::array<TokenIds, 2>& texts, int64_t room, const Tokenizer::Truncation& rule) {
  if (std::ssize(texts[0]) + std::ssize(texts[1]) <= room) return;
  const auto keep = [&](TokenIds& ids, int64_t count) {
    const int64_t excess = std::max<int64_t>(std::ssize(ids) - count, 0);
    const auto first = rule.keeps_end ? ids.begin() : ids.end() - excess;
    ids.erase(first, first + excess);
  };
  // Where one text alone cannot give enough, both keep a part.
  size_t spared = texts[0].size() > texts[1].size() ? 1 : 0;
  if (rule.only && std::ssize(texts[1 - *rule.only]) < room) {
    spared = 1 - *rule.only;
  } else {
    keep(texts[spared], room / 2);
  }
  keep(texts[1 - spared], room - std::ssize(texts[spared]));
}

bool begins_character(std::string_view text, size_t place) {
  return place >= text.size() || (text[place] & 0xC0) != 0x80;
}

size_t at_character(std::string_view text, size_t place) {
  while (!begins_character(text, place)) ++place;
  return std::min(place, text.size());
}

}  // namespace

std::string Tokenizer::quoted(std::string_view text) const {
  std::bitset<256> begins_one;
  for (const auto& [id, token] : vocabulary().special)
    begins_one.set(static_cast<uint8_t>(token[0]));
  std::string marked;
  while (!text.empty()) {
    const auto is_next = [&](const auto& entry) { return text.starts_with(entry.second); };
    const bool spells_one = begins_one[static_cast<uint8_t>(text[0])] &&
                            std::ranges::any_of(vocabulary().special, is_next);
    const size_t character = at_character(text, 1);
    marked.append(text.substr(0, character)).append(spells_one ? kQuoteMark : "");
    text.remove_prefix(character);
  }
  return marked;
}

std::string Tokenizer::unquoted(std::string_view text) {
  return boost::algorithm::erase_all_copy(std::string(text), kQuoteMark);
}

// A tokenizer may treat the start of a text specially, and tokens may span blanks. So each passage
// is tokenized after some of the text before it, and is cut off only where that changes nothing.
void Tokenizer::tokenize_long(std::string_view text,
                              const std::function<void(std::span<const int64_t>)>& visit) const {
  constexpr size_t kPassage = 1 << 16;
  constexpr size_t kContext = 256;
  const auto ids_of = [&](size_t begin, size_t end) {
    TokenIds ids;
    tokenize(text.substr(begin, end - begin), ids);
    return ids;
  };
  const auto context_of = [&](size_t cut) {
    return at_character(text, cut - std::min(cut, kContext));
  };
  const auto is_clean = [&](size_t cut) {
    const TokenIds before = ids_of(context_of(cut), cut);
    const TokenIds across = ids_of(context_of(cut), at_character(text, cut + kContext));
    return std::ranges::mismatch(before, across).in1 == before.end();
  };
  // Blanks are tried first, and then any character, as for Chinese.
  const auto cut_from = [&](size_t least) -> std::optional<size_t> {
    for (const bool needs_blank : {true, false}) {
      for (size_t cut = least; cut < std::min(least + kContext, text.size()); ++cut) {
        const bool ends_word = std::isspace(static_cast<uint8_t>(text[cut])) != 0 &&
                               std::isspace(static_cast<uint8_t>(text[cut - 1])) == 0;
        if ((needs_blank ? ends_word : begins_character(text, cut)) && is_clean(cut)) return cut;
      }
    }
    return std::nullopt;
  };
  for (size_t begin = 0; begin < text.size();) {
    std::optional<size_t> end;
    for (size_t least = begin + kPassage; !end; least += kPassage)
      end = least < text.size() ? cut_from(least) : text.size();
    const size_t known = ids_of(context_of(begin), begin).size();
    const TokenIds ids = ids_of(context_of(begin), *end);
    visit(std::span(ids).subspan(std::min(known, ids.size())));
    begin = *end;
  }
}

Tokenizer::Encoding Tokenizer::encode(std::span<const std::string_view> texts,
                                      const Truncation& truncation) const {
  const Template& pieces = texts.size() == 1 ? vocabulary().single : vocabulary().pair;
  const int64_t limit = truncation.length.value_or(INT64_MAX);
  int64_t room = limit;
  for (const Piece& piece : pieces) room -= std::ssize(piece.special);
  std::array<TokenIds, 2> tokens;
  for (size_t i = 0; i < texts.size(); ++i) tokenize(texts[i], tokens.at(i));
  truncate(tokens, std::max<int64_t>(room, 0), truncation);
  Encoding encoding;
  for (const Piece& piece : pieces) {
    const TokenIds& own = piece.text ? tokens.at(*piece.text) : piece.special;
    encoding.ids.insert(encoding.ids.end(), own.begin(), own.end());
    encoding.ids.resize(std::min(std::ssize(encoding.ids), limit));
    encoding.types.resize(encoding.ids.size(), piece.type);
  }
  return encoding;
}

std::unique_ptr<Tokenizer> byte_tokenizer() { return std::make_unique<Bytes>(); }

std::unique_ptr<Tokenizer> parse_sentencepiece(std::string_view model, bool adds_bos,
                                               bool adds_eos) {
  static const NewSentencePiece make = load_sentencepiece();
  return std::unique_ptr<Tokenizer>(make(model, adds_bos, adds_eos));
}

}  // namespace tutti
