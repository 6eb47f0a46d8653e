// Hugging Face's `tokenizer.json`. A text is cut at its added tokens, and what lies between is
// normalized, cut into words, and those into tokens.

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include <set>
#include "core/base/error.h"
#include "io/data/dataset/words.h"
#include "io/data/text/subwords.h"
#include "io/data/text/tokenizer_parts.h"

namespace tutti {
namespace tokenizer_json {

void refuse(std::string_view part, std::string_view kind) {
  throw InputError(
      fmt::format("its {} is {}, which tutti lacks; give the model's SentencePiece .model file if "
                  "it has one, or "
                  "else tokenize the texts yourself and save them as arrays",
                  part, excerpt(kind)));
}

Json parse_shallow(std::string_view text) {
  static constexpr int kMaxDepth = 16;
  return Json::parse(text, [](int depth, Json::parse_event_t /*event*/, Json& /*parsed*/) {
    if (depth > kMaxDepth) throw InputError(fmt::format("it may nest at most {} deep", kMaxDepth));
    return true;
  });
}

void for_each_part(const Json& whole, const char* key, const char* list,
                   const std::function<void(const std::string&, const Json&)>& visit) {
  const std::function<void(const Json&)> descend = [&](const Json& part) {
    const std::string type = part.at("type");
    if (type != "Sequence") return visit(type, part);
    for (const Json& inner : part.at(list)) descend(inner);
  };
  if (whole.contains(key) && !whole[key].is_null()) descend(whole[key]);
}

namespace {

/// The `tokenizers` package runs Oniguruma, to which these mean something else than to ICU.
std::string in_icu_syntax(std::string_view expression) {
  const std::string listed = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
  const std::string word = listed + R"(\xb2\xb3\xb9\xbc-\xbe)";
  const std::string edge = fmt::format("(?<=[{0}])(?![{0}])|(?<![{0}])(?=[{0}])", word);
  std::string result;
  int brackets = 0;
  const auto translates = [&](std::string_view from, const std::string& to) {
    if (!expression.starts_with(from)) return false;
    expression.remove_prefix(from.size());
    result += to;
    return true;
  };
  while (!expression.empty()) {
    const std::string& letters = brackets > 0 ? listed : word;
    if (translates(R"(\w)", "[" + letters + "]") || translates(R"(\W)", "[^" + letters + "]") ||
        translates(R"(\h)", "[0-9a-fA-F]") || translates(R"(\H)", "[^0-9a-fA-F]") ||
        translates(R"(\v)", R"(\x0b)")) {
      continue;
    }
    if (brackets > 0 ? translates("[:punct:]", R"([\p{P}\p{S}])")
                     : translates(R"(\b)", "(?:" + edge + ")") ||
                           translates(R"(\B)", "(?!" + edge + ")") || translates("(?m", "(?s")) {
      continue;
    }
    if (expression[0] == '[') ++brackets;
    if (expression[0] == ']' && brackets > 0) --brackets;
    const std::string_view next = expression.substr(0, expression[0] == '\\' ? 2 : 1);
    translates(next, std::string(next));
  }
  return result;
}

}  // namespace

unicode::Pattern pattern_of(const Json& part) {
  const Json& pattern = part.at("pattern");
  return pattern.contains("Regex")
             ? unicode::Pattern(in_icu_syntax(pattern["Regex"].get<std::string>()))
             : unicode::Pattern::literal(pattern.at("String").get<std::string>());
}

namespace {

int64_t token_id(const Json& json) {
  const int64_t id = json;
  if (id < 0 || id > INT32_MAX) throw InputError(fmt::format("{} cannot be a token's id", id));
  return id;
}

/// Older files do not name their model's kind.
std::string kind_of(const Json& model) {
  const char* implied = model.contains("max_input_chars_per_word") ? "WordPiece" : "WordLevel";
  if (model.contains("merges")) implied = "BPE";
  if (model.at("vocab").is_array()) implied = "Unigram";
  return member<std::string>(model, "type", implied);
}

using Model = std::function<void(std::string_view word, TokenIds&)>;

int64_t unknown_token(const Json& model, const TokenTable& tokens) {
  const auto unknown = tokens.find(member<std::string>(model, "unk_token", "[UNK]"));
  if (unknown == tokens.end()) throw InputError("its vocabulary lacks its unk_token");
  return unknown->second;
}

BytePairs byte_pairs(const Json& model, const TokenTable& tokens) {
  if (member(model, "dropout", 0.0) > 0) refuse("model", "BPE with dropout");
  BytePairs::Merges merges;
  for (const Json& merge : model.at("merges")) {
    if (merge.is_array()) {
      merges.emplace_back(merge.at(0), merge.at(1));
    } else {
      const std::string both = merge;
      merges.emplace_back(both.substr(0, both.find(' ')), both.substr(both.find(' ') + 1));
    }
  }
  const auto unknown = tokens.find(member<std::string>(model, "unk_token", ""));
  return {tokens,
          merges,
          {.prefix = member<std::string>(model, "continuing_subword_prefix", ""),
           .suffix = member<std::string>(model, "end_of_word_suffix", ""),
           .unknown = unknown != tokens.end() ? std::optional(unknown->second) : std::nullopt,
           .fuses_unknown = member(model, "fuse_unk", false),
           .falls_back_on_bytes = member(model, "byte_fallback", false),
           .prefers_whole_words = member(model, "ignore_merges", false)}};
}

/// Fills `tokens` with the model's vocabulary.
Model model_of(const Json& model, TokenTable& tokens) {
  const std::string kind = kind_of(model);
  if (kind == "Unigram") {
    std::vector<double> scores;
    for (const Json& entry : model.at("vocab")) {
      tokens[entry.at(0)] = std::ssize(scores);
      scores.push_back(entry.at(1));
    }
    const Json unknown = member(model, "unk_id", Json());
    if (scores.empty() || (!unknown.is_null() && token_id(unknown) >= std::ssize(scores)))
      throw InputError("its vocabulary is empty, or lacks its unk_id");
    return Unigram(tokens, std::move(scores),
                   unknown.is_null() ? std::nullopt : std::optional(token_id(unknown)),
                   member(model, "byte_fallback", false));
  }
  for (const auto& [token, id] : model.at("vocab").items()) tokens[token] = token_id(id);
  if (kind == "BPE") return byte_pairs(model, tokens);
  if (kind == "WordPiece") {
    return WordPiece{tokens, member<std::string>(model, "continuing_subword_prefix", "##"),
                     unknown_token(model, tokens),
                     std::min<size_t>(member(model, "max_input_chars_per_word", 100), 1000)};
  }
  if (kind != "WordLevel") refuse("model", kind);
  return [tokens, unknown = unknown_token(model, tokens)](std::string_view word, TokenIds& ids) {
    const auto found = tokens.find(word);
    ids.push_back(found != tokens.end() ? found->second : unknown);
  };
}

Tokenizer::Truncation truncation_of(const Json& json) {
  const auto strategy = member<std::string>(json, "strategy", "LongestFirst");
  Tokenizer::Truncation truncation{.keeps_end =
                                       member<std::string>(json, "direction", "") == "Left"};
  if (json.contains("max_length"))
    truncation.length = std::max<int64_t>(json["max_length"].get<int64_t>(), 1);
  if (strategy != "LongestFirst") truncation.only = strategy == "OnlyFirst" ? 0 : 1;
  return truncation;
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
                      member(token, "rstrip", false), member(token, "single_word", false)});
  }

