#include "models/adapters/lora.h"

#include <fmt/core.h>
#include <algorithm>
#include <cmath>
#include "core/ops/ops.h"
#include "core/options/name_pattern.h"
#include "core/runtime/program.h"
#include "models/adapters/adapter.h"
#include "models/adapters/low_rank_hook.h"
#include "models/layers/initializers.h"

namespace tutti {
namespace {

/// Holds all the adapters' parameters, so that they come after the model's own.
class LowRankFactors final : public Module {
 public:
  /// B starts as zeros, so that the model starts as it was.
  LowRankUpdate add_for(const Variable& weight, int64_t rank, double scale) {
    const TensorType& type = weight.type();
    const int64_t outputs =
        type.shape[weight.weight_layout() == WeightLayout::outputs_first ? 0 : 1];
    const int64_t inputs = type.count() / outputs;
    return {parameter(weight.name() + ".lora_a", {rank, inputs}, init::by_fan_in(inputs)),
            parameter(weight.name() + ".lora_b", {outputs, rank}, zeros), scale};
  }
};

/// The patterns of `targets`. One that matches no whole name may match the end of a module's, as
/// in PEFT, so that `q_proj` is enough.
Setting target_patterns(const Setting& targets, const Variables& weights) {
  if (targets.is(kAllLinear)) return Setting::list();
  std::vector<Setting> patterns =
      targets.kind() == Setting::Kind::scalar ? std::vector{targets} : targets.items();
  for (Setting& pattern : patterns) {
    const auto matches_some = [&](const std::string& text) {
      return std::ranges::any_of(weights, [&](auto& own) { return matches(text, own.name()); });
    };
    if (matches_some(pattern.text()) || !matches_some("*." + pattern.text())) continue;
    Setting longer("*." + pattern.text());
    longer.set_name(pattern.name());
    longer.set_origin(pattern.origin());
    pattern = longer;
  }
  Setting list = Setting::list(std::move(patterns));
  list.set_name(targets.name());
  list.set_origin(targets.origin());
  return list;
}

class Lora final : public Adapter {
 public:
  Lora(std::unique_ptr<Module> frozen, const Setting& lora, const Variables& exempt)
      : Adapter(std::move(frozen)) {
    const int64_t rank = lora["rank"].integer();
    const double scale =
        lora["alpha"].is_null() ? 1 : lora["alpha"].real() / static_cast<double>(rank);
    const Setting patterns = target_patterns(lora["targets"], model().parameters());
    const Variables targets = matching(patterns, model().parameters());
    const bool spares_output = lora["targets"].is(kAllLinear);
    const Variables fresh = model().fresh_state();
    for (const Variable& weight : model().parameters()) {
      if (std::ranges::count(exempt, weight) + std::ranges::count(fresh, weight) > 0) continue;
      weight.set_frozen(true);
      const bool is_linear =
          weight.type().rank() == 2 && !(spares_output && weight.name() == "lm_head.weight");
      const bool is_target = targets.empty() ? is_linear : std::ranges::count(targets, weight) > 0;
      if (is_target && weight.weight_layout() != WeightLayout::none)
        updates_[weight] = factors_.add_for(weight, rank, scale);
    }
    require_adapters(patterns);
  }

  Variables fresh_state() const override {
    Variables fresh = model().fresh_state();
    std::ranges::copy(factors_.state(), std::back_inserter(fresh));
    return fresh;
  }

  void with_adapters_merged(const std::function<void(Module&)>& work) override {
    using Originals = std::map<Variable, LazyTensor>;
    const auto restore = [](const Originals* all) {
      for (const auto& [weight, values] : *all) weight.load(values);
    };
    Originals originals;
    const std::unique_ptr<Originals, decltype(restore)> guard(&originals, restore);
    for (const auto& [weight, update] : updates_) {
      const LazyTensor& original = originals[weight] = weight.lazy();
      weight.load(update.merged_into(original, weight.weight_layout()));
    }
    work(model());
  }

 private:
  Tensors forward_all(const Tensors& inputs) override {
    if (Trace::current() == nullptr) {
      const auto traced = [this](const Tensors& x) { return forward_all(x); };
      return Program(trace(traced, types_of(inputs)), updates_.begin()->first.backend())
          .run(inputs);
    }
    const LowRankHook hook(updates_);
    return model().call(inputs);
  }

  void require_adapters(const Setting& targets) const {
    if (updates_.empty()) targets.reject("none of them is the weight of a matmul or a convolution");
    for (const Setting& pattern : targets.items()) {
      const auto is_named = [&](const auto& entry) {
        return matches(pattern.text(), entry.first.name());
      };
      if (std::ranges::any_of(updates_, is_named)) continue;
      pattern.reject(
          fmt::format("'{}' gets no adapter, which is only for the weight of a matmul or a "
                      "convolution that does not train whole; move it to model.train",
                      pattern.text()));
    }
  }

  LowRankFactors& factors_ =
      static_cast<LowRankFactors&>(adopt(std::make_unique<LowRankFactors>()));
  LowRankUpdates updates_;
};

}  // namespace

Option lora_options() {
  using namespace option;  // Every line here is a declaration.
  return section(
             "lora",
             "Freezes the model, but for a new head, and trains low-rank adapters (LoRA) that "
             "export "
             "merges.",
             {integer("rank", "The rank of each adapter.").defaults_to(8).at_least(1).at_most(4096),
              real("alpha", "Adapters are scaled by this over the rank; by default it is the rank.")
                  .above(0)
                  .defaults_to(nullptr),
              name_patterns(
                  "targets",
                  "The weights or modules to adapt, such as `[q_proj, v_proj]`; by default all "
                  "linear layers. `all-linear` leaves out a language model's `lm_head`.")
                  .defaults_to(Setting::list())})
      .defaults_to(nullptr);
}

std::unique_ptr<Module> with_lora(std::unique_ptr<Module> model, const Setting& lora,
                                  const Variables& exempt) {
  return std::make_unique<Lora>(std::move(model), lora, exempt);
}

}  // namespace tutti
