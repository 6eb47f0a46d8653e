// Hugging Face's `tokenizer.json`. A text is cut at its added tokens, and what lies between is
// normalized, cut into words, and those into tokens.

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "io/data/text/subwords.h"
#include "io/data/text/unicode.h"
#include "io/data/words.h"

namespace tutti {
namespace {

using Json = nlohmann::json;
using Words = std::vector<std::string>;
using Normalizer = std::function<std::string(std::string_view)>;
using Splitter = std::function<void(std::string_view, Words&)>;

constexpr int kMaxDepth = 16;

[[noreturn]] void refuse(std::string_view part, std::string_view kind) {
  throw InputError(fmt::format(
      "its {} is {}, which tutti lacks; it reads WordPiece and byte-level BPE from such a file, "
      "and other kinds from their SentencePiece .model file",
      part, excerpt(kind)));
}

/// A member that may be null or absent.
template <typename T>
T member(const Json& json, const char* key, T fallback) {
  return json.contains(key) && !json[key].is_null() ? json[key].get<T>() : std::move(fallback);
}

/// Visits a part of the tokenizer with its type or, if it is a sequence, each of its parts.
void for_each_part(const Json& whole, const char* key, const char* list,
                   const std::function<void(const std::string&, const Json&)>& visit) {
  const std::function<void(const Json&)> descend = [&](const Json& part) {
    const std::string type = part.at("type");
    if (type != "Sequence") return visit(type, part);
    for (const Json& inner : part.at(list)) descend(inner);
  };
  if (whole.contains(key) && !whole[key].is_null()) descend(whole[key]);
}

int64_t token_id(const Json& json) {
  const int64_t id = json;
  if (id < 0 || id > INT32_MAX) throw InputError(fmt::format("{} cannot be a token's id", id));
  return id;
}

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

std::vector<Normalizer> normalizers_of(const Json& json) {
  using unicode::Form;
  const std::map<std::string, Normalizer> plain{
      {"NFC", in_form(Form::nfc)},        {"NFD", in_form(Form::nfd)},
      {"NFKC", in_form(Form::nfkc)},      {"NFKD", in_form(Form::nfkd)},
      {"Lowercase", unicode::lower_case}, {"StripAccents", without(unicode::is_mark)}};
  std::vector<Normalizer> steps;
  for_each_part(json, "normalizer", "normalizers", [&](const std::string& type, const Json& part) {
    if (plain.contains(type)) return steps.push_back(plain.at(type));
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

enum class Keep : uint8_t { matches, others, both };

Splitter by_pattern(std::string_view expression, Keep keep) {
  return [pattern = unicode::Pattern(expression), keep](std::string_view text, Words& words) {
    pattern.split(text, [&](std::string_view piece, bool is_match) {
      if (keep != (is_match ? Keep::others : Keep::matches)) words.emplace_back(piece);
    });
  };
}

void add_splitters(const std::string& type, const Json& part, std::vector<Splitter>& steps) {
  if (type == "BertPreTokenizer") {
    const std::string marks = R"(\p{P}\x21-\x2F\x3A-\x40\x5B-\x60\x7B-\x7E)";
    steps.push_back(by_pattern(fmt::format(R"([{0}]|[^\s{0}]+)", marks), Keep::matches));
  } else if (type == "Whitespace") {
    steps.push_back(by_pattern(R"(\w+|[^\w\s]+)", Keep::matches));
  } else if (type == "WhitespaceSplit") {
    steps.push_back(by_pattern(R"(\S+)", Keep::matches));
  } else if (type == "Digits") {
    const bool is_each = member(part, "individual_digits", false);
    steps.push_back(by_pattern(is_each ? R"(\p{N})" : R"(\p{N}+)", Keep::both));
  } else if (type == "Split") {
    const std::string behavior = part.at("behavior");
    if (behavior != "Isolated" && behavior != "Removed") refuse("Split's behavior", behavior);
    const Keep unremoved = member(part, "invert", false) ? Keep::matches : Keep::others;
    const Json& pattern = part.at("pattern");
    steps.push_back(by_pattern(pattern.contains("Regex")
                                   ? pattern["Regex"].get<std::string>()
                                   : R"(\Q)" + pattern.at("String").get<std::string>(),
                               behavior == "Isolated" ? Keep::both : unremoved));
  } else if (type == "ByteLevel") {
    if (member(part, "add_prefix_space", true)) {
      steps.emplace_back([](std::string_view text, Words& words) {
        words.emplace_back(text.starts_with(' ') ? "" : " ").append(text);
      });
    }
    if (member(part, "use_regex", true)) {
      steps.push_back(by_pattern(
          R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)",
          Keep::both));
    }
  } else {
    refuse("pre_tokenizer", type);
  }
}

/// Older files do not name their model's kind.
std::string kind_of(const Json& model) {
  const char* implied = model.contains("max_input_chars_per_word") ? "WordPiece" : "WordLevel";
  if (model.contains("merges")) implied = "BPE";
  if (model.at("vocab").is_array()) implied = "Unigram";
  return member<std::string>(model, "type", implied);
}

BytePairs byte_pairs(const Json& model, TokenTable tokens) {
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!member<std::string>(model, key, "").empty())
      refuse("model", fmt::format("BPE with {}", key));
  }
  BytePairs::Merges merges;
  for (const Json& merge : model.at("merges")) {
    if (merge.is_array()) {
      merges.emplace_back(merge.at(0), merge.at(1));
    } else {
      const std::string both = merge;
      merges.emplace_back(both.substr(0, both.find(' ')), both.substr(both.find(' ') + 1));
    }
  }
  return {std::move(tokens), merges, member(model, "ignore_merges", false)};
}

Tokenizer::Template template_of(const Json& processor, const char* key) {
  Tokenizer::Template pieces;
  for (const Json& item : processor.at(key)) {
    const bool is_text = item.contains("Sequence");
    const Json& piece = item.at(is_text ? "Sequence" : "SpecialToken");
    const std::string name = piece.at("id");
    pieces.push_back({.type = token_id(piece.at("type_id"))});
    if (is_text) {
      pieces.back().text = name == "A" ? 0 : 1;
      continue;
    }
    for (const Json& id : processor.at("special_tokens").at(name).at("ids"))
      pieces.back().special.push_back(token_id(id));
  }
  return pieces;
}

void add_special_tokens(const std::string& type, const Json& part, Tokenizer::Vocabulary& into) {
  if (type == "ByteLevel") return;
  if (type == "TemplateProcessing") {
    into.single = template_of(part, "single");
    into.pair = template_of(part, "pair");
    return;
  }
  if (type != "BertProcessing" && type != "RobertaProcessing") refuse("post_processor", type);
  const Tokenizer::Piece end{.special = {token_id(part.at("sep").at(1))}};
  into.pair = into.single = {{.special = {token_id(part.at("cls").at(1))}}, {.text = 0}, end};
  if (type == "BertProcessing") {
    into.pair.insert(into.pair.end(),
                     {{.text = 1, .type = 1}, {.special = end.special, .type = 1}});
  } else {
    into.pair.insert(into.pair.end(), {end, {.text = 1}, end});
  }
}

/// Tokens that are found in a text as they are, before it is cut into words.
class AddedTokens {
 public:
  void add(const std::string& content, const Json& token) {
    if (content.empty()) return;
    std::vector<Added>& bucket = by_first_byte_[static_cast<uint8_t>(content[0])];
    bucket.push_back({content, token_id(token.at("id")), member(token, "lstrip", false),
                      member(token, "rstrip", false)});
    if (member(token, "single_word", false)) refuse("added token", "single_word");
  }

