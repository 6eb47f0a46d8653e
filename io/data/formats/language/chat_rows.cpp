#include "io/data/formats/language/chat_rows.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/classification.hpp>
#include <regex>
#include <utility>

#include "core/base/error.h"
#include "io/data/dataset/words.h"
#include "io/data/sources/json_rows.h"

namespace tutti {
namespace {

using ChatJson = Chat::Json;

const ChatJson* first_member(const ChatJson& object, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (const ChatJson* found = member_of(object, key)) return found;
  }
  return nullptr;
}

std::string role_of(const ChatJson& message) {
  static const std::map<std::string, std::string> known{
      {"system", "system"}, {"developer", "system"},    {"user", "user"},
      {"human", "user"},    {"assistant", "assistant"}, {"gpt", "assistant"},
      {"bot", "assistant"}, {"model", "assistant"},     {"tool", "tool"},
      {"function", "tool"}, {"ipython", "tool"},        {"observation", "tool"}};
  const ChatJson* role = first_member(message, {"role", "from"});
  if (role == nullptr || !role->is_string()) throw BadSample("a message has no 'role'");
  const auto found = known.find(boost::algorithm::to_lower_copy(role->get<std::string>()));
  if (found == known.end()) {
    throw BadSample(fmt::format("a message has the role {}; use system, user, assistant or tool",
                                excerpt(role->get<std::string>())));
  }
  return found->second;
}

/// A text, a number, or a list of parts that are texts.
std::string text_in(const ChatJson& content) {
  if (content.is_string()) return content;
  if (content.is_number()) return content.dump();
  if (!content.is_array()) throw BadSample("expected a text, not " + excerpt(content.dump()));
  std::string text;
  for (const ChatJson& part : content) {
    const ChatJson* own = member_of(part, "text");
    if (own == nullptr) throw BadSample("only text can be read, not " + excerpt(part.dump()));
    text += text_in(*own);
  }
  return text;
}

/// OpenAI's files hold a call's arguments as text, and templates take them as an object.
void parse_arguments(ChatJson& calls) {
  for (ChatJson& call : calls) {
    ChatJson& function = call.contains("function") ? call["function"] : call;
    if (!function.contains("arguments") || !function["arguments"].is_string()) continue;
    const std::string text = function["arguments"];
    try {
      function["arguments"] = text.empty() ? ChatJson::object() : JsonRow{text, 0}.parse();
    } catch (const BadSample& fault) {
      throw BadSample(fmt::format("a tool call's 'arguments': {}", fault.what()));
    }
  }
}

bool is_on(const ChatJson& flag) {
  const std::string text = flag.is_string() ? flag.get<std::string>() : flag.dump();
  if (spells(text, "true") || parse_number(text) == 1) return true;
  if (spells(text, "false") || parse_number(text) == 0) return false;
  throw BadSample("whether a message trains must be true or false, not " + excerpt(text));
}

class ChatBuilder {
 public:
  explicit ChatBuilder(const ChatJson& row) {
    if (const ChatJson* more = member_of(row, "chat_template_kwargs");
        more != nullptr && more->is_object())
      chat_.variables = *more;
    for (const char* key : {"tools", "documents"}) {
      const ChatJson* list = member_of(row, key);
      if (list == nullptr || list->empty() || *list == "") continue;
      // Datasets that went through Arrow often hold these as JSON in a text.
      chat_.variables[key] =
          list->is_string() && list->get_ref<const std::string&>().find_first_of("[{") <= 1
              ? JsonRow{fmt::format(R"({{"{}": {}}})", key, list->get<std::string>()), 0}
                    .parse()[key]
              : *list;
    }
    chat_.variables["messages"] = ChatJson::array();
    const ChatJson* system = first_member(row, {"system", "system_prompt", "system_message"});
    has_own_system_ = system != nullptr && *system != "";
    if (has_own_system_) add("system", text_in(*system), false);
  }

  void add(const std::string& role, const std::string& content, bool trains) {
    chat_.variables["messages"].push_back({{"role", role}, {"content", content}});
    chat_.is_target.push_back(trains && role == "assistant");
  }

