#include "io/data/text/subwords.h"

#include <fmt/core.h>

#include <algorithm>
#include <queue>

#include "core/error.h"
#include "io/data/text/unicode.h"
#include "io/data/words.h"

namespace tutti {
namespace {

bool begins_character(char byte) { return (byte & 0xC0) != 0x80; }

uint64_t key_of(int64_t left, int64_t right) { return (static_cast<uint64_t>(left) << 32) | right; }

}  // namespace

void WordPiece::operator()(std::string_view word, TokenIds& ids) const {
  const size_t before = ids.size();
  bool is_known = std::cmp_less_equal(std::ranges::count_if(word, begins_character), longest_word);
  while (is_known && !word.empty()) {
    const size_t lead = ids.size() > before ? prefix.size() : 0;
    std::string token = prefix.substr(0, lead).append(word);
    while (token.size() > lead && !tokens.contains(token)) token.pop_back();
    is_known = token.size() > lead;
    if (is_known) ids.push_back(tokens.at(token));
    word.remove_prefix(token.size() - lead);
  }
  if (is_known) return;
  ids.resize(before);
  ids.push_back(unknown);
}

BytePairs::BytePairs(TokenTable tokens, const Merges& merges, bool prefers_whole) {
  char32_t next_stand_in = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool is_printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    unicode::append(spellings_[byte], is_printable ? byte : next_stand_in++);
    const auto found = tokens.find(spellings_[byte]);
    byte_ids_[byte] = found == tokens.end() ? -1 : found->second;
  }
  const auto id_of = [&](const std::string& token) {
    const auto found = tokens.find(token);
    if (found == tokens.end())
      throw InputError(fmt::format("a merge needs the token {}, which it lacks", excerpt(token)));
    return found->second;
  };
  for (size_t rank = 0; rank < merges.size(); ++rank) {
    const auto& [left, right] = merges[rank];
    merges_[key_of(id_of(left), id_of(right))] = {rank, id_of(left + right)};
  }
  if (prefers_whole) whole_words_ = std::move(tokens);
}

const BytePairs::Merge* BytePairs::find(int64_t left, int64_t right) const {
  const auto found = merges_.find(key_of(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

// The symbols are a linked list, in which one that has been merged away is -1. A queue holds the
// possible merges, so that a word of any length takes n log n steps.
void BytePairs::merge(TokenIds& symbols) const {
  const auto count = std::ssize(symbols);
  std::vector<std::pair<int64_t, int64_t>> links(count);
  using Candidate = std::pair<size_t, int64_t>;  // A rank, and the place of the left symbol.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto merge_at = [&](int64_t place) -> const Merge* {
    if (place < 0 || symbols[place] < 0 || links[place].second == count) return nullptr;
    return find(symbols[place], symbols[links[place].second]);
  };
  const auto offer = [&](int64_t place) {
    if (const Merge* possible = merge_at(place)) queue.emplace(possible->rank, place);
  };
  for (int64_t place = 0; place < count; ++place) {
    links[place] = {place - 1, place + 1};
    offer(place);
  }
  while (!queue.empty()) {
    const auto [rank, place] = queue.top();
    queue.pop();
    const Merge* chosen = merge_at(place);
    if (chosen == nullptr || chosen->rank != rank) continue;
    auto& [previous, next] = links[place];
    symbols[place] = chosen->result;
    symbols[next] = -1;
    next = links[next].second;
    if (next < count) links[next].first = place;
    offer(previous);
    offer(place);
  }
  std::erase(symbols, -1);
}

void BytePairs::operator()(std::string_view word, TokenIds& ids) const {
  if (!whole_words_.empty()) {
    std::string spelt;
    for (const char byte : word) spelt += spellings_[static_cast<uint8_t>(byte)];
    if (const auto found = whole_words_.find(spelt); found != whole_words_.end())
      return ids.push_back(found->second);
  }
  TokenIds symbols;
  for (const char byte : word) {
    if (const int64_t id = byte_ids_[static_cast<uint8_t>(byte)]; id >= 0) symbols.push_back(id);
  }
  merge(symbols);
  ids.insert(ids.end(), symbols.begin(), symbols.end());
}

}  // namespace tutti
