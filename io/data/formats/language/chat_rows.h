#pragma once

// The shapes in which people keep chats and preferences. Each function throws a `BadSample` that
// leaves the place to the caller.

#include "io/data/text/chat_tokenizer.h"

namespace tutti {

/// From `messages`, ShareGPT's `conversations`, `prompt` and `completion`, or Alpaca's
/// `instruction`, `input` and `output`.
Chat chat_in(const Chat::Json& row);

/// The chosen answer and the rejected one, each after the prompt.
std::array<Chat, 2> preference_in(const Chat::Json& row);

/// The keys with several words that none of a row's chats has.
std::vector<std::string> unread_keys(const Chat::Json& row, std::span<const Chat> chats);

}  // namespace tutti