  /// A text as one turn of that role, or a message, or a list of them.
  void add_turns(const ChatJson& turns, const char* role, bool trains) {
    if (!turns.is_structured()) return add(role, text_in(turns), trains);
    for (const ChatJson& message : turns.is_array() ? turns : ChatJson::array({turns}))
      add_message(message, trains);
  }

  const Chat& chat() const { return chat_; }

 private:
  void add_message(const ChatJson& message, bool trains) {
    const ChatJson* content = first_member(message, {"content", "value"});
    const ChatJson* weight = member_of(message, "weight");
    const ChatJson* flag = first_member(message, {"train", "training", "loss"});
    if (weight != nullptr && *weight != 0 && *weight != 1)
      throw BadSample("a message's weight must be 0 or 1");
    const std::string role = role_of(message);
    if (member_of(message, "function_call") != nullptr)
      throw BadSample("a message has a 'function_call'; write it as one of 'tool_calls'");
    if (content == nullptr && member_of(message, "tool_calls") == nullptr)
      throw BadSample("a message has no 'content'");
    if (role == "system" && std::exchange(has_own_system_, false) && chat_.is_target.size() == 1) {
      const std::string own = chat_.variables["messages"][0]["content"];
      if (content != nullptr && trimmed(text_in(*content)) == trimmed(own)) return;
      throw BadSample("it has a system prompt, and another among its messages");
    }
    add(role, content != nullptr ? text_in(*content) : "",
        trains && (weight == nullptr || *weight == 1) && (flag == nullptr || is_on(*flag)));
    ChatJson& added = chat_.variables["messages"].back();
    for (const auto& [key, value] : message.items()) {
      if (!value.is_null() && !(value.is_array() && value.empty()))
        added.emplace(key, ChatJson(value));
    }
    if (added.contains("tool_calls")) parse_arguments(added["tool_calls"]);
  }

