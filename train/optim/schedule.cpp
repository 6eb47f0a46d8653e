#include "train/optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/options/construct.h"

namespace tutti {
namespace {

int64_t in_steps(double epochs, const Schedule::Run& run) {
  return std::llround(epochs * static_cast<double>(run.steps_per_epoch));
}

double along_cosine(double from, double to, double fraction) {
  return std::lerp(to, from, (1 + std::cos(std::numbers::pi * fraction)) / 2);
}

class Constant final : public Schedule {
 public:
  Constant(const Setting& settings, const Run& run) : Schedule(settings, run) {}

 private:
  double curve(int64_t /*step*/, int64_t /*plateaus*/) const override {
    return run().learning_rate;
  }
};

class Staircase final : public Schedule {
 public:
  Staircase(const Setting& settings, const Run& run)
      : Schedule(settings, run), gamma_(settings["gamma"].real()) {
    for (const double epochs : settings["milestone_epochs"].reals())
      milestones_.push_back(in_steps(epochs, run));
  }

 private:
  double curve(int64_t step, int64_t /*plateaus*/) const override {
    const auto passed =
        std::ranges::count_if(milestones_, [step](int64_t at) { return at <= step; });
    return run().learning_rate * std::pow(gamma_, passed);
  }

  double gamma_;
  std::vector<int64_t> milestones_;
};

class Cosine final : public Schedule {
 public:
  Cosine(const Setting& settings, const Run& run) : Schedule(settings, run) {}

 private:
  double curve(int64_t step, int64_t /*plateaus*/) const override {
    return along_cosine(run().learning_rate, min_rate(), fraction_done(step));
  }
};

class Straight final : public Schedule {
 public:
  Straight(const Setting& settings, const Run& run) : Schedule(settings, run) {}

 private:
  double curve(int64_t step, int64_t /*plateaus*/) const override {
    return std::lerp(run().learning_rate, min_rate(), fraction_done(step));
  }
};

class OneCycle final : public Schedule {
 public:
  OneCycle(const Setting& settings, const Run& run)
      : Schedule(settings, run),
        peak_step_((settings["pct_start"].real() * static_cast<double>(run.steps)) - 1),
        first_rate_(run.learning_rate / settings["div_factor"].real()),
        last_rate_(first_rate_ / settings["final_div_factor"].real()) {}

 private:
  double curve(int64_t step, int64_t /*plateaus*/) const override {
    const auto now = static_cast<double>(step);
    if (now < peak_step_) return along_cosine(first_rate_, run().learning_rate, now / peak_step_);
    const double fall = static_cast<double>(run().steps - 1) - peak_step_;
    return along_cosine(run().learning_rate, last_rate_, (now - peak_step_) / fall);
  }

  double peak_step_;
  double first_rate_;
  double last_rate_;
};

class OnPlateau final : public Schedule {
 public:
  OnPlateau(const Setting& settings, const Run& run)
      : Schedule(settings, run),
        factor_(settings["factor"].real()),
        plateau_{settings["patience"].integer(), settings["threshold"].real()} {}

  std::optional<Plateau> plateau() const override { return plateau_; }

 private:
  double curve(int64_t /*step*/, int64_t plateaus) const override {
    return run().learning_rate * std::pow(factor_, plateaus);
  }

  double factor_;
  Plateau plateau_;
};

constexpr double kMaxEpochs = 1e9;

}  // namespace

Schedule::Schedule(const Setting& settings, const Run& run)
    : run_(run),
      warmup_steps_(settings["warmup_steps"].integer()),
      min_rate_(settings["min_lr"].real()) {
  if (const Setting& epochs = settings["warmup_epochs"]; epochs.real() > 0) {
    if (warmup_steps_ > 0) epochs.reject("give either this or warmup_steps, not both");
    warmup_steps_ = in_steps(epochs.real(), run);
  }
  if (min_rate_ > run.learning_rate)
    settings["min_lr"].reject("it is above optimizer.lr; lower it");
}

double Schedule::rate(int64_t step, int64_t plateaus) const {
  const double warmth =
      step < warmup_steps_ ? static_cast<double>(step + 1) / static_cast<double>(warmup_steps_) : 1;
  return warmth * full_rate(step, plateaus);
}

double Schedule::full_rate(int64_t step, int64_t plateaus) const {
  return std::max(curve(step, plateaus), min_rate_);
}

double Schedule::fraction_done(int64_t step) const {
  if (step <= warmup_steps_) return 0;
  return static_cast<double>(step - warmup_steps_) /
         static_cast<double>(run_.steps - warmup_steps_);
}

Registry<Schedule, const Schedule::Run&>& schedules() {
  using namespace option;  // Every line here is a declaration.
  static auto registry = [] {
    Registry<Schedule, const Schedule::Run&> known(
        "schedule", "name",
        {integer("warmup_steps", "Steps over which the rate rises from zero.")
             .defaults_to(0)
             .at_least(0),
         real("warmup_epochs", "The same, in epochs.")
             .defaults_to(0)
             .at_least(0)
             .at_most(kMaxEpochs),
         real("min_lr", "The lowest rate after warm-up.").defaults_to(0).at_least(0)});
    known.add({"constant", "The optimiser's rate throughout."}, construct<Constant>);
    known.add({"step",
               "Multiplies the rate by `gamma` at each milestone.",
               {list("milestone_epochs", "Epochs done at each drop.",
                     real().at_least(0).at_most(kMaxEpochs)),
                real("gamma", "The factor of a drop.").defaults_to(0.1).above(0)}},
              construct<Staircase>);
    known.add({"cosine", "Cosine annealing, from the end of warm-up down to `min_lr`."},
              construct<Cosine>);
    known.add({"linear", "A straight line, from the end of warm-up down to `min_lr`."},
              construct<Straight>);
    known.add(
        {"one_cycle",
         "Up to the optimiser's rate and down again, along cosines. Momentum stays as it is.",
         {real("pct_start", "The fraction of the run in which the rate rises.")
              .defaults_to(0.3)
              .at_least(0)
              .below(1),
          real("div_factor", "The peak over the first rate.").defaults_to(25).at_least(1),
          real("final_div_factor", "The first rate over the last.").defaults_to(1e4).above(0)}},
        construct<OneCycle>);
    known.add(
        {"plateau",
         "Lowers the rate whenever `eval.monitor` has stopped getting better.",
         {real("factor", "The factor of a drop.").defaults_to(0.1).above(0).below(1),
          integer("patience", "Evaluations without improvement that are tolerated before a drop.")
              .defaults_to(10)
              .at_least(0),
          real("threshold", "The least improvement, as a fraction of the best value.")
              .defaults_to(1e-4)
              .at_least(0)}},
        construct<OnPlateau>);
    return known;
  }();
  return registry;
}

}  // namespace tutti
