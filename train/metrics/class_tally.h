#pragma once

// What precision, recall, F1, AUROC and average precision are computed from. Ranks add their
// tallies up, and get the same whichever samples each of them saw.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace tutti {

struct Outcomes {
  int64_t hits = 0;
  int64_t predicted = 0;
  int64_t actual = 0;

  // As in scikit-learn, each is 0 where it would divide by 0.
  double precision() const;
  double recall() const;
  double f1() const;
  Outcomes& operator+=(const Outcomes& other);
};

/// How many positives and negatives of one class have each score.
class ScoreCounts {
 public:
  struct Point {
    double false_positive_rate;
    double recall;
    double precision;
  };

  /// Past so many different scores, it rounds them all to fewer bits.
  explicit ScoreCounts(size_t most) : most_(most) {}

  void add(float score, bool is_positive);
  /// Call it before any of those below.
  void settle();
  void serialize(std::vector<int64_t>& numbers) const;
  /// Takes what that gave from the front.
  void merge(std::span<const int64_t>& numbers);

  /// For each threshold, from the highest down. Empty without both positives and negatives, or if
  /// any score is NaN.
  std::vector<Point> curve() const;
  bool has_nan() const { return has_nan_; }

 private:
  struct Entry {
    uint32_t key;  ///< Rises with the score.
    int64_t positives;
    int64_t negatives;
  };

  size_t most_;
  /// Scores that differ only by a kernel's rounding are tied from the start.
  int dropped_bits_ = 4;
  bool has_nan_ = false;
  size_t settled_ = 0;  ///< The first entries, which are sorted.
  std::vector<Entry> entries_;
};

// Both are NaN for an empty curve.
double area_under_roc(const std::vector<ScoreCounts::Point>& curve);
double average_precision(const std::vector<ScoreCounts::Point>& curve);

class ClassTally {
 public:
  struct Form {
    std::vector<std::string> names;  ///< Of the classes, or of the labels.
    bool is_multi_label = false;
    bool is_sequence = false;  ///< Whether a sample has a row for each of its places.
    bool keeps_scores = false;
    /// Where labels are numbers, some that training had: all, if they are two. May be unknown.
    std::vector<size_t> training_labels;
    size_t spare_outputs = 0;  ///< The last of the `names`, if the data's classes are fewer.
  };

  explicit ClassTally(Form form);

  /// A `Classification` of so many samples.
  void add(std::span<const float> logits, std::span<const int64_t> labels,
           std::span<const float> weights, int64_t samples);
  std::string serialize();
  void merge(std::string_view serialized);

  const Form& form() const { return form_; }
  /// Whether the classes of a sequence are tags such as O, B-PER and I-PER.
  bool has_entities() const { return !tags_.empty(); }
  const std::vector<Outcomes>& outcomes() const { return outcomes_; }
  /// An entity is hit if its type and both its ends are right, as in CoNLL's evaluation.
  const Outcomes& entities() const { return entities_; }
  const std::vector<ScoreCounts>& scores() const { return scores_; }

 private:
  struct Tag {
    char prefix;  ///< B, I, E, S or O.
    std::string type;
  };

  int64_t add_row(std::span<const float> logits, int64_t label);
  void add_entities(const std::vector<int64_t>& actual, const std::vector<int64_t>& predicted);

  Form form_;
  std::vector<Tag> tags_;
  std::vector<Outcomes> outcomes_;
  Outcomes entities_;
  std::vector<ScoreCounts> scores_;
};

}  // namespace tutti
