#include "io/data/text/chat_tokenizer.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "core/base/error.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/dataset/words.h"
#include "io/data/text/unicode.h"
#include "io/files/file.h"

namespace tutti {
namespace {

/// For a model whose tokens are bytes.
constexpr const char* kTemplateOfBytes =
    "{% for message in messages %}{{ message.role + ': ' + message.content + eos_token }}{% endfor "
    "%}"
    "{% if add_generation_prompt %}assistant: {% endif %}";

Setting keys_of_file(const Setting& content) {
  return content.is_null() ? Setting::map()
                           : parse_setting(content.text(), content.origin().source);
}

/// Null if the folder has none. Of several that have names, it takes the default.
Setting own_template(const Setting& tokenizer) {
  if (Setting file = file_beside(tokenizer, "chat_template.jinja"); !file.is_null()) return file;
  for (const char* name : {"tokenizer_config.json", "chat_template.json"}) {
    const Setting keys = keys_of_file(file_beside(tokenizer, name));
    const Setting* given = keys.find("chat_template");
    if (given == nullptr) continue;
    if (given->kind() == Setting::Kind::scalar) return *given;
    for (const Setting& named : given->items()) {
      if (named["name"].is("default")) return named["template"];
    }
  }
  return {};
}

Setting template_in_file(const Setting& file) {
  constexpr size_t kMaxTemplateBytes = 1 << 20;
  try {
    Setting source(read_file(file.path(), kMaxTemplateBytes + 1));
    if (source.text().size() > kMaxTemplateBytes) file.reject("a template may have at most 1 MiB");
    source.set_origin({.source = file.path().string()});
    return source;
  } catch (const IoError& unreadable) {
    file.reject(fmt::format("{}; give the path of a Jinja file", unreadable.what()));
  }
}

void quote_texts(Chat::Json& json, const Tokenizer& tokenizer) {
  if (json.is_string()) json = tokenizer.quoted(json.get_ref<const std::string&>());
  if (!json.is_structured()) return;
  Chat::Json quoted = json.is_object() ? Chat::Json::object() : Chat::Json::array();
  for (const auto& [key, value] : json.items()) {
    quote_texts(value, tokenizer);
    (json.is_object() ? quoted[tokenizer.quoted(key)] : quoted.emplace_back()) = std::move(value);
  }
  json = std::move(quoted);
}

Chat::Json chat_of(std::initializer_list<std::string_view> turns) {
  Chat::Json messages = Chat::Json::array();
  for (const std::string_view text : turns)
    messages.push_back(
        {{"role", messages.size() % 2 == 0 ? "user" : "assistant"}, {"content", text}});
  return {{"messages", messages}};
}

/// Or else the model would learn to say nothing where it should call.
void require_tool_calls(const Chat& chat, const jinja::Rendering& rendering) {
  for (size_t i = 0; i < chat.is_target.size(); ++i) {
    const Chat::Json& message = chat.variables["messages"][i];
    if (!chat.is_target[i] || !message.contains("tool_calls")) continue;
    for (const Chat::Json& call : message["tool_calls"]) {
      const Chat::Json& function = call.contains("function") ? call["function"] : call;
      if (!function.contains("name") || !function["name"].is_string()) continue;
      const auto names_it = [&](const jinja::Rendering::Turn& turn) {
        return turn.message == i &&
               rendering.text.find(function["name"].get<std::string>(), turn.begin) < turn.end;
      };
      if (std::ranges::none_of(rendering.turns, names_it))
        throw InputError("the chat template does not write its tool calls; give one that does");
    }
  }
}

/// What shows that a message has an item: a tool's name in quotes, or the opening of a document's
/// longest text.
std::string telling_part(const Chat::Json& item) {
  constexpr size_t kOpening = 32;
  if (item.contains("function")) return telling_part(item["function"]);
  if (item.contains("name") && !item.contains("text")) return item["name"].dump();
  std::string longest;
  for (const Chat::Json& part : item) {
    if (part.is_string() && part.get_ref<const std::string&>().size() > longest.size())
      longest = part;
  }
  return longest.substr(0, kOpening);
}

bool is_mentioned(const Chat::Json& items, const Chat::Json& messages) {
  return std::ranges::all_of(items, [&](const Chat::Json& item) {
    const std::string part = telling_part(item);
    return !part.empty() && std::ranges::any_of(messages, [&](const Chat::Json& message) {
      return message["content"].get_ref<const std::string&>().find(part) != std::string::npos;
    });
  });
}

size_t common_length(const auto& a, const auto& b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

}  // namespace

/// The tokens of a rendered chat, and which of them a place in its text belongs to.
class ChatTokenizer::Offsets {
 public:
  Offsets(const Tokenizer& tokenizer, std::string_view text) : tokenizer_(tokenizer), text_(text) {
    tokenizer.tokenize_quoted(text, ids);
    const auto& special = tokenizer.vocabulary().special;
    for (size_t token = 0, byte = 0; token < ids.size(); ++token) {
      const auto found = special.find(ids[token]);
      if (found == special.end()) continue;
      // The token for what is unknown is special, but the text does not spell it.
      const size_t place = text.find(found->second, byte);
      if (place == std::string_view::npos) continue;
      anchors_[place] = token;
      byte = place + found->second.size();
    }
  }

