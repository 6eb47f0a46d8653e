#include "train/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace tutti {
namespace {

int64_t in_steps(double epochs, const Schedule::Run& run) {
  return std::llround(epochs * static_cast<double>(run.steps_per_epoch));
}

class Constant final : public Schedule {
 public:
  Constant(const Setting& settings, const Run& run) : Schedule(settings, run) {}

 private:
  double curve(int64_t /*step*/) const override { return run().learning_rate; }
};

class Staircase final : public Schedule {
 public:
  Staircase(const Setting& settings, const Run& run)
      : Schedule(settings, run), gamma_(settings["gamma"].real()) {
    for (const double epochs : settings["milestone_epochs"].reals())
      milestones_.push_back(in_steps(epochs, run));
  }

 private:
  double curve(int64_t step) const override {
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
  double curve(int64_t step) const override {
    if (step <= warmup_steps()) return run().learning_rate;
    const double done = static_cast<double>(step - warmup_steps()) /
                        static_cast<double>(run().steps - warmup_steps());
    return std::lerp(min_rate(), run().learning_rate, (1 + std::cos(std::numbers::pi * done)) / 2);
  }
};

template <typename Kind>
std::unique_ptr<Schedule> make(const Setting& settings, const Schedule::Run& run) {
  return std::make_unique<Kind>(settings, run);
}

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

double Schedule::rate(int64_t step) const {
  const double warmth =
      step < warmup_steps_ ? static_cast<double>(step + 1) / static_cast<double>(warmup_steps_) : 1;
  return warmth * std::max(curve(step), min_rate_);
}

Options Schedule::options(const Options& own) {
  Options all{option::integer("warmup_steps", "Steps over which the rate rises from zero.")
                  .defaults_to(0)
                  .at_least(0),
              option::real("warmup_epochs", "The same, in epochs.")
                  .defaults_to(0)
                  .at_least(0)
                  .at_most(kMaxEpochs),
              option::real("min_lr", "The lowest rate after warm-up.").defaults_to(0).at_least(0)};
  all.insert(all.end(), own.begin(), own.end());
  return all;
}

Registry<Schedule, const Schedule::Run&>& schedules() {
  static auto registry = [] {
    Registry<Schedule, const Schedule::Run&> known("schedule");
    known.add({"constant", "The optimiser's rate throughout.", Schedule::options()},
              make<Constant>);
    known.add({"step", "Multiplies the rate by `gamma` at each milestone.",
               Schedule::options(
                   {option::list("milestone_epochs", "Epochs done at each drop.",
                                 option::real().at_least(0).at_most(kMaxEpochs)),
                    option::real("gamma", "The factor of a drop.").defaults_to(0.1).above(0)})},
              make<Staircase>);
    known.add(
        {"cosine", "Half a cosine, from the end of warm-up down to `min_lr`.", Schedule::options()},
        make<Cosine>);
    return known;
  }();
  return registry;
}

}  // namespace tutti