  /// Appends the ids of those in a text, and calls `between` for each stretch of the rest.
  void find(std::string_view text, TokenIds& ids,
            const std::function<void(std::string_view)>& between) const {
    for (size_t place = 0; place < text.size();) {
      const Added* longest = nullptr;
      for (const Added& token : by_first_byte_[static_cast<uint8_t>(text[place])]) {
        if (text.substr(place).starts_with(token.content) &&
            (longest == nullptr || token.content.size() > longest->content.size())) {
          longest = &token;
        }
      }
      if (longest == nullptr) {
        ++place;
        continue;
      }
      std::string_view before = text.substr(0, place);
      if (longest->strips_left) before = without_space(before, /*at_end=*/true);
      if (!before.empty()) between(before);
      ids.push_back(longest->id);
      text.remove_prefix(std::exchange(place, 0) + longest->content.size());
      if (longest->strips_right) text = without_space(text, /*at_end=*/false);
    }
    if (!text.empty()) between(text);
  }

 private:
  struct Added {
    std::string content;
    int64_t id;
    bool strips_left;
    bool strips_right;
  };

  static std::string_view without_space(std::string_view text, bool at_end) {
    size_t kept = 0;
    for (std::string_view rest = text; !rest.empty();) {
      const std::string_view from_here = rest;
      if (unicode::is_space(unicode::take_character(rest))) continue;
      if (!at_end) return from_here;
      kept = text.size() - rest.size();
    }
    return text.substr(0, kept);
  }