  /// Appends the ids of those in a text, and calls `between` for each range of the rest.
  void find(std::string_view text, TokenIds& ids,
            const std::function<void(std::string_view)>& between) const {
    const std::string_view whole = text;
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
      const size_t end = place + longest->content.size();
      const size_t done = whole.size() - text.size();
      if (longest->is_single_word && (unicode::ends_in_word(whole.substr(0, done + place)) ||
                                      unicode::begins_in_word(text.substr(end)))) {
        place = end;
        continue;
      }
      std::string_view before = text.substr(0, place);
      if (longest->strips_left) before = unicode::without_trailing_space(before);
      if (!before.empty()) between(before);
      ids.push_back(longest->id);
      text.remove_prefix(std::exchange(place, 0) + longest->content.size());
      if (longest->strips_right) text = unicode::without_leading_space(text);
    }
    if (!text.empty()) between(text);
  }

 private:
  struct Added {
    std::string content;
    int64_t id;
    bool strips_left;
    bool strips_right;
    bool is_single_word;
  };

  std::array<std::vector<Added>, 256> by_first_byte_;
};

class JsonTokenizer final : public Tokenizer {
 public:
  JsonTokenizer(const Json& json, const Json& config)
      : splits_special_tokens_(member(config, "split_special_tokens", false)),
        normalizers_(normalizers_of(json)),
        pre_tokenizers_(pre_tokenizers_of(json)),
        cut_word_(model_of(json.at("model"), tokens_)),
        decoding_(decoding_of(json)) {
    vocabulary_.strips_first_blank = decoding_.strips_first_blank;
    for_each_part(json, "post_processor", "processors", [&](const auto& type, const Json& part) {
      add_special_tokens(type, part, vocabulary_);
    });
    read_added_tokens(json);
    for (const auto& [token, id] : tokens_) {
      note(id);
      by_id_.emplace_back(id, &token);
    }
    std::ranges::sort(by_id_);
    for (const Template* pieces : {&vocabulary_.single, &vocabulary_.pair}) {
      for (const Piece& piece : *pieces)
        std::ranges::for_each(piece.special, [&](int64_t id) { note(id); });
    }
    if (const Json padding = member(json, "padding", Json()); !padding.is_null()) {
      vocabulary_.padding = {token_id(padding.at("pad_id")),
                             token_id(member(padding, "pad_type_id", Json(0))),
                             member<std::string>(padding, "direction", "") == "Left"};
      note(*vocabulary_.padding.id);
    }
    if (const Json truncation = member(json, "truncation", Json()); !truncation.is_null())
      vocabulary_.truncation = truncation_of(truncation);
    if (config.contains("model_input_names")) {
      for (Piece& piece : vocabulary_.pair) piece.type = 0;
    }
    if (config.contains("model_max_length"))
      vocabulary_.truncation.length =
          std::max<int64_t>(config["model_max_length"].get<int64_t>(), 1);
    if (config.contains("truncation_side"))
      vocabulary_.truncation.keeps_end = config["truncation_side"] == "left";
    if (config.contains("padding_side"))
      vocabulary_.padding.is_in_front = config["padding_side"] == "left";
  }