  Chat chat_;
  bool has_own_system_;  ///< Whether the row has a system prompt, and no message has had one.
};

/// A text this short may be in a prompt by chance.
constexpr size_t kLongestByChance = 16;
constexpr auto kAnswerKeys = {"completion", "output", "response", "answer"};

/// Whether a prompt that was written from the row's other parts goes on to the answer, and so is
/// the whole example.
bool ends_in_answer(std::string_view prompt, const ChatJson& row, std::string_view parts) {
  const ChatJson* answer = first_member(row, kAnswerKeys);
  if (answer == nullptr || answer->is_structured()) return false;
  const std::string text(trimmed(text_in(*answer)));
  const size_t start = prompt.rfind(text);
  if (text.empty() || start == std::string_view::npos) return false;
  static const std::regex cue(
      R"((answer|response|output|completion|solution|assistant|model|/inst)(\W|end_header_id)*$)",
      std::regex::icase);
  constexpr size_t kLongestCue = 48;
  const std::string_view before =
      prompt.substr(0, start).substr(start - std::min(start, kLongestCue));
  const std::string_view after = trimmed(prompt.substr(start + text.size()));
  const bool is_last = after.empty() || after == "### End" ||
                       (after.starts_with('<') && after.find('>') == after.size() - 1);
  if (!is_last || std::regex_search(before.begin(), before.end(), cue)) return is_last;
  // An input that needs no mending is its own answer, and "yes or no" ends in one by chance.
  const bool is_introduced = trimmed(before).ends_with(':') || trimmed(before).ends_with('>');
  if (parts.ends_with(text) || (!is_introduced && text.size() <= kLongestByChance)) return false;
  throw BadSample(
      "its 'prompt' ends in its answer; remove that key if it is the whole example, or the keys "
      "that it was written from if it only lists choices");
}

/// Every part of a question, in one text. A `prompt` is often written from the other parts, so what
/// it has already is not added again.
std::string whole_question(const ChatJson& row) {
  const ChatJson* prompt = member_of(row, "prompt");
  const std::string written = prompt != nullptr ? text_in(*prompt) : "";
  std::vector<std::string> others;
  std::vector<std::string> parts;
  bool is_written_from_parts = false;
  for (const char* key : {"instruction", "prompt", "question", "input", "context", "passage"}) {
    const ChatJson* part = member_of(row, key);
    const std::string text = part != nullptr ? text_in(*part) : "";
    if (text.empty() || std::ranges::count(parts, text) > 0) continue;
    if (part != prompt && std::ranges::count(others, text) == 0) others.push_back(text);
    const bool is_telling =
        is_written_from_parts || text.size() > kLongestByChance || std::string_view(key) != "input";
    if (part != prompt && is_telling && written.find(text) != std::string::npos) {
      is_written_from_parts = true;
    } else {
      parts.push_back(text);
    }
  }
  std::string without_prompt = fmt::to_string(fmt::join(others, "\n\n"));
  if (is_written_from_parts && ends_in_answer(written, row, trimmed(without_prompt)))
    return without_prompt;
  return fmt::to_string(fmt::join(parts, "\n\n"));
}

/// Without its white space, which is often tidied when a part is written into a message.
std::string squeezed(std::string text) {
  std::erase_if(text, boost::algorithm::is_space());
  return text;
}

bool is_within(const ChatJson& part, const ChatJson& messages) {
  if (part.is_structured())
    return std::ranges::all_of(part, [&](const ChatJson& own) { return is_within(own, messages); });
  if (!part.is_string()) return true;
  const std::string text = squeezed(part);
  if (spells(text, "<noinput>")) return true;  // As in Alpaca.
  return std::ranges::any_of(messages, [&](const ChatJson& message) {
    return squeezed(message["content"]).find(text) != std::string::npos;
  });
}

/// Whether a text is the same chat in some template, which shows in its having the first question.
bool is_rendering(const ChatJson& text, const ChatJson& messages) {
  constexpr size_t kOpening = 16;
  const auto first = std::ranges::find_if(
      messages, [](const ChatJson& message) { return message["role"] == "user"; });
  if (!text.is_string() || first == messages.end()) return true;
  const std::string question = (*first)["content"];
  return squeezed(text).find(
             squeezed(question.substr(0, question.find('\n'))).substr(0, kOpening)) !=
         std::string::npos;
}

/// Where such a part would go among messages, or how choices would be listed, is not known.
void require_all_parts(const ChatJson& row, const Chat& chat) {
  const ChatJson& messages = chat.variables["messages"];
  for (const char* key :
       {"instruction", "input",      "context", "contexts", "passage", "article", "document",
        "dialogue",    "transcript", "inputs",  "schema",   "table",   "text",    "history",
        "choices",     "options",    "A",       "image",    "images",  "video",   "audio"}) {
    const ChatJson* part = member_of(row, key);
    if (part == nullptr || is_within(*part, messages)) continue;
    if (std::string_view(key) == "text" && is_rendering(*part, messages)) continue;
    throw BadSample(
        fmt::format("its '{}' would not reach the model; write that into the prompt or the "
                    "messages, or remove the key",
                    key));
  }
}

/// A question as text is one turn, after any `history` of questions and answers.
void add_prompt(ChatBuilder& builder, const ChatJson& row, const ChatJson& prompt, bool trains) {
  const ChatJson* history = member_of(row, "history");
  for (const ChatJson& pair : history != nullptr ? *history : ChatJson::array()) {
    if (!pair.is_array() || pair.size() != 2)
      throw BadSample("'history' must list pairs of a question and its answer");
    builder.add("user", text_in(pair[0]), trains);
    builder.add("assistant", text_in(pair[1]), trains);
  }
  if (prompt.is_structured()) return builder.add_turns(prompt, "user", false);
  builder.add("user", whole_question(row), false);
}

Chat answered(const ChatJson& row, const ChatJson* prompt, const ChatJson& answer,
              bool trains_history) {
  ChatBuilder builder(row);
  if (prompt != nullptr) add_prompt(builder, row, *prompt, trains_history);
  builder.add_turns(answer, "assistant", true);
  Chat chat = builder.chat();
  require_all_parts(row, chat);
  if (prompt != nullptr && prompt->is_string()) chat.prompt = *prompt;
  chat.may_be_plain =
      prompt != nullptr && prompt->is_string() && answer.is_string() && chat.is_target.size() == 2;
  return chat;
}

const ChatJson* messages_in(const ChatJson& row) {
  const ChatJson* messages = first_member(row, {"messages", "conversations", "conversation"});
  if (messages != nullptr && !messages->is_array())
    throw BadSample("its messages must be a list, not " + excerpt(messages->dump()));
  return messages;
}

const ChatJson* question_in(const ChatJson& row) {
  return first_member(row, {"prompt", "instruction", "question", "input"});
}

bool has_prompt(const ChatJson& messages, const ChatJson& prompt) {
  if (prompt.is_array()) return prompt.empty() || prompt.front() == messages.front();
  const std::string question(trimmed(text_in(prompt)));
  return std::ranges::any_of(messages, [&](const ChatJson& message) {
    const ChatJson* content = first_member(message, {"content", "value"});
    return content != nullptr && text_in(*content).find(question) != std::string::npos;
  });
}

/// Whether whole chats have a prompt among their messages already.
bool is_repeated(const ChatJson& prompt, const ChatJson& messages) {
  if (has_prompt(messages, prompt)) return true;
  if (prompt.is_array()) return false;
  throw BadSample("'chosen' is a whole chat, but one without the row's prompt");
}

/// A preference's `messages` often end in its chosen answer.
ChatJson without_answer(ChatJson messages, const ChatJson* chosen) {
  if (messages.empty() || chosen == nullptr || role_of(messages.back()) != "assistant")
    return messages;
  const auto content_of = [](const ChatJson& turn) {
    const ChatJson* content = first_member(turn, {"content", "value"});
    const ChatJson& own = content != nullptr ? *content : turn;
    return own.is_string() ? ChatJson(trimmed(own.get_ref<const std::string&>())) : own;
  };
  const ChatJson& answer = chosen->is_array() && !chosen->empty() ? chosen->back() : *chosen;
  if (content_of(messages.back()) != content_of(answer))
    throw BadSample("its messages end in an answer other than the chosen one");
  messages.erase(messages.size() - 1);
  return messages;
}

/// The messages of a whole chat in one text, as HH-RLHF writes it. Null for anything else.
ChatJson messages_of_transcript(const ChatJson* transcript) {
  constexpr std::string_view kUser = "\n\nHuman:";
  constexpr std::string_view kAssistant = "\n\nAssistant:";
  ChatJson messages;
  if (transcript == nullptr || !transcript->is_string()) return messages;
  const std::string text = "\n\n" + std::string(trimmed(transcript->get_ref<const std::string&>()));
  if (!text.starts_with(kUser)) return messages;
  // The sides take turns, so a cue that comes out of turn is only text.
  for (std::string_view rest = text; !rest.empty();) {
    const bool is_user = messages.size() % 2 == 0;
    rest.remove_prefix((is_user ? kUser : kAssistant).size());
    const std::string_view content = rest.substr(0, rest.find(is_user ? kAssistant : kUser));
    messages.push_back({{"role", is_user ? "user" : "assistant"}, {"content", trimmed(content)}});
    rest.remove_prefix(content.size());
  }
  // A prompt ends in the cue for its answer.
  if (messages.size() % 2 == 0 && text.ends_with(kAssistant)) messages.erase(messages.size() - 1);
  return messages;
}

}  // namespace

