#pragma once

// What an op knows of its surroundings: one `TraceContext` for each thread. The other classes
// here each set a part of it while they live, as context managers do in PyTorch.

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "core/graph/tensor.h"

#pragma GCC visibility push(default)
namespace tutti {

class GlobalBatch;
class RandomKey;
class Trace;

enum class Phase : uint8_t {
  forward,
  backward,
  recompute,  ///< A copy of a forward op that activation checkpointing has placed in backward.
};

/// Where an op comes from.
struct Site {
  std::string path;  ///< Of the module, such as "layer2.conv1".
  Phase phase = Phase::forward;
  bool may_round = false;  ///< See `Call::may_round`.

  /// For errors and profiles: "layer2.conv1 (backward)".
  std::string label() const;
  auto operator<=>(const Site&) const = default;
};

struct TraceContext {
  /// The part that can change what a function traces, and so keys the cache of its programs. A
  /// `Compiled` function sees nothing of the rest.
  struct Key {
    Site site;
    bool is_training = false;
    uint64_t global_batch_id = 0;
    auto operator<=>(const Key&) const = default;
  };

  static TraceContext& current();

  Key key;
  const GlobalBatch* global_batch = nullptr;
  RandomKey* random_key = nullptr;
  Trace* trace = nullptr;
};

/// Names the module at work, for errors, profiles and random numbers.
class ModulePath {
 public:
  /// The phase stays as it is.
  explicit ModulePath(std::string path);
  explicit ModulePath(Site site);
  ~ModulePath();
  ModulePath(const ModulePath&) = delete;
  ModulePath& operator=(const ModulePath&) = delete;

  static const std::string& current();

 private:
  Site outer_;
};

/// Throws an `Error` that reads "OP in 'PATH': PROBLEM".
[[noreturn]] void refuse(std::string_view op, std::string_view problem);

/// Switches dropout and batch statistics on. Without one, models compute as for inference.
class TrainingMode {
 public:
  explicit TrainingMode(bool training = true);
  ~TrainingMode();
  TrainingMode(const TrainingMode&) = delete;
  TrainingMode& operator=(const TrainingMode&) = delete;

  static bool active();

 private:
  bool outer_;
};

/// Makes batch statistics, or a contrastive loss, span the ranks. Without one, they are of the
/// rank's own samples.
class GlobalBatch {
 public:
  /// A differentiable sum over the ranks.
  using Sum = std::function<Tensor(const Tensor&)>;

  /// Where the rank's samples are, for whatever gathers them.
  struct Placement {
    Tensor first_sample;  ///< An int64 scalar.
    int64_t size = 0;     ///< Of the largest global batch.
    bool spans_statistics = true;
  };

  explicit GlobalBatch(Sum sum) : GlobalBatch(std::move(sum), {{}, 0, true}) {}
  GlobalBatch(Sum sum, Placement placement);
  ~GlobalBatch();
  GlobalBatch(const GlobalBatch&) = delete;
  GlobalBatch& operator=(const GlobalBatch&) = delete;

  /// The innermost one, or null.
  static const GlobalBatch* current();

  Tensor sum_over_ranks(const Tensor& x) const { return sum_(x); }
  const Tensor& first_sample() const { return placement_.first_sample; }
  int64_t size() const { return placement_.size; }
  bool spans_statistics() const { return placement_.spans_statistics; }

 private:
  Sum sum_;
  Placement placement_;
  const GlobalBatch* outer_;
  uint64_t outer_id_;
};

/// Keys the random ops. A draw depends on the seed, the step, its site (the module path, and how
/// many draws that path has made under this key) and its elements' places in the global batch, so
/// it is the same on any number of ranks and after a resume.
class RandomKey {
 public:
  /// For draws that belong to no batch, such as initial weights.
  explicit RandomKey(int64_t seed);
  /// For draws on `samples` consecutive samples of the global batch, from `first_sample` on.
  /// The tensors are int64 scalars, so that one program serves every step.
  RandomKey(Tensor seed, Tensor step, Tensor first_sample, int64_t samples);
  /// The innermost key's seed and step, for draws on a packed row. `tokens` is int64 [L], with a
  /// number for each token that does not depend on where it is packed.
  static RandomKey for_tokens(const Tensor& tokens);
  ~RandomKey();
  RandomKey(const RandomKey&) = delete;
  RandomKey& operator=(const RandomKey&) = delete;

  /// One that refuses to draw. A key from outside a compiled function would be a constant of it.
  static RandomKey missing() { return {{}, {}, {}, 0}; }
  /// The innermost key, or else one with seed 0 that lasts as long as the thread.
  static RandomKey& current();

  bool follows_tokens() const { return first_sample_.defined() && first_sample_.rank() > 0; }

  /// `count` uint32 words for a tensor whose samples follow one another. If the samples cannot
  /// split the words equally, every slice of the batch draws the same ones.
  Tensor draw(int64_t count);
  /// The same draw, for an op that makes the words itself: those of `op::RandomBits`.
  struct Draw {
    uint64_t site;
    Tensors operands;
  };
  Draw reserve(int64_t count);

 private:
  Tensor seed_;
  Tensor step_;
  Tensor first_sample_;
  int64_t samples_;
  std::map<std::string, uint64_t> draws_;
  RandomKey* outer_;
};

}  // namespace tutti
#pragma GCC visibility pop
