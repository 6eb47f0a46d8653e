// Data parallelism as in DDP, with or without gradient compression.

#include <algorithm>
#include "dist/buckets.h"
#include "dist/collectives.h"
#include "train/parallel/all_reduce_update.h"

namespace tutti {
namespace {

bool are_linear(const Variables& parameters, const Strategy& strategy) {
  return std::ranges::all_of(parameters, [&](const Variable& parameter) {
    return strategy.setup().groups.rule_for(parameter).optimizer->is_linear();
  });
}

/// Under a lossy codec each replica sends its own mean gradient, so that thresholds and residuals
/// mean the same whatever the batch, the loss scale and the number of ranks.
class LossyUpdate : public AllReduceUpdate {
 public:
  using AllReduceUpdate::AllReduceUpdate;

  ReducedGradients reduce(const Tensors& of_rank, const UpdateContext& context) const final {
    if (context.stage == SyncStage::warm_up) return AllReduceUpdate::reduce(of_rank, context);
    const Tensors gradients = needs_whole_gradient(context) ? group_means(of_rank) : of_rank;
    const GradientNorm own =
        strategy().norm_of(gradients).times(context.to_mean * ranks()) + context.sparse_norm;
    Tensors messages;
    for (size_t i = 0; i < gradients.size(); ++i)
      messages.push_back(message(i, gradients[i], own, context));
    const Tensors sums = all_reduced(messages, context.stage);
    // The codec may drop a NaN, so the ranks also add up the squares of their own gradients.
    const Tensor mean_square = all_reduce(topology().world(), own.squares).wait() / ranks();
    const Tensor to_mean = Tensor::scalar(1 / replicas(), DType::float32);
    return {
        sums, to_mean, {squared_norm(sums, to_mean, mean_square, context), own.first_non_finite}};
  }

 protected:
  double ranks() const { return topology().world().size(); }
  double replicas() const { return topology().replicas(); }

 private:
  /// Whether a message is not linear in the gradient, so that a group must average that first.
  virtual bool needs_whole_gradient(const UpdateContext& /*context*/) const { return false; }

  Tensors group_means(Tensors gradients) const {
    Communicator& group = topology().group();
    if (group.size() == 1) return gradients;
    for (const Packing& bucket : make_buckets(parameters()))
      bucket.unpack(all_reduce(group, bucket.pack(gradients)).wait() / group.size(), gradients);
    return gradients;
  }

  virtual Tensor message(size_t /*parameter*/, const Tensor& gradient, const GradientNorm& /*own*/,
                         const UpdateContext& context) const {
    return gradient * (context.to_mean * replicas());
  }
  virtual Tensor squared_norm(const Tensors& sums, const Tensor& to_mean, const Tensor& mean_square,
                              const UpdateContext& context) const {
    const GradientNorm received = strategy().norm_of(sums).times(to_mean) + context.sparse_norm;
    return where(is_finite(mean_square), received.squares, mean_square);
  }
};

/// Each replica clips its gradient and runs the optimiser before the codec, so what is sent is the
/// direction of the step. With SGD that is Deep Gradient Compression's momentum correction. Adam
/// needs it more: an entry that waits for T steps arrives as one spike, which Adam would normalise
/// to 1 / sqrt(T) of the distance.
class OptimizerFirstUpdate final : public LossyUpdate {
 public:
  using LossyUpdate::LossyUpdate;

  void apply(const ReducedGradients& directions, const UpdateContext& context) const override {
    if (context.stage == SyncStage::warm_up) return AllReduceUpdate::apply(directions, context);
    const Tensor rate = context.progress.learning_rate / replicas();
    for (size_t i = 0; i < parameters().size(); ++i) {
      const double factor = rule(i).optimizer->is_linear() ? rule(i).rate_factor : 1;
      parameters()[i].assign(parameters()[i] - (directions.sums[i] * (rate * factor)));
    }
  }

 private:
  bool needs_whole_gradient(const UpdateContext& context) const override {
    return context.clip_norm.has_value() || !are_linear(parameters(), strategy());
  }

  Tensor message(size_t parameter, const Tensor& gradient, const GradientNorm& own,
                 const UpdateContext& context) const override {
    const Tensor clipped =
        gradient * (context.to_mean * ranks() * own.clip_factor(context.clip_norm));
    const auto direction = [&](Tensors& values) {
      const Variable& weight = parameters()[parameter];
      const Optimizer& optimizer = *rule(parameter).optimizer;
      if (optimizer.is_linear()) return optimizer.direction(weight, clipped, values);
      const Optimizer::Progress at_unit_rate{Tensor::scalar(1, DType::float32),
                                             context.progress.update_number};
      return weight - strategy().updated(weight, weight, clipped, values, at_unit_rate);
    };
    return slots(parameter).with_values(direction) * (replicas() / ranks());
  }
  Tensor squared_norm(const Tensors& /*sums*/, const Tensor& /*to_mean*/, const Tensor& mean_square,
                      const UpdateContext& /*context*/) const override {
    return mean_square;
  }
};

class ReplicatedStrategy final : public Strategy {
 public:
  using Strategy::Strategy;

  std::unique_ptr<ParameterUpdate> make_update(Variables parameters) const override {
    const Codec* codec = setup().plan.codec.get();
    if (!codec->is_lossy())
      return std::make_unique<AllReduceUpdate>(std::move(parameters), *this, codec, sharing());
    if (are_linear(parameters, *this) ? codec->wants_momentum_first() : codec->is_sparse())
      return std::make_unique<OptimizerFirstUpdate>(std::move(parameters), *this, codec,
                                                    Sharing::averaged);
    return std::make_unique<LossyUpdate>(std::move(parameters), *this, codec, sharing());
  }
};

}  // namespace

std::unique_ptr<Strategy> make_replicated_strategy(Strategy::Setup setup) {
  return std::make_unique<ReplicatedStrategy>(std::move(setup));
}

}  // namespace tutti