Chat chat_in(const Chat::Json& row) {
  // So are the answers marked that KTO is to steer away from.
  if (const ChatJson* label = member_of(row, "label"); label != nullptr && *label == false) {
    throw BadSample(
        "its 'label' is false, so its answer may be one to avoid; leave such rows out, or remove "
        "the key");
  }
  const ChatJson* answer = first_member(row, kAnswerKeys);
  const ChatJson* messages = messages_in(row);
  if (messages != nullptr &&
      (answer == nullptr || messages->empty() || role_of(messages->back()) == "assistant"))
    return answered(row, nullptr, *messages, true);
  const ChatJson* prompt = messages != nullptr ? messages : question_in(row);
  const auto is_null = [&](const char* key) { return has_null(row, key); };
  if (answer == nullptr && prompt != nullptr && std::ranges::any_of(kAnswerKeys, is_null))
    return {};
  if (answer == nullptr || prompt == nullptr) {
    throw BadSample(
        fmt::format("a chat needs 'messages', or 'conversations', or 'prompt' and 'completion', or "
                    "'instruction' and 'output', but this row has {}",
                    keys_of(row)));
  }
  return answered(row, prompt, *answer, true);
}

std::vector<std::string> unread_keys(const Chat::Json& row, std::span<const Chat> chats) {
  // These are read, or checked, in another form than they have in the messages.
  constexpr std::array kRewritten{"prompt", "chosen", "rejected", "text", "tools", "documents"};
  std::vector<std::string> keys;
  for (auto member = row.begin(); member != row.end(); ++member) {
    const auto is_key = [&](const char* name) { return spells(member.key(), name); };
    const auto has_it = [&](const Chat& chat) {
      return is_within(*member, chat.variables["messages"]);
    };
    if (member->is_string() &&
        trimmed(member->get_ref<const std::string&>()).find(' ') != std::string_view::npos &&
        std::ranges::none_of(kRewritten, is_key) && std::ranges::none_of(chats, has_it))
      keys.push_back(member.key());
  }
  return keys;
}