  std::optional<int64_t> id_of(std::string_view token) const override {
    const auto found = tokens_.find(token);
    return found != tokens_.end() ? std::optional(found->second) : std::nullopt;
  }

  const Vocabulary& vocabulary() const override { return vocabulary_; }

  void tokenize(std::string_view text, TokenIds& ids) const override {
    if (splits_special_tokens_) return tokenize_quoted(quoted(text), ids);
    cut(text, ids, [](std::string_view segment) { return std::string(segment); });
  }
  void tokenize_quoted(std::string_view text, TokenIds& ids) const override {
    cut(text, ids, unquoted);
  }

  std::string spelling(int64_t id) const override {
    const auto found =
        std::ranges::lower_bound(by_id_, id, {}, [](const auto& entry) { return entry.first; });
    if (found == by_id_.end() || found->first != id) return {};
    return added_.contains(id) ? *found->second : decoding_.spell(*found->second);
  }

 private:
  /// Whether blanks at the start of a text have been removed, so that no word is its first.
  static bool has_lost_start(std::string_view text, std::string_view word) {
    const auto begins_blank = [](std::string_view own) {
      return !own.empty() && unicode::is_space(unicode::take_character(own));
    };
    return begins_blank(text) && !begins_blank(word);
  }

  /// `plain_text` gets each range of the text that lies between added tokens.
  void cut(std::string_view text, TokenIds& ids,
           std::string (*plain_text)(std::string_view)) const {
    raw_tokens_.find(text, ids, [&](std::string_view raw) {
      const std::string plain = normalized(raw);
      normalized_tokens_.find(plain, ids, [&](std::string_view segment) {
        Words words{plain_text(segment)};
        const bool begins_text = raw.data() == text.data() && segment.data() == plain.data();
        for (const PreTokenizer& split : pre_tokenizers_) {
          bool is_first = begins_text && !words.empty() && !has_lost_start(raw, words[0]);
          for (const std::string& word : std::exchange(words, {}))
            split(word, std::exchange(is_first, false), words);
        }
        for (const std::string& word : words) cut_word_(word, ids);
      });
    });
  }

