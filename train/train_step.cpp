#include "train/train_step.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <set>

#include "core/debugging.h"
#include "core/ops.h"
#include "core/profile.h"
#include "dist/collectives.h"
#include "dist/health/pulse.h"

namespace tutti {
namespace {

// A descent's verdict leaves the device as one float64 vector.
enum Entry : uint8_t {
  entry_loss,
  entry_weight,
  entry_wishes,
  entry_warmup_factor,
  entry_norm,
  entry_is_sound,
  entry_is_overflow,
  entry_non_finite,
  entry_count
};

/// Wishes are added up, so each outweighs the one before it from every rank.
constexpr std::array kWishNumbers = {0.0, 1.0, 0x1p32};

template <typename Work>
decltype(auto) while_doing(Activity activity, const Work& work) {
  const Doing doing(activity);
  return work();
}

/// As `CompileOptions` counts them.
int segments_for(const Setting& recompute) {
  if (recompute.is("true") || recompute.is("false"))
    return recompute.flag() ? CompileOptions::kLeanest : 1;
  return static_cast<int>(recompute.integer());
}

/// On a device, this is where the host waits for collectives.
const Tensor& take_verdict(Readback& verdicts) {
  const Awaiting waiting("a step on its device");
  return verdicts.take();
}

}  // namespace

TrainStep::TrainStep(const Job& job, const SyncPlan& plan, const Topology& topology,
                     const std::shared_ptr<Arena>& arena)
    : job_(job),
      plan_(plan),
      topology_(topology),
      backend_(arena->backend()),
      carried_(job.task->memory_types(), job.sampler.batch_size(0), backend_),
      feed_(backend_) {
  const Module& model = job.task->model();
  model.move_to(backend_);
  for (size_t objective = 0; objective < job.task->objectives().size(); ++objective) {
    descents_.emplace_back(job, objective, plan, topology, carried_, backend_);
    verdicts_.emplace_back(TensorType{DType::float64, {entry_count}}, backend_);
  }
  const Variables weights = trained();
  if (weights.empty())
    job.config["model"].reject(
        "it has no parameter to train: all are frozen, or the loss depends on none");
  if (plan.fragments) {
    if (Packing::end_to_end(weights).length < plan.fragments->parts)
      plan.settings["parts"].reject("the model has fewer weights than that");
    fragments_.emplace(weights, *plan.fragments, *plan.codec, topology, arena);
    for (const Variable& weight : weights) weight.set_sharing(Sharing::per_replica);
  }
  if (const Setting& decay = job.config["train"]["ema"]; !decay.is_null())
    average_.emplace(model.state(), decay.real(),
                     plan.fragments ? Sharing::per_replica : Sharing::replicated, backend_);
  for (const Phase phase : {Phase::warm_up, Phase::main}) add_passes(phase, arena);
}

Variables TrainStep::trained() const {
  std::set<Variable> reached;
  for (const Descent& descent : descents_)
    reached.insert(descent.parameters().begin(), descent.parameters().end());
  Variables parameters = job_.task->model().parameters();
  std::erase_if(parameters,
                [&](const Variable& parameter) { return !reached.contains(parameter); });
  return parameters;
}

void TrainStep::add_passes(Phase phase, const std::shared_ptr<Arena>& arena) {
  // While it computes, a program also keeps streamed fragments moving.
  const auto compiled = [&](const Function& body) {
    const bool detects_nan = job_.config["train"]["detect_nan"].flag();
    const auto polling = [this, body = detects_nan ? with_nan_check(body)
                                                   : body](const Tensors& arguments) {
      std::optional<Pending> polls;
      if (fragments_ && fragments_->streams()) polls = keep_polling(topology_.world());
      Tensors results = body(arguments);
      if (polls) polls->wait();
      return results;
    };
    return Compiled(polling, arena,
                    {.overlap = plan_.settings["overlap"].flag(),
                     .recompute_segments = segments_for(job_.config["train"]["recompute"])});
  };
  for (size_t i = 0; i < descents_.size(); ++i) {
    const Descent& descent = descents_[i];
    const auto weighing = [&](bool is_last) {
      return compiled([&descent, phase, is_last](const Tensors& arguments) {
        descent.trace_weighing(arguments, phase, is_last);
        return Tensors();
      });
    };
    const auto accumulate = [&descent, phase](const Tensors& arguments) {
      descent.trace_accumulation(arguments, phase);
      return Tensors();
    };
    const auto finish = [this, &descent, phase](const Tensors& arguments) {
      return trace_finish(descent, arguments, phase);
    };
    if (descent.needs_weighing())
      passes_[phase].push_back({weighing(false), weighing(true), nullptr});
    passes_[phase].push_back({compiled(accumulate), compiled(finish), &verdicts_[i]});
  }
}

Tensors TrainStep::trace_finish(const Descent& descent, const Tensors& arguments,
                                Phase phase) const {
  const Descent::Verdict verdict = descent.trace_finish(arguments, phase);
  if (average_ && &descent == &descents_.back()) average_->trace_update(verdict.is_sound);
  Tensors entries(entry_count);
  entries[entry_loss] = verdict.loss.sum;
  entries[entry_weight] = verdict.loss.weight;
  entries[entry_wishes] = verdict.wishes;
  entries[entry_warmup_factor] = verdict.warmup_factor;
  entries[entry_norm] = verdict.gradient_norm;
  entries[entry_is_sound] = verdict.is_sound;
  entries[entry_is_overflow] = verdict.is_overflow;
  entries[entry_non_finite] = verdict.first_non_finite;
  for (Tensor& number : entries) number = cast(number, DType::float64);
  return {stack(entries)};
}

void TrainStep::settle(Communicator& hosts) {
  if (fragments_) fragments_->settle();
  const Share whole{share().rank, share().ranks};
  carried_.share(hosts, micro_batch_slice(job_.sampler.batch_size(0), whole, 0));
}

SavedStates TrainStep::state() const {
  SavedStates states;
  for (const Descent& descent : descents_)
    std::ranges::copy(descent.state(), std::back_inserter(states));
  if (fragments_) std::ranges::copy(fragments_->state(), std::back_inserter(states));
  if (average_) std::ranges::copy(average_->state(), std::back_inserter(states));
  for (const Variable& variable : carried_.variables()) states.push_back({variable});
  return states;
}

void TrainStep::with_average(const std::function<void()>& work) const {
  if (average_) average_->swap();
  work();
  if (average_) average_->swap();
}

std::vector<const Program*> TrainStep::prepare() {
  const auto types = [this](int micro_batch) {
    TensorTypes all = job_.task->argument_types(
        micro_batch_slice(job_.sampler.batch_size(0), share(), micro_batch).size);
    all.push_back(Feed::controls_type());
    return all;
  };
  std::vector<const Program*> programs;
  for (Pass& pass : passes_[Phase::main]) {
    if (share().micro_batches > 1) pass.earlier.program(types(0));
    const Program& last = pass.last.program(types(share().micro_batches - 1));
    if (pass.verdicts != nullptr) programs.push_back(&last);
  }
  return programs;
}

Loader TrainStep::make_loader(int64_t first_step) const {
  Loader::Plan plan = loader_plan(job_.config, topology_.world().rank(), topology_.world().size());
  plan.first_step = first_step;
  plan.passes = static_cast<int>(passes_.at(Phase::main).size());
  return {job_.training, job_.sampler, plan, backend_};
}

void TrainStep::run(const Request& request, Loader& loader) {
  const Clock::time_point start = Clock::now();
  const int64_t step = request.step;
  StepOutcome& outcome = pending_.emplace_back(StepOutcome{
      .step = step,
      .learning_rate = job_.schedule->full_rate(step, request.plateaus),
      .is_local = descents_.front().scope(phase_of(step)).size() < topology_.world().size()});
  StepCost& cost = outcome.cost;
  const Communicator::Seconds waited_before = topology_.world().time_waited();
  if (fragments_ && step == plan_.warmup_steps) fragments_->begin();

  Controls<double> controls{.step = static_cast<double>(step),
                            .starts_epoch = step % job_.sampler.steps_per_epoch() == 0 ? 1.0 : 0.0,
                            .learning_rate = outcome.learning_rate,
                            .wish = kWishNumbers.at(static_cast<size_t>(request.wish))};
  const int micro_batches = share().micro_batches;
  for (Pass& pass : passes_[phase_of(step)]) {
    for (int micro_batch = 0; micro_batch < micro_batches; ++micro_batch) {
      const Clock::time_point asked = Clock::now();
      const Batch& batch = while_doing(Activity::loading, [&]() -> auto& {
        const Timed timed(Span::Kind::work, "get a batch");
        return loader.next();
      });
      cost.data_seconds += seconds_since(asked);
      controls.first_sample = static_cast<double>(batch.first_sample);
      controls.is_first = micro_batch == 0 ? 1 : 0;
      const Tensors& arguments = feed_.upload(batch, controls);
      const bool is_last = micro_batch + 1 == micro_batches;
      Program& program = while_doing(Activity::compiling, [&]() -> auto& {
        return (is_last ? pass.last : pass.earlier).program_for(arguments);
      });
      const Tensors& results = program.run(arguments);
      if (is_last && pass.verdicts != nullptr) pass.verdicts->post(results[0]);
      const auto [traffic, is_new] = traffic_.try_emplace(&program);
      if (is_new) traffic->second = bytes_to_send(program.graph());
      cost.bytes_sent += traffic->second;
    }
  }
  if (fragments_ && step >= plan_.warmup_steps)
    cost.bytes_sent += fragments_->after_step(step + 1 - plan_.warmup_steps);
  cost.network_seconds = (topology_.world().time_waited() - waited_before).count();
  cost.seconds = seconds_since(start);
  outcome.ended = Clock::now();
}

StepOutcome TrainStep::take_outcome() {
  const Clock::time_point start = Clock::now();
  StepOutcome outcome = std::move(pending_.front());
  pending_.pop_front();
  bool has_fault = false;
  for (size_t i = 0; i < descents_.size(); ++i) {
    const std::span<const double> numbers = take_verdict(verdicts_[i]).elements<const double>();
    outcome.losses.push_back({numbers[entry_loss], numbers[entry_weight]});
    if (i == 0) outcome.learning_rate *= numbers[entry_warmup_factor];
    outcome.gradient_norm = std::hypot(outcome.gradient_norm, numbers[entry_norm]);
    outcome.wish = static_cast<Wish>(std::ranges::upper_bound(kWishNumbers, numbers[entry_wishes]) -
                                     kWishNumbers.begin() - 1);
    outcome.is_skipped |= numbers[entry_is_sound] == 0;
    has_fault |= numbers[entry_is_sound] == 0 && numbers[entry_is_overflow] == 0;
    if (const double culprit = numbers[entry_non_finite];
        culprit >= 0 && !outcome.non_finite.defined())
      outcome.non_finite = descents_[i].parameters()[static_cast<size_t>(culprit)];
  }
  outcome.is_overflow = outcome.is_skipped && !has_fault;
  outcome.cost.seconds += seconds_since(start);
  if (!backend_.is_host()) outcome.ended = Clock::now();
  return outcome;
}

}  // namespace tutti