  /// The first token that does not lie wholly before a byte. No token spans a special one, so only
  /// the text since the last of those is tokenized again.
  size_t token_at(size_t byte) const {
    const auto [from, first] = *std::prev(anchors_.upper_bound(byte));
    while (byte > from && byte < text_.size() && (text_[byte] & 0xC0) == 0x80) --byte;
    TokenIds before;
    tokenizer_.tokenize_quoted(text_.substr(from, byte - from), before);
    return first + common_length(before, std::span(ids).subspan(first));
  }

  TokenIds ids;

 private:
  const Tokenizer& tokenizer_;
  std::string_view text_;
  std::map<size_t, size_t> anchors_{{0, 0}};  ///< From a byte to the token that begins there.
};

Setting ChatTokenizer::describe(const Setting& settings) {
  const Setting& file = settings["tokenizer"];
  Setting description =
      Setting::map({{"text", describe_tokenizer(settings)}, {"tokens", named_tokens(file)}});
  if (description["text"].find("sentencepiece") != nullptr)
    file.reject("this needs a tokenizer.json, which transformers' save_pretrained writes");
  for (const char* name : {"tokenizer_config.json", "generation_config.json"}) {
    if (const Setting content = file_beside(file, name); !content.is_null())
      description.set(name, content);
  }
  std::vector<Setting> stops;
  for (const char* name : {"generation_config.json", "config.json"}) {
    const Setting keys = keys_of_file(file_beside(file, name));
    if (const Setting* ids = keys.find("eos_token_id");
        ids != nullptr && !ids->is_null() && stops.empty())
      stops = list_of(ids->integers()).items();
  }
  description.set("stop_tokens", Setting::list(stops));

  const Setting* given = settings.find("chat_template");
  const Setting own = file.is_null() ? Setting(kTemplateOfBytes) : own_template(file);
  const Setting source = given != nullptr && !given->is_null() ? template_in_file(*given) : own;
  if (!source.is_null()) description.set("chat_template", source);
  description.set("has_own_template", !own.is_null());
  if (const Setting* parses = settings.find(kParseKey); parses != nullptr && !parses->is_null())
    description.set(kParseKey, *parses);
  return description;
}

ChatTokenizer::ChatTokenizer(Setting description)
    : description_(std::move(description)), tokenizer_(tokenizer_of(description_["text"])) {
  Setting tokens = description_.find("tokens") != nullptr ? description_["tokens"] : Setting::map();
  if (const Setting* ids = description_.find("stop_tokens")) declared_stops_ = ids->integers();
  if (const Setting* parses = description_.find(kParseKey)) parses_special_tokens_ = parses->flag();
  const auto& special = tokenizer_->vocabulary().special;
  // Without the files that name it, the end token goes by its usual spellings.
  for (const auto& [id, token] : special) {
    const auto usual = {"<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", ""};
    const bool ends = declared_stops_.empty()
                          ? std::ranges::count(usual, std::string_view(token.c_str())) > 0
                          : id == declared_stops_[0];
    if (ends && tokens.find("eos_token") == nullptr) tokens.set("eos_token", token);
  }
  description_.set("tokens", tokens);
  if (const Setting* token = tokens.find("eos_token")) {
    const std::optional<int64_t> id = tokenizer_->id_of(token->text());
    if (id && std::ranges::count(declared_stops_, *id) == 0) declared_stops_.push_back(*id);
  }
  for (const Tokenizer::Piece& piece : tokenizer_->vocabulary().single) {
    if (piece.text) break;
    start_tokens_.insert(start_tokens_.end(), piece.special.begin(), piece.special.end());
  }

  template_fault_ =
      "the model has no chat template; take its instruct version, or give a Jinja file as the "
      "data's 'chat_template'";
  try {
    if (has_template()) dialect_ = study_template();
  } catch (const InputError& fault) {
    template_fault_ = fmt::format("the chat template in {} cannot be used: {}",
                                  description_["chat_template"].origin().source, fault.what());
  }
}

jinja::Rendering ChatTokenizer::render(const jinja::Template& chat_template, Chat::Json variables,
                                       bool prompts) const {
  if (parses_special_tokens_ != true) quote_texts(variables, *tokenizer_);
  const Setting& tokens = description_["tokens"];
  for (const std::string& key : tokens.keys()) variables[key] = tokens[key].text();
  for (const char* key : {"tools", "documents"}) variables.emplace(key, nullptr);
  variables["add_generation_prompt"] = prompts;
  return chat_template.render(variables);
}

ChatTokenizer::Dialect ChatTokenizer::study_template() const {
  Dialect dialect{jinja::Template(description_["chat_template"].text())};
  constexpr std::string_view kQuestion = "Question";
  constexpr std::string_view kAnswer = "Answer";
  const auto answer_in = [&](const jinja::Rendering& chat) {
    const auto turn = std::ranges::find(chat.turns, 1, &jinja::Rendering::Turn::message);
    if (turn == chat.turns.end() || chat.text.find(kAnswer, turn->begin) >= turn->end)
      throw InputError(
          "it does not write each answer in a loop over the messages, so the assistant's turns "
          "cannot be told");
    return *turn;
  };
  const jinja::Rendering prompt = render(dialect.chat_template, chat_of({kQuestion}), true);
  const jinja::Rendering chat =
      render(dialect.chat_template, chat_of({kQuestion, kAnswer, "More"}), false);
  const jinja::Rendering::Turn turn = answer_in(chat);
  // Some templates move the system prompt to the last question.
  const bool agree = common_length(prompt.text, chat.text) >= turn.begin || prompt.turns.empty();
  dialect.opening = prompt.text.substr(
      std::min(agree ? turn.begin : prompt.turns.back().end, prompt.text.size()));

  const size_t answer = chat.text.find(kAnswer, turn.begin);
  const size_t question = std::min(chat.text.rfind(kQuestion, answer), answer);
  dialect.start = chat.text.substr(0, 2);
  dialect.handover =
      chat.text.substr(0, answer).substr(std::min(question + kQuestion.size(), answer));

  const Offsets offsets(*tokenizer_, chat.text);
  const size_t first = offsets.token_at(answer);
  const size_t end = offsets.token_at(turn.end);
  for (size_t i = first; i <= end && i < offsets.ids.size(); ++i) {
    const int64_t id = offsets.ids[i];
    // The token after the turn counts only if the turn has none of its own.
    if (!tokenizer_->vocabulary().special.contains(id) || (i == end && dialect.end_of_turn))
      continue;
    dialect.end_of_turn = id;
    if (std::ranges::count(declared_stops_, id) > 0) break;
  }
  return dialect;
}

void ChatTokenizer::require_template() const {
  if (!dialect_) throw InputError(template_fault_);
}

TokenIds ChatTokenizer::stop_tokens() const {
  TokenIds stops = declared_stops_;
  if (dialect_ && dialect_->end_of_turn && std::ranges::count(stops, *dialect_->end_of_turn) == 0)
    stops.push_back(*dialect_->end_of_turn);
  return stops;
}

int64_t ChatTokenizer::end_token() const {
  const Setting* named = description_["tokens"].find("eos_token");
  const std::optional<int64_t> id =
      named != nullptr ? tokenizer_->id_of(named->text()) : std::nullopt;
  if (!id)
    throw InputError(
        "the tokenizer has no token for the end of a text; name one as eos_token in "
        "tokenizer_config.json");
  return *id;
}

std::string ChatTokenizer::quoted(std::string_view text) const {
  return parses_special_tokens_ == true ? std::string(text) : tokenizer_->quoted(text);
}

std::string_view ChatTokenizer::without_start_token(std::string_view text) const {
  if (parses_special_tokens_ == false) return text;
  for (const int64_t id : start_tokens_) {
    if (const std::string token = tokenizer_->spelling(id); text.starts_with(token))
      text.remove_prefix(token.size());
  }
  return text;
}

std::string_view ChatTokenizer::without_ending(std::string_view text) const {
  const TokenIds tokens = stop_tokens();
  const auto& special = tokenizer_->vocabulary().special;
  while (parses_special_tokens_ != false) {
    const std::string_view rest = unicode::without_trailing_space(text);
    const auto last = std::ranges::find_if(
        tokens, [&](int64_t id) { return special.contains(id) && rest.ends_with(special.at(id)); });
    if (last == tokens.end()) break;
    text = rest.substr(0, rest.size() - special.at(*last).size());
  }
  return text;
}

TokenIds ChatTokenizer::begun(std::string_view text) const {
  TokenIds ids = start_tokens_;
  tokenizer_->tokenize_quoted(quoted(without_start_token(text)), ids);
  return ids;
}

bool ChatTokenizer::is_rendered_chat(std::string_view text) const {
  const auto begins_it = [&](const auto& token) { return text.starts_with(token.second); };
  const auto& special = tokenizer_->vocabulary().special;
  return dialect_ &&
         (text.starts_with(dialect_->start) || std::ranges::any_of(special, begins_it)) &&
         !trimmed(dialect_->handover).empty() &&
         text.find(dialect_->handover) != std::string_view::npos;
}

Sequence ChatTokenizer::encode_document(std::string_view text) const {
  Sequence sequence;
  TokenIds& ids = sequence.ids;
  std::optional<int64_t> end;
  if (is_rendered_chat(text)) {
    tokenizer_->tokenize_quoted(text, ids);
    if (common_length(start_tokens_, ids) < start_tokens_.size())
      ids.insert(ids.begin(), start_tokens_.begin(), start_tokens_.end());
    if (ids.back() == end_token()) return sequence;
  } else {
    const std::string_view inner = without_start_token(without_ending(text));
    sequence = {.ids = begun(inner), .has_quoted = quoted(inner) != inner};
    const std::string_view ending = text.substr(without_ending(text).size());
    for (const int64_t id : stop_tokens()) {
      if (!ending.empty() && ending.starts_with(tokenizer_->spelling(id))) end = id;
    }
  }
  ids.push_back(end ? *end : end_token());
  return sequence;
}

TokenIds ChatTokenizer::encode_prompt(std::string_view text, bool is_chat) const {
  if (!is_chat) {
    TokenIds ids = begun(text);
    return ids.empty() ? TokenIds{end_token()} : ids;
  }
  require_template();
  return Offsets(*tokenizer_, render(dialect_.value().chat_template, chat_of({text}), true).text)
      .ids;
}

Sequence ChatTokenizer::encode_plain(const Chat& chat) const {
  require_context(chat, {});
  const Chat::Json& messages = chat.variables["messages"];
  const std::string prompt = messages[0]["content"];
  const std::string whole = prompt + messages[1]["content"].get<std::string>();
  const std::string_view inner = without_start_token(whole);
  Sequence sequence{.ids = begun(whole), .has_quoted = quoted(inner) != inner};
  sequence.ids.push_back(end_token());
  sequence.is_target.resize(common_length(sequence.ids, begun(prompt)), false);
  sequence.is_target.resize(sequence.ids.size(), true);
  return sequence;
}

/// A template that has no place for them leaves them out without a word.
void ChatTokenizer::require_context(const Chat& chat, std::string_view rendered) const {
  for (const char* key : {"tools", "documents"}) {
    if (!chat.variables.contains(key) ||
        is_mentioned(chat.variables[key], chat.variables["messages"]))
      continue;
    Chat::Json without = chat.variables;
    without.erase(key);
    if (dialect_ && render(dialect_->chat_template, without, false).text != rendered) continue;
    throw InputError(fmt::format(
        "the chat template does not write its '{}'; give one that does, write them into the "
        "messages, or remove the key",
        key));
  }
}

Sequence ChatTokenizer::encode(Chat chat) const {
  for (Chat::Json& message : chat.variables["messages"]) {
    if (Chat::Json& content = message["content"];
        message["role"] == "assistant" && content.is_string())
      content = std::string(without_ending(content.get_ref<const std::string&>()));
  }
  if (!has_template() && chat.may_be_plain) return encode_plain(chat);
  require_template();
  const Dialect& dialect = dialect_.value();
  if (is_rendered_chat(chat.prompt)) {
    throw BadSample(
        "its prompt is in the chat template already; give the question and the answer without "
        "that, or as 'messages'");
  }
  const jinja::Rendering rendering = render(dialect.chat_template, chat.variables, false);
  require_tool_calls(chat, rendering);
  require_context(chat, rendering.text);
  const Offsets offsets(*tokenizer_, rendering.text);
  Sequence sequence{offsets.ids, std::vector<bool>(offsets.ids.size()),
                    Tokenizer::unquoted(rendering.text) != rendering.text};
  const TokenIds stops = stop_tokens();
  const auto stops_at = [&](size_t i) {
    return i < sequence.ids.size() && std::ranges::count(stops, sequence.ids[i]) > 0;
  };
  for (const auto& [message, begin, end] : rendering.turns) {
    if (!chat.is_target.at(message)) continue;
    const std::string_view turn = std::string_view(rendering.text).substr(begin, end - begin);
    const size_t first = offsets.token_at(begin + common_length(dialect.opening, turn));
    const size_t after = offsets.token_at(end);
    size_t last = after;
    while (last > first && !stops_at(last - 1)) --last;
    if (last <= first) {
      // Its end comes with the next turn. If there is none, the model must still learn to stop.
      if (after == sequence.ids.size())
        sequence.ids.push_back(dialect.end_of_turn ? *dialect.end_of_turn : end_token());
      last = after + (stops_at(after) ? 1 : 0);
      sequence.is_target.resize(sequence.ids.size());
    }
    for (size_t i = first; i < last; ++i) sequence.is_target[i] = true;
  }
  return sequence;
}

std::string Detokenizer::add(int64_t id) {
  if (tokenizer_.vocabulary().special.contains(id)) return {};
  pending_ += tokenizer_.spelling(id);
  if (std::exchange(strips_blank_, false) && pending_.starts_with(' ')) pending_.erase(0, 1);
  // A character's first byte begins with as many ones as the character has bytes.
  size_t ready = pending_.size();
  for (size_t back = 1; back <= std::min<size_t>(pending_.size(), 3); ++back) {
    const int bytes = std::countl_one(static_cast<uint8_t>(pending_[pending_.size() - back]));
    if (std::cmp_greater(bytes, back)) ready = pending_.size() - back;
    if (bytes != 1) break;
  }
  std::string text = unicode::mended(pending_.substr(0, ready));
  pending_.erase(0, ready);
  return text;
}

std::string Detokenizer::finish() { return unicode::mended(std::exchange(pending_, {})); }

}  // namespace tutti