  void note(int64_t id) { vocabulary_.size = std::max(vocabulary_.size, id + 1); }

  std::string normalized(std::string_view raw) const {
    std::string text(raw);
    for (const Normalizer& step : normalizers_) text = step(text);
    return text;
  }

  void read_added_tokens(const Json& json) {
    for (const Json& token : member(json, "added_tokens", Json::array())) {
      const std::string content = token.at("content");
      tokens_[content] = token_id(token.at("id"));
      added_.insert(tokens_[content]);
      if (member(token, "special", false) && !content.empty())
        vocabulary_.special[tokens_[content]] = content;
      if (content == "[PAD]" || content == "<pad>") vocabulary_.padding.id = tokens_[content];
      if (member(token, "normalized", false)) {
        normalized_tokens_.add(normalized(content), token);
      } else {
        raw_tokens_.add(content, token);
      }
    }
  }

  bool splits_special_tokens_;
  Vocabulary vocabulary_;
  TokenTable tokens_;
  AddedTokens raw_tokens_;
  std::vector<Normalizer> normalizers_;
  AddedTokens normalized_tokens_;
  std::vector<PreTokenizer> pre_tokenizers_;
  Model cut_word_;
  Decoding decoding_;
  std::vector<std::pair<int64_t, const std::string*>> by_id_;  ///< Sorted.
  std::set<int64_t> added_;
};

}  // namespace
}  // namespace tokenizer_json

std::unique_ptr<Tokenizer> parse_tokenizer_json(std::string_view json, std::string_view keys) {
  using namespace tokenizer_json;
  try {
    const nlohmann::json config = parse_shallow(keys);
    return std::make_unique<JsonTokenizer>(with_parts_of_config(parse_shallow(json), config),
                                           config);
  } catch (const nlohmann::json::exception& fault) {
    throw InputError(fmt::format("this is not a whole tokenizer.json ({})", fault.what()));
  }
}

std::string byte_tokenizer_json() {
  using tokenizer_json::Json;
  const std::string zero(1, '\0');
  Json vocabulary{{zero, 0}};
  for (int byte = 1; byte < 256; ++byte) {
    std::string token;
    unicode::append(token, tokenizer_json::byte_characters()[byte]);
    vocabulary[token] = byte;
  }
  Json file = Json::parse(R"({
    "added_tokens": [{"id": 0, "content": "\u0000", "special": true, "normalized": false,
                      "single_word": false, "lstrip": false, "rstrip": false}],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false,
                      "use_regex": false},
    "post_processor": {
      "type": "TemplateProcessing",
      "single": [{"Sequence": {"id": "A", "type_id": 0}}],
      "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "\n", "type_id": 0}},
               {"Sequence": {"id": "B", "type_id": 0}}],
      "special_tokens": {"\n": {"id": "\n", "ids": [10], "tokens": ["\n"]}}},
    "model": {"type": "BPE", "merges": []}})");
  file["decoder"] = file["pre_tokenizer"];
  file["model"]["vocab"] = vocabulary;
  return file.dump();
}

}  // namespace tutti
