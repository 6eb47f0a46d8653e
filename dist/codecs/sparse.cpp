// Top-k and threshold sparsification. Each rank sends the positions and values of its largest
// entries to all the others. The payload has a fixed capacity, so that programs and collectives
// keep their shapes: a threshold only turns some of its values into zeros.

#include <algorithm>
#include <cmath>

#include "core/ops/ops.h"
#include "dist/codecs/built_in.h"
#include "dist/collectives.h"

namespace tutti {
namespace {

class Sparse final : public Codec {
 public:
  Sparse(double ratio, std::optional<double> threshold) : ratio_(ratio), threshold_(threshold) {}

  bool is_lossy() const override { return true; }
  bool wants_momentum_first() const override { return !threshold_; }
  bool is_sparse() const override { return ratio_ <= kSparseRatio; }

  Delivery exchange(Communicator& communicator, const Message& message) const override {
    const Tensor& x = message.flat;
    const int64_t capacity =
        std::max<int64_t>(std::llround(ratio_ * static_cast<double>(message.packing.count())), 1);
    const Tensor positions = largest_magnitudes(x, capacity);
    Tensor values = gather(x, 0, positions);
    if (threshold_) values = where(abs(values) >= *threshold_, values, 0);

    Pending pending_positions = all_gather(communicator, unsqueeze(positions, 0));
    Pending pending_values = all_gather(communicator, unsqueeze(values, 0));
    const Tensor unsent = scatter_add(x, 0, positions, -values);
    const Tensor all_positions = pending_positions.wait();
    const Tensor all_values = pending_values.wait();

    // One rank's positions never collide, so a rank at a time keeps the order of sums on any
    // device.
    Tensor total = zeros(x.type());
    for (int rank = 0; rank < communicator.size(); ++rank) {
      total = scatter_add(total, 0, select(all_positions, 0, rank), select(all_values, 0, rank));
    }
    return {total, unsent};
  }

 private:
  double ratio_;
  std::optional<double> threshold_;
};

Option ratio(std::string help, double fallback) {
  return option::real("ratio", std::move(help)).defaults_to(fallback).above(0).at_most(1);
}

}  // namespace

void add_sparse_codecs(Registry<Codec>& registry) {
  registry.add({"topk",
                "Sends the entries of largest magnitude, at 8 bytes each.",
                {ratio("The fraction of each message's entries that is sent.", 0.01)}},
               [](const Setting& settings) {
                 return std::make_unique<Sparse>(settings["ratio"].real(), std::nullopt);
               });
  registry.add(
      {"threshold",
       "Sends the entries whose magnitude reaches a threshold.",
       {option::real("threshold", "The least magnitude that is sent.").defaults_to(1e-3).above(0),
        ratio("The payload's capacity, as a fraction of the entries. The largest go first.",
              0.05)}},
      [](const Setting& settings) {
        return std::make_unique<Sparse>(settings["ratio"].real(), settings["threshold"].real());
      });
}

}  // namespace tutti
