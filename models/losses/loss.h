#pragma once

// The interface of a loss function, and the registry of them. Losses give sums and weights, so that
// the mean is that of the global batch however it is split.

#include <optional>
#include <string>
#include <vector>

#include "core/graph/tensor.h"
#include "core/options/registry.h"

#pragma GCC visibility push(default)
namespace tutti {

/// How a model keeps a count from being zero: it divides by max(count, `least`) + `epsilon`.
struct CountGuard {
  double least = 0;
  double epsilon = 0;
  bool skips_zero = false;  ///< Whether the mean is 0 for a count of 0 all the same.
  auto operator<=>(const CountGuard&) const = default;
};

/// A mean that is not divided yet, so that it can be added up over micro-batches and ranks first.
/// Both are float32 scalars.
struct WeightedSum {
  Tensor sum;
  Tensor weight;
  CountGuard guard;  ///< For the global batch's weight, if this is one of several terms.
};

/// A loss is the sum of one or more such means. Where there are several, their weights may depend
/// on the targets but not on the model, since they are added up before it runs.
using LossTerms = std::vector<WeightedSum>;

/// What the numbers of a model's output are.
struct OutputForm {
  enum class Kind : uint8_t { scores, probabilities, log_probabilities };

  Kind kind = Kind::scores;
  std::optional<int> class_axis;  ///< Along which the probabilities add up to 1, if there is one.
  /// What the output must be divided by to give them: 100 for percentages, 2 for a sum of two.
  double total = 1;
  /// Whether nothing makes the probabilities add up to 1, as with a sigmoid.
  bool are_independent = false;
  /// Whether the values of weights or of inputs, such as a mask, have decided it. A run then keeps
  /// it.
  bool may_change = false;
  /// Whether it is probabilities that inputs or weights may scale past 1, so no usual logits
  /// either.
  bool is_unsettled = false;

  /// Which axis of an output [N, A, B] holds the features of the last layer.
  enum class Features : uint8_t {
    last,
    second,
    moved,    ///< The graph has rearranged them, so only the shape of the labels shows the classes.
    unclear,  ///< A equals B, and the graph has rearranged them so that either may be the classes.
  };
  Features features = Features::last;
  std::optional<int> feature_axis;  ///< Of those features in an output of any rank, if it shows.
};

/// A batch as a loss sees it. The names and the forms may be left out.
struct Prediction {
  Tensors outputs;
  Tensors targets;
  Tensor weights;  ///< float32[N]: how much each sample counts.
  std::vector<std::string> output_names;
  std::vector<std::string> target_names;
  std::vector<OutputForm> output_forms;
  bool has_one_hot_targets = false;  ///< Known only where the model computes its own loss.
};

/// A prediction of classes, with one row for each target.
struct Classification {
  Tensor logits;   ///< [rows, classes]
  Tensor labels;   ///< int64[rows]; 0 where the target is ignored.
  Tensor weights;  ///< float32[rows]; 0 where the target is ignored.
  /// If each sample has several labels, how many. It then has a row of no and yes for each in turn.
  int64_t label_count = 1;
};

/// A prediction of numbers: float32 tensors of one shape.
struct Regression {
  Tensor outputs;
  Tensor targets;
  Tensor weights;
  std::optional<int> output_axis;  ///< If each place of a sample has several numbers, theirs.
};

/// What a loss needs the numbers of one target to be.
struct TargetRange {
  size_t target;
  std::optional<int64_t> classes;  ///< If they are class numbers. Otherwise they are `least` to 1.
  double least = 0;
  std::optional<int64_t> ignored;  ///< A value that may stand among them.
  bool is_one_hot = false;  ///< Whether each class is given as a row of `classes` flags instead.
};

class Loss {
 public:
  virtual ~Loss() = default;

  /// Throws an `Error` with a remedy if the outputs and the targets do not fit each other.
  virtual LossTerms compute(const Prediction& prediction) const = 0;
  /// If this loss classifies, what accuracy is measured on.
  virtual std::optional<Classification> classification(const Prediction& /*prediction*/) const {
    return std::nullopt;
  }
  /// If it compares numbers, what their errors are measured on.
  virtual std::optional<Regression> regression(const Prediction& /*prediction*/) const {
    return std::nullopt;
  }
  /// Whether it compares each sample with all others of the global batch, through `GlobalBatch`.
  virtual bool gathers_batch() const { return false; }
  virtual bool needs_targets() const { return true; }
  /// What the data is checked against before training.
  virtual std::vector<TargetRange> target_ranges(const Prediction& /*prediction*/) const {
    return {};
  }
};

/// The choices for `loss`.
Registry<Loss>& losses();

/// The terms, each times its weight. One of weight 0 counts for nothing, even if it is not finite.
/// There is a weight for each term, or for each sample along the terms' first axis.
WeightedSum weighted(const Tensor& terms, const Tensor& weights);

}  // namespace tutti
#pragma GCC visibility pop
