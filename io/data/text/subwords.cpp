#include "io/data/text/subwords.h"

#include <fmt/core.h>

#include <algorithm>
#include <queue>

#include "core/base/error.h"
#include "io/data/dataset/dataset.h"
#include "io/data/dataset/words.h"
#include "io/data/text/unicode.h"

namespace tutti {
namespace {

bool begins_character(char byte) { return (byte & 0xC0) != 0x80; }

uint64_t key_of(int64_t left, int64_t right) { return (static_cast<uint64_t>(left) << 32) | right; }

/// Appends a token for each byte, unless the table lacks one.
bool append_bytes(std::string_view text, const TokenTable& tokens, TokenIds& ids) {
  const size_t before = ids.size();
  for (const char byte : text) {
    const auto found = tokens.find(fmt::format("<0x{:02X}>", static_cast<uint8_t>(byte)));
    if (found == tokens.end()) {
      ids.resize(before);
      return false;
    }
    ids.push_back(found->second);
  }
  return true;
}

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

BytePairs::BytePairs(TokenTable tokens, const Merges& merges, Rules rules)
    : tokens_(std::move(tokens)), rules_(std::move(rules)) {
  const auto id_of = [&](const std::string& token) {
    const auto found = tokens_.find(token);
    if (found == tokens_.end())
      throw InputError(fmt::format("a merge needs the token {}, which it lacks", excerpt(token)));
    return found->second;
  };
  for (size_t rank = 0; rank < merges.size(); ++rank) {
    const auto& [left, right] = merges[rank];
    merges_[key_of(id_of(left), id_of(right))] = {
        rank, id_of(left + right.substr(std::min(rules_.prefix.size(), right.size())))};
  }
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
  if (const auto whole = rules_.prefers_whole_words ? tokens_.find(word) : tokens_.end();
      whole != tokens_.end()) {
    return ids.push_back(whole->second);
  }
  TokenIds symbols;
  std::string token;
  bool follows_unknown = false;
  for (std::string_view rest = word; !rest.empty();) {
    token = rest.size() < word.size() ? std::string_view(rules_.prefix) : "";
    token += unicode::take_bytes_of_character(rest);
    if (rest.empty()) token += rules_.suffix;
    const auto found = tokens_.find(token);
    if (found != tokens_.end()) symbols.push_back(found->second);
    const bool is_known = found != tokens_.end() ||
                          (rules_.falls_back_on_bytes && append_bytes(token, tokens_, symbols));
    if (!is_known && rules_.unknown && !(follows_unknown && rules_.fuses_unknown))
      symbols.push_back(*rules_.unknown);
    follows_unknown = !is_known;
  }
  merge(symbols);
  ids.insert(ids.end(), symbols.begin(), symbols.end());
}

// The penalty for an unknown character is SentencePiece's.
Unigram::Unigram(TokenTable tokens, std::vector<double> scores, std::optional<int64_t> unknown,
                 bool falls_back_on_bytes)
    : tokens_(std::move(tokens)),
      scores_(std::move(scores)),
      unknown_(unknown),
      falls_back_on_bytes_(falls_back_on_bytes),
      unknown_score_(std::ranges::min(scores_) - 10) {
  constexpr size_t kLongest = 1024;  // So that a word's cost stays linear.
  for (const auto& [token, id] : tokens_) longest_ = std::max(longest_, token.size());
  if (longest_ > kLongest)
    throw InputError(fmt::format("a token may have at most {} bytes", kLongest));
}

void Unigram::operator()(std::string_view word, TokenIds& ids) const {
  constexpr int64_t kUnknown = -1;
  struct Step {
    double score = 0;
    size_t start = SIZE_MAX;
    int64_t id = kUnknown;
  };
  std::vector<Step> best(word.size() + 1);  // The last token of the best cut up to each place.
  for (size_t start = 0; start < word.size(); ++start) {
    if (!begins_character(word[start])) continue;
    bool is_first = true;
    for (size_t end = start + 1; end <= word.size() && (is_first || end - start <= longest_);
         ++end) {
      if (end < word.size() && !begins_character(word[end])) continue;
      const auto found = tokens_.find(word.substr(start, end - start));
      if (!std::exchange(is_first, false) && found == tokens_.end()) continue;
      const int64_t id = found != tokens_.end() ? found->second : kUnknown;
      const double score = best[start].score + (id == kUnknown ? unknown_score_ : scores_[id]);
      if (best[end].start == SIZE_MAX || score > best[end].score) best[end] = {score, start, id};
    }
  }
  std::vector<size_t> ends;
  for (size_t end = word.size(); end > 0; end = best[end].start) ends.push_back(end);
  const auto is_unknown = [&](size_t end) {
    return best[end].id == kUnknown || best[end].id == unknown_;
  };
  while (!ends.empty()) {
    const Step& step = best[ends.back()];
    size_t end = ends.back();
    for (ends.pop_back(); is_unknown(end) && !ends.empty() && is_unknown(ends.back());
         ends.pop_back())
      end = ends.back();
    const std::string_view text = word.substr(step.start, end - step.start);
    if (const auto found = tokens_.find(text); found != tokens_.end()) {
      ids.push_back(found->second);
    } else if (!falls_back_on_bytes_ || !append_bytes(text, tokens_, ids)) {
      if (!unknown_)
        throw BadSample(fmt::format("the tokenizer has no token for {}", excerpt(text)));
      ids.push_back(*unknown_);
    }
  }
}

}  // namespace tutti
