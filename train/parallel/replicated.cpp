// Data parallelism as in DDP, with or without gradient compression.

#include <algorithm>
#include "dist/buckets.h"
#include "dist/collectives.h"
#include "train/parallel/all_reduce_update.h"

namespace tutti {
namespace {

/// Under a lossy codec each replica sends its own mean gradient, so that thresholds and residuals
/// mean the same whatever the batch, the loss scale and the number of ranks.
class LossyUpdate : public AllReduceUpdate {
 public:
  using AllReduceUpdate::AllReduceUpdate;

  ReducedGradients reduce(const Tensors& of_rank, const UpdateContext& context) const final {
    if (context.stage == SyncStage::warm_up) return AllReduceUpdate::reduce(of_rank, context);
    const Tensors gradients = clips_first(context) ? group_means(of_rank) : of_rank;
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
  /// Whether a replica clips its own gradient, of which each rank of a group then needs the whole.
  virtual bool clips_first(const UpdateContext& /*context*/) const { return false; }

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

/// Momentum correction, as in Deep Gradient Compression: each rank clips its gradient and applies
/// momentum and weight decay before the codec, so what is sent is the direction of the step.
class MomentumCorrectedUpdate final : public LossyUpdate {
 public:
  using LossyUpdate::LossyUpdate;

  void apply(const ReducedGradients& directions, const UpdateContext& context) const override {
    if (context.stage == SyncStage::warm_up) return AllReduceUpdate::apply(directions, context);
    const Tensor rate = context.progress.learning_rate / replicas();
    for (size_t i = 0; i < parameters().size(); ++i)
      parameters()[i].assign(parameters()[i] - (directions.sums[i] * (rate * rule(i).rate_factor)));
  }

 private:
  bool clips_first(const UpdateContext& context) const override {
    return context.clip_norm.has_value();
  }

  Tensor message(size_t parameter, const Tensor& gradient, const GradientNorm& own,
                 const UpdateContext& context) const override {
    const Tensor clipped =
        gradient * (context.to_mean * ranks() * own.clip_factor(context.clip_norm));
    const auto direction = [&](Tensors& values) {
      return rule(parameter).optimizer->direction(parameters()[parameter], clipped, values);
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
    const auto is_linear = [this](const Variable& parameter) {
      return setup().groups.rule_for(parameter).optimizer->is_linear();
    };
    if (codec->wants_momentum_first() && std::ranges::all_of(parameters, is_linear))
      return std::make_unique<MomentumCorrectedUpdate>(std::move(parameters), *this, codec,
                                                       Sharing::averaged);
    return std::make_unique<LossyUpdate>(std::move(parameters), *this, codec, sharing());
  }
};

}  // namespace

std::unique_ptr<Strategy> make_replicated_strategy(Strategy::Setup setup) {
  return std::make_unique<ReplicatedStrategy>(std::move(setup));
}

}  // namespace tutti
