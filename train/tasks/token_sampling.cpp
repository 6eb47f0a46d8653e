#include "train/tasks/token_sampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <span>

namespace tutti {
namespace {

TokenIds banned_after(const TokenIds& text, int64_t new_tokens, const TokenSampling& sampling) {
  TokenIds banned = new_tokens == 0 ? sampling.bad_first_tokens : TokenIds();
  const auto ban_end_of = [&](std::span<const int64_t> run) {
    if (run.empty() || run.size() > text.size() + 1) return;
    if (std::ranges::equal(run.first(run.size() - 1), std::span(text).last(run.size() - 1)))
      banned.push_back(run.back());
  };
  for (const TokenIds& word : sampling.bad_words) ban_end_of(word);
  const int64_t length = sampling.no_repeat_ngram_size;
  for (int64_t first = 0; length > 0 && first + length <= std::ssize(text); ++first)
    ban_end_of(std::span(text).subspan(first, length));
  if (new_tokens < sampling.min_new_tokens || std::ssize(text) < sampling.min_length)
    banned.insert(banned.end(), sampling.stop_tokens.begin(), sampling.stop_tokens.end());
  return banned;
}

/// The least of the `top_k` likeliest, or of the fewest of those that make up `top_p` (nucleus
/// sampling).
double least_kept(std::vector<double> odds, const TokenSampling& sampling) {
  if (sampling.top_k == 0 && sampling.top_p >= 1) return 0;
  const int64_t most =
      sampling.top_k > 0 ? std::min(sampling.top_k, std::ssize(odds)) : std::ssize(odds);
  std::ranges::partial_sort(odds, odds.begin() + most, std::greater());
  double left = sampling.top_p * std::reduce(odds.begin(), odds.begin() + most);
  int64_t last = 0;
  while (last + 1 < most && (left -= odds[last]) > 0) ++last;
  return odds[last];
}

}  // namespace

int64_t draw_token(std::vector<double> logits, const TokenIds& text, int64_t new_tokens,
                   const TokenSampling& sampling, double uniform) {
  const double penalty = sampling.repetition_penalty;
  for (const int64_t seen : std::set(text.begin(), text.end()))
    logits.at(seen) *= logits[seen] < 0 ? penalty : 1 / penalty;
  for (const int64_t token : banned_after(text, new_tokens, sampling)) {
    if (token >= 0 && token < std::ssize(logits)) logits[token] = -HUGE_VAL;
  }
  const auto likeliest = std::ranges::max_element(logits);
  const double peak = *likeliest;
  if (sampling.temperature == 0 || !std::isfinite(peak)) return likeliest - logits.begin();
  std::vector<double>& odds = logits;
  for (double& own : odds) own = std::exp((own - peak) / sampling.temperature);
  const double least = std::max(least_kept(odds, sampling), std::min(sampling.min_p, 1.0));
  std::ranges::replace_if(odds, [&](double own) { return own < least; }, 0);
  std::partial_sum(odds.begin(), odds.end(), odds.begin());
  const auto found = std::ranges::upper_bound(odds, uniform * odds.back()) - odds.begin();
  return std::min(found, std::ssize(odds) - 1);
}

}  // namespace tutti
