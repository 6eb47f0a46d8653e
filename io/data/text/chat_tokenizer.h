#pragma once

// A language model's tokenizer with all that goes with it: its chat template, its special tokens
// and the tokens that stop it. Whatever a user's text spells stays text, unless the data says
// `parse_special_tokens`.

#include <nlohmann/json.hpp>

#include "io/data/jinja/template.h"
#include "io/data/text/tokenizer_files.h"

namespace tutti {

/// What a chat template takes.
struct Chat {
  using Json = nlohmann::ordered_json;

  Json variables;  ///< "messages", and perhaps "tools" and others.
  /// For each message, whether it is one to learn.
  std::vector<bool> is_target;
  /// Whether it is a prompt and its completion, which a model without a template takes as one text.
  bool may_be_plain = false;
  std::string prompt;  ///< If that was given as one text, and not as messages.
};

/// Tokens, and for each whether the model is to predict it.
struct Sequence {
  TokenIds ids;
  std::vector<bool> is_target;
  bool has_quoted = false;  ///< Whether it spells out a special token.
};

class ChatTokenizer {
 public:
  static constexpr const char* kParseKey = "parse_special_tokens";

  /// Reads what a format's keys `tokenizer` and `chat_template` name, and the files beside those.
  static Setting describe(const Setting& settings);
  /// From that, or from any `Preparation::fitted` that has "text".
  explicit ChatTokenizer(Setting description);

  const Setting& description() const { return description_; }
  const Tokenizer& tokenizer() const { return *tokenizer_; }
  bool has_template() const { return description_.find("chat_template") != nullptr; }
  /// Those that the model's files name, and the one that ends the template's turns.
  TokenIds stop_tokens() const;

  /// For a model that has only seen one long sequence, in which no text began with a start token.
  void drop_start_tokens() { start_tokens_.clear(); }

  // These throw an `InputError` if the template does.

  /// The targets are the chosen turns, from where a prompt would end to their end-of-turn token.
  Sequence encode(Chat chat) const;
  /// With the tokenizer's start token, if it has one, and the end token.
  Sequence encode_document(std::string_view text) const;
  /// What a model goes on from: the text itself, or a user's turn and the start of the answer.
  TokenIds encode_prompt(std::string_view text, bool is_chat) const;
  /// Throws an `InputError` unless there is a template in which the assistant's turns can be told.
  void require_template() const;

 private:
  /// What is learnt from rendering a small chat.
  struct Dialect {
    jinja::Template chat_template;
    std::string opening;  ///< What the template writes to prompt an answer.
    std::optional<int64_t> end_of_turn;
    std::string start;     ///< The first bytes of a chat.
    std::string handover;  ///< What stands between a question and its answer.
  };
  class Offsets;

  jinja::Rendering render(const jinja::Template& chat_template, Chat::Json variables,
                          bool prompts) const;
  Dialect study_template() const;
  void require_context(const Chat& chat, std::string_view rendered) const;
  /// Whether the template wrote it, so that its special tokens are meant as such.
  bool is_rendered_chat(std::string_view text) const;
  std::string quoted(std::string_view text) const;
  /// Users add these two themselves where other trainers would not.
  std::string_view without_start_token(std::string_view text) const;
  std::string_view without_ending(std::string_view text) const;
  TokenIds begun(std::string_view text) const;
  Sequence encode_plain(const Chat& chat) const;
  int64_t end_token() const;

  Setting description_;
  std::shared_ptr<const Tokenizer> tokenizer_;
  std::optional<bool> parses_special_tokens_;
  TokenIds start_tokens_;
  TokenIds declared_stops_;
  std::optional<Dialect> dialect_;
  std::string template_fault_;  ///< Which matters only to those who use it.
};

/// Turns tokens into valid UTF-8 as they come, and leaves out the special ones.
class Detokenizer {
 public:
  /// Unless the tokens begin a text, a blank that the first one begins with is kept.
  Detokenizer(const Tokenizer& tokenizer, bool begins_text)
      : tokenizer_(tokenizer),
        strips_blank_(begins_text && tokenizer.vocabulary().strips_first_blank) {}

  /// The characters that the token completes.
  std::string add(int64_t id);
  std::string finish();

 private:
  const Tokenizer& tokenizer_;
  bool strips_blank_;
  std::string pending_;
};

}  // namespace tutti
