#include "train/step/train_step.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <set>
#include <utility>

#include "core/base/profile.h"
#include "core/ops/ops.h"
#include "core/runtime/debugging.h"
#include "dist/collectives.h"
#include "dist/heartbeat.h"

namespace tutti {
namespace {

// A `StepResult` leaves the device as one float64 vector.
enum Entry : uint8_t {
  entry_loss,
  entry_weight,
  entry_stop_requests,
  entry_warmup_factor,
  entry_norm,
  entry_is_finite,
  entry_is_overflow,
  entry_non_finite,
  entry_count
};

/// Requests are summed over ranks, so each is encoded above any possible sum of the weaker ones.
/// Only rank 0 asks to save.
constexpr std::array kRequestCodes = {0.0, 1.0, 2.0, 0x1p32};

template <typename Work>
decltype(auto) while_doing(Activity activity, const Work& work) {
  const ActivityScope doing(activity);
  return work();
}

/// Bytes [N, H, W, C] as floats [N, C, H, W], by a table [C, 256].
Tensor looked_up(const Tensor& pixels, const Tensor& levels) {
  const Shape& shape = pixels.shape();
  const Tensor tables = broadcast_to(levels, concat_shapes(shape, {levels.size(1)}));
  return permute(reshape(gather(tables, 4, unsqueeze(pixels, 4)), shape), {0, 3, 1, 2});
}

/// On a device, this is where the host waits for collectives.
const Tensor& take_result(Readback& results) {
  const Awaiting waiting("a step on its device");
  return results.take();
}

}  // namespace

TrainStep::TrainStep(StepPlan plan, const Topology& topology, const std::shared_ptr<Arena>& arena,
                     Model placement)
    : plan_(std::move(plan)),
      topology_(topology),
      backend_(arena->backend()),
      strategy_(make_strategy({plan_.sync, plan_.groups, topology, arena})),
      carried_(plan_.task.memory_types(), plan_.sampler.batch_size(0), backend_),
      feed_(backend_) {
  const Module& model = plan_.task.model();
  model.move_to(backend_);
  if (const Module* teacher = plan_.task.teacher()) teacher->move_to(backend_);
  if (placement == Model::unplaced) strategy_->distribute(model.parameters());
  for (size_t objective = 0; objective < plan_.task.objectives().size(); ++objective) {
    objective_steps_.emplace_back(plan_, objective, *strategy_, carried_);
    results_.emplace_back(TensorType{DType::float64, {entry_count}}, backend_);
  }

  const Variables weights = trained();
  if (weights.empty())
    plan_.task.model_settings().reject(
        "it has no parameter to train: all are frozen, or the loss depends on none");
  strategy_->attach(stored_of(weights));
  if (const std::optional<double> decay = plan_.config.ema_decay)
    average_.emplace(model.state(), *decay, strategy_->sharing(), backend_);
  for (const SyncStage stage : {SyncStage::warm_up, SyncStage::main}) add_passes(stage, arena);
}

Variables TrainStep::trained() const {
  std::set<Variable> reached;
  for (const ObjectiveStep& objective : objective_steps_)
    reached.insert(objective.parameters().begin(), objective.parameters().end());
  Variables parameters = plan_.task.model().parameters();
  std::erase_if(parameters,
                [&](const Variable& parameter) { return !reached.contains(parameter); });
  return parameters;
}

Variables TrainStep::constant() const {
  Variables parameters = plan_.task.model().parameters();
  std::erase_if(parameters, std::not_fn(&Variable::is_frozen));
  for (const ObjectiveStep& objective : objective_steps_) {
    for (const Variable& assigned : objective.assigned()) std::erase(parameters, assigned);
  }
  return parameters;
}

void TrainStep::add_passes(SyncStage stage, const std::shared_ptr<Arena>& arena) {
  const auto compiled = [&](const Function& body) {
    const auto whole = [this, checked = plan_.config.detects_nan ? with_nan_check(body)
                                                                 : body](Tensors arguments) {
      if (levels_.defined()) arguments[0] = looked_up(arguments[0], levels_);
      return strategy_->trace_program(checked, arguments);
    };
    return Compiled(whole, arena,
                    {.overlap = plan_.sync.overlaps,
                     .recompute_segments = plan_.config.recompute_segments,
                     .kept_weight_bytes = plan_.config.kept_weight_bytes});
  };
  for (size_t i = 0; i < objective_steps_.size(); ++i) {
    const ObjectiveStep& objective = objective_steps_[i];
    const auto weighing = [&](bool is_last) {
      return compiled([&objective, stage, is_last](const Tensors& arguments) {
        objective.trace_weighing(arguments, stage, is_last);
        return Tensors();
      });
    };
    const auto accumulate = [&objective, stage](const Tensors& arguments) {
      objective.trace_accumulation(arguments, stage);
      return Tensors();
    };
    const auto finish = [this, &objective, stage](const Tensors& arguments) {
      return trace_finish(objective, arguments, stage);
    };
    if (objective.needs_weighing())
      passes_[stage].push_back({weighing(false), weighing(true), i, nullptr});
    passes_[stage].push_back({compiled(accumulate), compiled(finish), i, &results_[i]});
  }
}

Tensors TrainStep::trace_finish(const ObjectiveStep& objective, const Tensors& arguments,
                                SyncStage stage) const {
  const StepResult result = objective.trace_finish(arguments, stage);
  if (average_ && &objective == &objective_steps_.back()) average_->trace_update(result.is_finite);
  Tensors entries(entry_count);
  entries[entry_loss] = result.loss.sum;
  entries[entry_weight] = result.loss.weight;
  entries[entry_stop_requests] = result.stop_requests;
  entries[entry_warmup_factor] = result.warmup_factor;
  entries[entry_norm] = result.gradient_norm;
  entries[entry_is_finite] = result.is_finite;
  entries[entry_is_overflow] = result.is_overflow;
  entries[entry_non_finite] = result.first_non_finite;
  for (Tensor& number : entries) number = cast(number, DType::float64);
  return {stack(entries)};
}

void TrainStep::settle(Communicator& hosts) {
  strategy_->settle();
  BatchShard whole{hosts.rank(), hosts.size()};
  if (std::ssize(plan_.shares) == hosts.size()) whole.shares = plan_.shares;
  carried_.share(hosts, micro_batch_slice(plan_.sampler.batch_size(0), whole, 0));
}

SavedStates TrainStep::state() const {
  SavedStates states;
  for (const ObjectiveStep& objective : objective_steps_)
    std::ranges::copy(objective.state(), std::back_inserter(states));
  std::ranges::copy(strategy_->state(), std::back_inserter(states));
  if (average_) std::ranges::copy(average_->state(), std::back_inserter(states));
  for (const Variable& variable : carried_.variables()) states.push_back({variable});
  return states;
}

void TrainStep::with_average(const std::function<void()>& work) const {
  if (!average_) return work();
  average_->swap();
  try {
    work();
  } catch (const RanksLost&) {
    average_->swap();
    throw;
  }
  average_->swap();
}

void TrainStep::take_over(TrainStep& other) {
  const auto release = [](const Variable& own) { own.load(LazyTensor::zeros(own.type())); };
  const SavedStates earlier = other.state();
  for (size_t i = 0; const SavedState& state : this->state()) {
    const Variable& from = earlier.at(i++).variable;
    if (state.variable.type() == from.type()) {
      state.variable.swap_data(from);
    } else {  // A codec pads its messages by the number of ranks.
      state.variable.load(from.lazy().part(0, state.variable.type().shape));
      state.variable.materialize();
    }
    release(from);
  }
  for (const ObjectiveStep& objective : other.objective_steps_)
    std::ranges::for_each(objective.accumulators(), release);
  other.strategy_->release_scratch();
  other.committed_.clear();
}

TrainStep::Leftover TrainStep::leftover() const { return {committed_, strategy_->unexchanged()}; }

void TrainStep::resume(const Leftover& leftover) {
  committed_ = leftover.losses;
  strategy_->repeat_exchanges(leftover.unexchanged);
}

TensorTypes TrainStep::argument_types(int64_t samples) const {
  TensorTypes all =
      dealer_ ? plan_.task.argument_types(dealer_->most_samples(), dealer_->lengths().back())
              : plan_.task.argument_types(samples);
  if (levels_.defined())
    all[0] = {DType::uint8, concat_shapes({samples}, data_.fields()[0].type.shape)};
  all.push_back(Feed::controls_type());
  return all;
}

void TrainStep::prepare_all_lengths() {
  if (!dealer_) return;
  for (const int64_t length : dealer_->lengths()) {
    TensorTypes types = plan_.task.argument_types(dealer_->most_samples(), length);
    types.push_back(Feed::controls_type());
    for (Pass& pass : passes_[SyncStage::main]) {
      if (shard().micro_batches > 1) pass.earlier.program(types);
      pass.last.program(types);
    }
  }
}

std::vector<TrainStep::Run> TrainStep::prepare() {
  const int micro_batches = shard().micro_batches;
  const auto compile = [&](SyncStage stage, int64_t earlier_samples, int64_t last_samples) {
    std::vector<Run> runs;
    for (Pass& pass : passes_[stage]) {
      if (micro_batches > 1)
        runs.push_back(
            {&pass.earlier.program(argument_types(earlier_samples)), micro_batches - 1, false});
      runs.push_back(
          {&pass.last.program(argument_types(last_samples)), 1, pass.results != nullptr});
    }
    return runs;
  };
  // The first program of each kind fixes the order of its gathers, so it is the same on all ranks.
  if (topology_.holds_shards()) {
    const int64_t largest = plan_.micro_batch_size(shard().ranks);
    compile(SyncStage::main, largest, largest);
    if (plan_.sync.warmup_steps > 0) compile(SyncStage::warm_up, largest, largest);
  }
  const auto samples = [this](int micro_batch) {
    return micro_batch_slice(plan_.sampler.batch_size(0), shard(), micro_batch).size;
  };
  return compile(SyncStage::main, samples(0), samples(micro_batches - 1));
}

Loader TrainStep::make_loader(int64_t first_step) const {
  const Loader::Plan loading{.shard = shard(),
                             .first_step = first_step,
                             .workers = plan_.config.loader_workers,
                             .passes = static_cast<int>(passes_.at(SyncStage::main).size()),
                             .dealer = dealer_};
  return {data_, plan_.sampler, loading, backend_};
}

void TrainStep::run(const Request& request, Loader& loader) {
  const Clock::time_point start = Clock::now();
  const int64_t step = request.step;
  StepOutcome& outcome = pending_.emplace_back(
      StepOutcome{.step = step,
                  .learning_rate = plan_.schedule.full_rate(step, request.plateaus),
                  .is_local = strategy_->scope(stage_of(step)).size() < topology_.world().size()});
  outcome.losses = std::exchange(committed_, {});
  StepCost& cost = outcome.cost;
  const Consensus* consensus = strategy_->scope(stage_of(step)).consensus();
  const Communicator::Seconds waited_before = topology_.world().time_waited();
  strategy_->before_step(step);

  Controls<double> controls{
      .step = static_cast<double>(step),
      .starts_epoch = step % plan_.sampler.steps_per_epoch() == 0 ? 1.0 : 0.0,
      .learning_rate = outcome.learning_rate,
      .stop_request = kRequestCodes.at(static_cast<size_t>(request.stop_request))};
  const int micro_batches = shard().micro_batches;
  for (Pass& pass : passes_[stage_of(step)]) {
    for (int micro_batch = 0; micro_batch < micro_batches; ++micro_batch) {
      const Clock::time_point asked = Clock::now();
      const Batch& batch = while_doing(Activity::loading, [&]() -> auto& {
        const Timed timed(Span::Kind::work, "get a batch");
        return loader.next();
      });
      cost.data_seconds += seconds_since(asked);
      if (pass.objective < outcome.losses.size()) continue;
      controls.first_sample = static_cast<double>(batch.first_sample);
      controls.is_first = micro_batch == 0 ? 1 : 0;
      const Tensors& arguments = feed_.upload(batch, controls);
      const bool is_last = micro_batch + 1 == micro_batches;
      Program& program = while_doing(Activity::compiling, [&]() -> auto& {
        return (is_last ? pass.last : pass.earlier).program_for(arguments);
      });
      const Tensors& outputs = program.run(arguments);
      if (consensus != nullptr && consensus->has_failed()) break_off(pass.objective);
      if (is_last && pass.results != nullptr) pass.results->post(outputs[0]);
      const auto [traffic, is_new] = traffic_.try_emplace(&program);
      if (is_new) traffic->second = bytes_to_send(program.graph());
      cost.bytes_sent += traffic->second;
    }
  }
  cost.bytes_sent += strategy_->after_step(step);
  cost.network_seconds = (topology_.world().time_waited() - waited_before).count();
  cost.seconds = seconds_since(start);
  outcome.ended = Clock::now();
}

void TrainStep::break_off(size_t objective) {
  committed_ = std::move(pending_.back().losses);
  pending_.pop_back();
  while (committed_.size() < objective) {
    const std::span numbers = take_result(results_[committed_.size()]).elements<const double>();
    committed_.push_back({numbers[entry_loss], numbers[entry_weight]});
  }
  throw RanksLost();
}

StepOutcome TrainStep::take_outcome() {
  const Clock::time_point start = Clock::now();
  StepOutcome outcome = std::move(pending_.front());
  pending_.pop_front();
  bool has_fault = false;
  for (size_t i = outcome.losses.size(); i < objective_steps_.size(); ++i) {
    const std::span<const double> numbers = take_result(results_[i]).elements<const double>();
    outcome.losses.push_back({numbers[entry_loss], numbers[entry_weight]});
    if (i == 0) outcome.learning_rate *= numbers[entry_warmup_factor];
    outcome.gradient_norm = std::hypot(outcome.gradient_norm, numbers[entry_norm]);
    outcome.stop_request = static_cast<StopRequest>(
        std::ranges::upper_bound(kRequestCodes, numbers[entry_stop_requests]) -
        kRequestCodes.begin() - 1);
    outcome.is_skipped |= numbers[entry_is_finite] == 0;
    has_fault |= numbers[entry_is_finite] == 0 && numbers[entry_is_overflow] == 0;
    if (const double culprit = numbers[entry_non_finite];
        culprit >= 0 && !outcome.non_finite.defined())
      outcome.non_finite = objective_steps_[i].parameters()[static_cast<size_t>(culprit)];
  }
  outcome.is_overflow = outcome.is_skipped && !has_fault;
  outcome.cost.seconds += seconds_since(start);
  if (!backend_.is_host()) outcome.ended = Clock::now();
  return outcome;
}

}  // namespace tutti
