#include "io/data/jinja/output.h"

#include <unordered_set>

#include "io/data/jinja/runtime/printing.h"
#include "io/data/jinja/runtime/text.h"

namespace tutti::jinja {

void Output::write(const Value& value) {
  if (!value.is(Kind::string)) return append(text_, to_string(value).text());
  const size_t offset = text_.size();
  append(text_, value.text());
  for (const auto& turn : value.as<String>().turns) {
    add_turn(turn.message, offset + turn.begin, offset + turn.end);
  }
}

void Output::claim(size_t message, Mark start) {
  const Turns inner(turns_.begin() + static_cast<ptrdiff_t>(start.turns), turns_.end());
  Budget::spend(inner.size());
  turns_.resize(start.turns);
  size_t begin = start.bytes;
  for (const auto& turn : inner) {
    if (turn.message <= message) continue;
    add_turn(message, begin, turn.begin);
    add_turn(turn.message, turn.begin, turn.end);
    begin = turn.end;
  }
  add_turn(message, begin, text_.size());
}

Value Output::take_since(Mark start) {
  Value taken(text_.substr(start.bytes));
  auto& string = taken.as<String>();
  string.allocation.grow((turns_.size() - start.turns) * sizeof(Rendering::Turn));
  for (size_t i = start.turns; i < turns_.size(); ++i) {
    const auto [message, begin, end] = turns_[i];
    string.turns.push_back({message, begin - start.bytes, end - start.bytes});
  }
  text_.resize(start.bytes);
  turns_.resize(start.turns);
  return taken;
}

Rendering Output::finish() && {
  // A loop that only inspects the messages may still write its indentation.
  const auto is_blank = [&](const Rendering::Turn& turn) {
    const auto part = std::string_view(text_).substr(turn.begin, turn.end - turn.begin);
    return part.find_first_not_of(" \t\n") == part.npos;
  };
  std::unordered_set<size_t> written;
  for (const auto& turn : turns_) {
    if (!is_blank(turn)) written.insert(turn.message);
  }
  std::erase_if(turns_,
                [&](const auto& turn) { return written.contains(turn.message) && is_blank(turn); });
  return {std::move(text_), std::move(turns_)};
}

void Output::add_turn(size_t message, size_t begin, size_t end) {
  if (begin == end) return;
  Budget::spend(1);
  Budget::check_size(turns_.size(), sizeof(Rendering::Turn));
  turns_.push_back({message, begin, end});
}

}  // namespace tutti::jinja
