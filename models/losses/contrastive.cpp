// InfoNCE with the negatives of all ranks: between two outputs as in CLIP, or on one output with
// labels as in supervised contrastive learning (SupCon).

#include <fmt/core.h>

#include "core/graph/context.h"
#include "core/ops/ops.h"
#include "models/losses/pair_loss.h"

namespace tutti {
namespace {

/// Each rank writes its rows into zeros, so the sum over ranks joins them however many each has.
Tensor over_global_batch(const Tensor& rows) {
  const GlobalBatch* ranks = GlobalBatch::current();
  if (ranks == nullptr) return rows;
  const Tensor places = unsqueeze(ranks->first_sample() + iota(rows.size(0)), 1);
  return ranks->sum_over_ranks(
      scatter_add(zeros({rows.dtype(), {ranks->size(), rows.size(1)}}), 0, places, rows));
}

class Contrastive final : public Loss {
 public:
  explicit Contrastive(Setting settings) : settings_(std::move(settings)) {}

  LossTerms compute(const Prediction& prediction) const override {
    const Tensors embeddings = unit_embeddings(prediction);
    const Tensor labels = embeddings.size() == 2 ? Tensor() : labels_of(prediction);
    const Tensor weights =
        labels.defined() ? where(equal(squeeze(labels, 1), settings_["ignore_index"].integer()), 0,
                                 prediction.weights)
                         : prediction.weights;
    const Tensor is_sample = transpose(over_global_batch(unsqueeze(weights, 1))) > 0;
    const GlobalBatch* ranks = GlobalBatch::current();
    const Tensor places = iota(weights.size(0));
    const Tensor is_own =
        equal(unsqueeze(ranks != nullptr ? places + ranks->first_sample() : places, 1),
              iota(is_sample.size(1)));
    const auto terms = [&](const Tensor& anchors, const Tensor& others, const Tensor& is_candidate,
                           const Tensor& is_positive) {
      constexpr double kNever = -1e9;
      const Tensor scores =
          matmul(anchors, transpose(over_global_batch(others))) / settings_["temperature"].real();
      const Tensor surprises = -log_softmax(where(is_candidate, scores, kNever), 1);
      return sum(where(is_positive, surprises, 0), {1}) /
             maximum(sum(cast(is_positive, DType::float32), {1}), 1);
    };
    Tensor losses;
    if (embeddings.size() == 2) {
      losses = terms(embeddings[0], embeddings[1], is_sample, is_own);
      if (settings_["symmetric"].flag())
        losses = (losses + terms(embeddings[1], embeddings[0], is_sample, is_own)) / 2;
    } else {
      const Tensor is_other = logical_and(is_sample, logical_not(is_own));
      losses = terms(embeddings[0], embeddings[0], is_other,
                     logical_and(is_other, equal(labels, transpose(over_global_batch(labels)))));
    }
    return {weighted(losses * settings_["factor"].real(), weights)};
  }

  bool gathers_batch() const override { return true; }
  bool needs_targets() const override { return false; }

 private:
  Tensors unit_embeddings(const Prediction& prediction) const {
    Tensors chosen = settings_["outputs"].is_null() ? prediction.outputs : Tensors();
    for (const Setting& name : settings_["outputs"].items())
      chosen.push_back(prediction.outputs.at(
          pick_named(name, prediction.output_names, prediction.outputs.size())));
    if (chosen.size() > 2)
      refuse("contrastive", "the model has more than two outputs; name one or two in 'outputs'");
    for (Tensor& x : chosen) {
      if (x.rank() != 2)
        refuse("contrastive",
               fmt::format("it compares one vector a sample, not {}", to_string(x.shape())));
      x = cast(x, DType::float32);
      x = x * rsqrt(maximum(sum(square(x), {1}, KeepAxes::yes), 1e-24));
    }
    return chosen;
  }

  static Tensor labels_of(const Prediction& prediction) {
    const int64_t samples = prediction.weights.size(0);
    if (prediction.targets.size() != 1 || !is_integer(prediction.targets[0].dtype()) ||
        prediction.targets[0].count() != samples)
      refuse("contrastive",
             "with one output, it needs a class for each sample; or give the model two outputs to "
             "match");
    return reshape(cast(prediction.targets[0], DType::int64), {samples, 1});
  }

  Setting settings_;
};

}  // namespace

void add_contrastive_loss(Registry<Loss>& registry) {
  using namespace option;  // Every line here is a declaration.
  registry.add(
      {"contrastive",
       "InfoNCE on cosine similarities, with the whole global batch as negatives. It "
       "matches two outputs, or with one the samples of a class.",
       {real("temperature", "Divides the similarities.").defaults_to(0.07).above(0),
        flag("symmetric", "With two outputs, whether the second also picks out the first.")
            .defaults_to(true),
        list("outputs", "Which one or two of several outputs.", text())
            .at_least(1)
            .at_most(2)
            .defaults_to(nullptr),
        ignore_index_option(), real("factor", "Multiplies the loss.").defaults_to(1).at_least(0)}},
      [](const Setting& settings) { return std::make_unique<Contrastive>(settings); });
}

}  // namespace tutti