std::array<Chat, 2> preference_in(const Chat::Json& row) {
  const ChatJson* chosen = member_of(row, "chosen");
  const ChatJson* rejected = member_of(row, "rejected");
  const ChatJson* prompt = question_in(row);
  if (has_null(row, "chosen") || has_null(row, "rejected")) return {};
  const std::array transcripts{messages_of_transcript(prompt), messages_of_transcript(chosen),
                               messages_of_transcript(rejected)};
  if (transcripts[0].is_array()) prompt = transcripts.data();
  // An answer may also be a dialogue that the prompt asks for.
  if (transcripts[1].is_array() && transcripts[2].is_array() &&
      (prompt != nullptr ? has_prompt(transcripts[1], *prompt) : messages_in(row) == nullptr)) {
    chosen = &transcripts[1];
    rejected = &transcripts[2];
  } else if (transcripts[0].is_array() && role_of(prompt->back()) == "assistant") {
    throw BadSample(
        "its prompt ends within an answer; move those words to 'chosen' and 'rejected'");
  }
  // Each answer may come with the whole chat before it.
  const bool is_whole = chosen != nullptr && chosen->is_array() && !chosen->empty() &&
                        role_of(chosen->front()) != "assistant";
  ChatJson before;
  if (const ChatJson* messages = messages_in(row);
      messages != nullptr && (prompt == nullptr || (!is_whole && !prompt->is_structured())))
    prompt = &(before = without_answer(*messages, chosen));
  if (chosen == nullptr || rejected == nullptr || (prompt == nullptr && !is_whole))
    throw BadSample("a preference needs 'prompt', 'chosen' and 'rejected', but this row has " +
                    keys_of(row));
  if (is_whole && prompt != nullptr && is_repeated(*prompt, *chosen)) prompt = nullptr;
  std::array pair{answered(row, prompt, *chosen, false), answered(row, prompt, *rejected, false)};
  if (!is_whole) return pair;
  const ChatJson& first = pair[0].variables["messages"];
  const int64_t shared =
      std::ranges::mismatch(first, pair[1].variables["messages"]).in1 - first.begin();
  for (Chat& chat : pair) {
    const ChatJson& own = chat.variables["messages"];
    if (shared < std::ssize(own) && own[shared]["role"] != "assistant")
      throw BadSample("'chosen' and 'rejected' do not begin with the same prompt");
    std::fill_n(chat.is_target.begin(), shared, false);
  }
  return pair;
}

}  // namespace tutti
