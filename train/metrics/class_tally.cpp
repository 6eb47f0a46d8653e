#include "train/metrics/class_tally.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <tuple>

namespace tutti {
namespace {

double share(int64_t part, int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

int64_t take_number(std::span<const int64_t>& numbers) {
  const int64_t first = numbers.front();
  numbers = numbers.subspan(1);
  return first;
}

}  // namespace

double Outcomes::precision() const { return share(hits, predicted); }
double Outcomes::recall() const { return share(hits, actual); }
double Outcomes::f1() const { return share(2 * hits, predicted + actual); }

Outcomes& Outcomes::operator+=(const Outcomes& other) {
  hits += other.hits;
  predicted += other.predicted;
  actual += other.actual;
  return *this;
}

void ScoreCounts::add(float score, bool is_positive) {
  constexpr uint32_t kSign = 1U << 31;
  has_nan_ = has_nan_ || std::isnan(score);
  const auto bits = std::bit_cast<uint32_t>(score + 0.0F);
  entries_.push_back(
      {(bits & kSign) != 0 ? ~bits : bits | kSign, is_positive ? 1 : 0, is_positive ? 0 : 1});
  if (entries_.size() >= 2 * std::max<size_t>(settled_, 1024)) settle();
}

// A rank drops a bit only if its own scores need that, and then so do those of all ranks together.
void ScoreCounts::settle() {
  std::ranges::sort(entries_, {}, &Entry::key);
  for (;; ++dropped_bits_) {
    settled_ = 0;
    for (Entry entry : entries_) {
      entry.key = entry.key >> dropped_bits_ << dropped_bits_;
      if (settled_ == 0 || entries_[settled_ - 1].key != entry.key) {
        entries_[settled_++] = entry;
        continue;
      }
      entries_[settled_ - 1].positives += entry.positives;
      entries_[settled_ - 1].negatives += entry.negatives;
    }
    entries_.resize(settled_);
    if (settled_ <= most_) return;
  }
}

void ScoreCounts::serialize(std::vector<int64_t>& numbers) const {
  numbers.insert(numbers.end(), {dropped_bits_, has_nan_ ? 1 : 0, std::ssize(entries_)});
  for (const auto& [key, positives, negatives] : entries_)
    numbers.insert(numbers.end(), {key, positives, negatives});
}

void ScoreCounts::merge(std::span<const int64_t>& numbers) {
  dropped_bits_ = std::max(dropped_bits_, static_cast<int>(take_number(numbers)));
  has_nan_ = take_number(numbers) != 0 || has_nan_;
  for (int64_t count = take_number(numbers); count > 0; --count)
    entries_.push_back(
        {static_cast<uint32_t>(take_number(numbers)), take_number(numbers), take_number(numbers)});
  settle();
}

std::vector<ScoreCounts::Point> ScoreCounts::curve() const {
  int64_t positives = 0;
  int64_t negatives = 0;
  for (const Entry& entry : entries_) {
    positives += entry.positives;
    negatives += entry.negatives;
  }
  if (positives == 0 || negatives == 0 || has_nan_) return {};
  std::vector<Point> points;
  int64_t hits = 0;
  int64_t alarms = 0;
  for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
    hits += entry->positives;
    alarms += entry->negatives;
    points.push_back(
        {share(alarms, negatives), share(hits, positives), share(hits, hits + alarms)});
  }
  return points;
}

double area_under_roc(const std::vector<ScoreCounts::Point>& curve) {
  double area = curve.empty() ? NAN : 0;
  ScoreCounts::Point last{};
  for (const ScoreCounts::Point& point : curve) {
    area +=
        (point.false_positive_rate - last.false_positive_rate) * (point.recall + last.recall) / 2;
    last = point;
  }
  return area;
}

double average_precision(const std::vector<ScoreCounts::Point>& curve) {
  double area = curve.empty() ? NAN : 0;
  double recall = 0;
  for (const ScoreCounts::Point& point : curve) {
    area += (point.recall - recall) * point.precision;
    recall = point.recall;
  }
  return area;
}

ClassTally::ClassTally(Form form) : form_(std::move(form)), outcomes_(form_.names.size()) {
  constexpr size_t kMostScores = size_t{1} << 23;
  if (form_.keeps_scores)
    scores_.assign(outcomes_.size(),
                   ScoreCounts(std::clamp<size_t>(kMostScores / outcomes_.size(), 4096, 1 << 20)));
  const auto is_tag = [](const std::string& name) {
    return name == "O" || (name.size() > 2 && name[1] == '-' && name.find_first_of("BIESLU") == 0);
  };
  const std::span names = std::span(form_.names).first(form_.names.size() - form_.spare_outputs);
  if (!form_.is_sequence || form_.is_multi_label || !std::ranges::all_of(names, is_tag)) return;
  for (const std::string& name : names)
    tags_.push_back({name[0] == 'L' ? 'E' : name[0] == 'U' ? 'S' : name[0], name.substr(1)});
  tags_.resize(form_.names.size(), {'O', ""});
}

void ClassTally::add(std::span<const float> logits, std::span<const int64_t> labels,
                     std::span<const float> weights, int64_t samples) {
  const size_t classes = logits.size() / labels.size();
  const size_t rows_of_sample = labels.size() / samples;
  std::vector<int64_t> actual;
  std::vector<int64_t> predicted;
  for (size_t row = 0; row < labels.size(); ++row) {
    const std::span own = logits.subspan(row * classes, classes);
    if (weights[row] > 0 && form_.is_multi_label) {
      const size_t label = row % outcomes_.size();
      const int64_t says_yes = own[1] > own[0] ? 1 : 0;
      outcomes_[label] += {says_yes * labels[row], says_yes, labels[row]};
      if (form_.keeps_scores) scores_[label].add(own[1] - own[0], labels[row] == 1);
    } else if (weights[row] > 0) {
      actual.push_back(labels[row]);
      predicted.push_back(add_row(own, labels[row]));
    }
    if ((row + 1) % rows_of_sample != 0) continue;
    if (has_entities()) add_entities(actual, predicted);
    actual.clear();
    predicted.clear();
  }
}

/// A class's score is its log-odds, which rank as its probability does without rounding to 1.
int64_t ClassTally::add_row(std::span<const float> logits, int64_t label) {
  const int64_t best = std::ranges::max_element(logits) - logits.begin();
  ++outcomes_[label].actual;
  if (!std::isnan(logits[best])) outcomes_[best] += {best == label ? 1 : 0, 1, 0};
  if (!form_.keeps_scores) return best;
  double others = 0;
  for (int64_t i = 0; i < std::ssize(logits); ++i)
    others += i == best ? 0 : std::exp(double{logits[i]} - logits[best]);
  for (int64_t i = 0; i < std::ssize(logits); ++i) {
    const double own = double{logits[i]} - logits[best];
    scores_[i].add(
        static_cast<float>(own - std::log(i == best ? others : 1 + others - std::exp(own))),
        i == label);
  }
  return best;
}

void ClassTally::add_entities(const std::vector<int64_t>& actual,
                              const std::vector<int64_t>& predicted) {
  const auto entities_in = [this](const std::vector<int64_t>& classes) {
    std::vector<std::tuple<size_t, size_t, std::string_view>> found;
    for (size_t i = 0; i < classes.size(); ++i) {
      const Tag& tag = tags_[classes[i]];
      if (tag.prefix == 'O') continue;
      const Tag* before = i > 0 ? &tags_[classes[i - 1]] : nullptr;
      const bool continues = before != nullptr && before->type == tag.type &&
                             (before->prefix == 'B' || before->prefix == 'I') &&
                             (tag.prefix == 'I' || tag.prefix == 'E');
      if (!continues) found.emplace_back(i, i, tag.type);
      std::get<1>(found.back()) = i;
    }
    return found;
  };
  const auto right = entities_in(actual);
  const auto guessed = entities_in(predicted);
  const auto is_right = [&](const auto& entity) {
    return std::ranges::binary_search(right, entity);
  };
  entities_ += {std::ranges::count_if(guessed, is_right), std::ssize(guessed), std::ssize(right)};
}

std::string ClassTally::serialize() {
  std::vector<int64_t> numbers{entities_.hits, entities_.predicted, entities_.actual};
  for (const auto& [hits, predicted, actual] : outcomes_)
    numbers.insert(numbers.end(), {hits, predicted, actual});
  for (ScoreCounts& counts : scores_) {
    counts.settle();
    counts.serialize(numbers);
  }
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(int64_t)};
}

void ClassTally::merge(std::string_view serialized) {
  std::vector<int64_t> numbers(serialized.size() / sizeof(int64_t));
  std::memcpy(numbers.data(), serialized.data(), serialized.size());
  std::span<const int64_t> rest(numbers);
  const auto take_outcomes = [&] {
    return Outcomes{take_number(rest), take_number(rest), take_number(rest)};
  };
  entities_ += take_outcomes();
  for (Outcomes& own : outcomes_) own += take_outcomes();
  for (ScoreCounts& counts : scores_) counts.merge(rest);
}

}  // namespace tutti