  std::array<std::vector<Added>, 256> by_first_byte_;
};

class JsonTokenizer final : public Tokenizer {
 public:
  explicit JsonTokenizer(const Json& json) {
    const Json& model = json.at("model");
    const std::string kind = kind_of(model);
    if (kind != "WordPiece" && kind != "BPE") refuse("model", kind);
    bool is_byte_level = false;
    for_each_part(json, "pre_tokenizer", "pretokenizers", [&](const auto& type, const Json& part) {
      if (is_byte_level) refuse("pre_tokenizer", type + " after ByteLevel");
      add_splitters(type, part, splitters_);
      is_byte_level = type == "ByteLevel";
    });
    if (is_byte_level != (kind == "BPE"))
      refuse("model", kind + (is_byte_level ? " on bytes" : " on characters"));
    normalizers_ = normalizers_of(json);
    for_each_part(json, "post_processor", "processors", [&](const auto& type, const Json& part) {
      add_special_tokens(type, part, vocabulary_);
    });

    TokenTable tokens;
    for (const auto& [token, id] : model.at("vocab").items()) note(tokens[token] = token_id(id));
    read_added_tokens(json);
    if (kind == "BPE") {
      cut_word_ = byte_pairs(model, std::move(tokens));
      return;
    }
    const auto unknown = tokens.find(member<std::string>(model, "unk_token", "[UNK]"));
    if (unknown == tokens.end()) throw InputError("its vocabulary lacks its unk_token");
    cut_word_ = WordPiece{tokens, member<std::string>(model, "continuing_subword_prefix", "##"),
                          unknown->second,
                          std::min<size_t>(member(model, "max_input_chars_per_word", 100), 1000)};
  }

  const Vocabulary& vocabulary() const override { return vocabulary_; }

  void tokenize(std::string_view text, TokenIds& ids) const override {
    raw_tokens_.find(text, ids, [&](std::string_view raw) {
      normalized_tokens_.find(normalized(raw), ids, [&](std::string_view stretch) {
        Words words{std::string(stretch)};
        for (const Splitter& split : splitters_) {
          for (const std::string& word : std::exchange(words, {})) split(word, words);
        }
        for (const std::string& word : words) cut_word_(word, ids);
      });
    });
  }

 private:
  void note(int64_t id) { vocabulary_.size = std::max(vocabulary_.size, id + 1); }

  std::string normalized(std::string_view raw) const {
    std::string text(raw);
    for (const Normalizer& step : normalizers_) text = step(text);
    return text;
  }

  void read_added_tokens(const Json& json) {
    for (const Json& token : member(json, "added_tokens", Json::array())) {
      const std::string content = token.at("content");
      note(token_id(token.at("id")));
      if (content == "[PAD]" || content == "<pad>") vocabulary_.padding = token["id"];
      if (member(token, "normalized", false)) {
        normalized_tokens_.add(normalized(content), token);
      } else {
        raw_tokens_.add(content, token);
      }
    }
    if (const Json padding = member(json, "padding", Json()); !padding.is_null())
      note(vocabulary_.padding = token_id(padding.at("pad_id")));
    for (const Template* pieces : {&vocabulary_.single, &vocabulary_.pair}) {
      for (const Piece& piece : *pieces)
        std::ranges::for_each(piece.special, [&](int64_t id) { note(id); });
    }
  }

  Vocabulary vocabulary_;
  AddedTokens raw_tokens_;
  std::vector<Normalizer> normalizers_;
  AddedTokens normalized_tokens_;
  std::vector<Splitter> splitters_;
  std::function<void(std::string_view, TokenIds&)> cut_word_;
};

}  // namespace

std::unique_ptr<Tokenizer> parse_tokenizer_json(std::string_view json) {
  const auto limit_depth = [](int depth, Json::parse_event_t /*event*/, Json& /*parsed*/) {
    if (depth > kMaxDepth) throw InputError(fmt::format("it may nest at most {} deep", kMaxDepth));
    return true;
  };
  try {
    return std::make_unique<JsonTokenizer>(Json::parse(json, limit_depth));
  } catch (const Json::exception& fault) {
    throw InputError(fmt::format("this is not a whole tokenizer.json ({})", fault.what()));
  }
}

}  // namespace tutti
