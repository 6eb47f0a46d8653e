#include "core/options/wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "core/options/registry.h"

namespace tutti::option {
namespace {

std::string one_of(const std::vector<std::string>& words) {
  if (words.size() < 2) return words.empty() ? "nothing" : words.front();
  return fmt::format("{} or {}", fmt::join(words.begin(), words.end() - 1, ", "), words.back());
}

/// The fewest insertions, deletions, changes and swaps of neighbours, whatever the letters' case.
size_t edit_distance(std::string_view a, std::string_view b) {
  const auto same = [&](size_t i, size_t j) {
    return std::tolower(static_cast<unsigned char>(a[i - 1])) ==
           std::tolower(static_cast<unsigned char>(b[j - 1]));
  };
  std::vector distance(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      size_t best = std::max(i, j);
      if (i > 0 && j > 0) {
        best = std::min({distance[i - 1][j] + 1, distance[i][j - 1] + 1,
                         distance[i - 1][j - 1] + (same(i, j) ? 0 : 1)});
      }
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j)) {
        best = std::min(best, distance[i - 2][j - 2] + 1);
      }
      distance[i][j] = best;
    }
  }
  return distance.back().back();
}

std::string range(const Option& option, std::string_view subject = "", std::string_view unit = "") {
  std::vector<std::string> limits;
  if (const auto& bound = option.lower) {
    limits.push_back(
        fmt::format("{} {}{}", bound->inclusive ? "at least" : "above", bound->value, unit));
  }
  if (const auto& bound = option.upper) {
    limits.push_back(
        fmt::format("{} {}{}", bound->inclusive ? "at most" : "below", bound->value, unit));
  }
  return limits.empty() ? "" : fmt::format(" ({}{})", subject, fmt::join(limits, ", "));
}

}  // namespace

std::string expectation(const Option& option) {
  switch (option.kind) {
    case Option::Kind::flag: return "true or false";
    case Option::Kind::integer: return "a whole number" + range(option);
    case Option::Kind::real: return "a number" + range(option);
    case Option::Kind::text: return "text";
    case Option::Kind::choice: return one_of(option.words);
    case Option::Kind::path: return "a path";
    case Option::Kind::duration: return "a duration such as 10m" + range(option, "", "s");
    case Option::Kind::list:
      return fmt::format("a list{} with each item {}", range(option, "length "),
                         expectation(option.children.front()));
    case Option::Kind::named:
      return fmt::format("a map{} from each name to {}", range(option, "length "),
                         expectation(option.children.front()));
    case Option::Kind::section: return "a map of keys to values";
    case Option::Kind::component:
      return fmt::format("one {} ({})", option.catalog->noun(), one_of(option.catalog->names()));
    case Option::Kind::either: break;
  }
  if (option.children.empty()) return "any value";
  std::vector<std::string> alternatives;
  alternatives.reserve(option.children.size());
  for (const Option& child : option.children) alternatives.push_back(expectation(child));
  return one_of(alternatives);
}

std::string suggestion(std::string_view given, const std::vector<std::string>& known) {
  const std::string* nearest = nullptr;
  size_t too_far = std::clamp<size_t>(given.size() / 3, 1, 3) + 1;
  for (const std::string& word : known) {
    if (given.size() >= word.size() + too_far) continue;
    if (const size_t distance = edit_distance(given, word); distance < too_far) {
      nearest = &word;
      too_far = distance;
    }
  }
  if (nearest != nullptr) return fmt::format("did you mean '{}'?", *nearest);
  return known.empty() ? "remove it" : "choose " + one_of(known);
}

}  // namespace tutti::option
