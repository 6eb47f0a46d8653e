#include "train/train_step.h"

#include <algorithm>
#include <chrono>

#include "autograd/grad.h"
#include "core/compile/lower_precision.h"
#include "core/context.h"
#include "core/ops.h"
#include "dist/collectives.h"

namespace tutti {
namespace {

// The numbers that change from one run of a program to the next arrive as one float64 vector, its
// last argument, and a step's outcome leaves as another.
enum Control : uint8_t {
  control_step,
  control_first_sample,
  control_is_first,
  control_rate,
  control_checkpoint,
  control_count
};
enum Outcome : uint8_t {
  outcome_step,
  outcome_loss,
  outcome_weight,
  outcome_checkpoint,
  outcome_norm,
  outcome_is_sound,
  outcome_is_overflow,
  outcome_non_finite,
  outcome_count
};
const TensorType kControlsType{DType::float64, {control_count}};
const TensorType kOutcomeType{DType::float64, {outcome_count}};
const TensorType kNumberType{DType::float32, {}};

Tensor control(const Tensors& arguments, Control which, DType dtype) {
  return cast(select(arguments.back(), 0, which), dtype);
}

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

Tensors values_of(const Variables& variables) { return {variables.begin(), variables.end()}; }

std::optional<DType> narrow_type(const Setting& precision) {
  if (precision.is("bf16")) return DType::bfloat16;
  return precision.is("fp16") ? std::optional(DType::float16) : std::nullopt;
}

}  // namespace

TrainStep::TrainStep(const Job& job, const SyncPlan& plan, const Topology& topology,
                     const std::shared_ptr<Arena>& arena)
    : job_(job),
      plan_(plan),
      topology_(topology),
      backend_(arena->backend()),
      micro_batches_(job.share(0, 1).micro_batches),
      narrow_type_(narrow_type(job.config["train"]["precision"])),
      buffers_(job.task.model().buffers()),
      staged_controls_{staging_tensor(kControlsType, backend_),
                       staging_tensor(kControlsType, backend_)},
      uploader_(backend_),
      outcomes_(kOutcomeType, backend_) {
  job.task.model().move_to(backend_);
  order_parameters();
  create_accumulators();
  const Setting& clip_norm = job.config["train"]["clip_norm"];
  updater_.emplace(parameters_, *job.optimizer,
                   clip_norm.is_null() ? std::nullopt : std::optional(clip_norm.real()), plan,
                   topology, backend_);
  if (narrow_type_ == DType::float16) loss_scale_.emplace(job.sampler.batch_size(0), backend_);

  if (plan.fragments) {
    Variables weights = job.task.model().parameters();
    std::erase_if(weights, [this](const Variable& weight) {
      return std::ranges::count(unreached_, weight) > 0;
    });
    if (Packing::end_to_end(weights).length < plan.fragments->parts)
      plan.settings["parts"].reject("the model has fewer weights than that");
    fragments_.emplace(weights, *plan.fragments, *plan.codec, topology, arena);
    if (loss_scale_) std::ranges::copy(loss_scale_->state(), std::back_inserter(weights));
    for (const Variable& variable : weights) variable.set_sharing(Sharing::per_replica);
  }
  const CompileOptions options{.overlap = plan.settings["overlap"].flag()};
  for (const Phase phase : {Phase::warm_up, Phase::main}) {
    programs_.push_back({{polling(&TrainStep::trace_accumulation, phase), arena, options},
                         {polling(&TrainStep::trace_finish, phase), arena, options}});
  }
}

// Every rank traces the same shape here, so all agree on the buckets whatever their own slices.
void TrainStep::order_parameters() {
  Trace trace;
  const TrainingMode training;
  const RandomKey key(0);
  Tensors arguments;
  for (const TensorType& type :
       job_.task.argument_types(job_.micro_batch_size(topology_.world().size()))) {
    arguments.push_back(trace.input(type));
  }
  const Variables all = job_.task.model().parameters();
  const Tensor loss = job_.task.loss().compute(job_.task.predict(arguments)).sum;
  const Tensors gradients = grad(loss, values_of(all));

  // A tied weight is ready only after its last use, so order by final writer.
  std::multimap<int, Variable> by_writer;
  for (size_t i = 0; i < all.size(); ++i) {
    if (gradients[i].defined()) {
      const Value gradient = trace.value(gradients[i]);
      by_writer.emplace(trace.graph().viewed(gradient).node, all[i]);
    } else {
      unreached_.push_back(all[i]);
    }
  }
  for (const auto& [writer, parameter] : by_writer) parameters_.push_back(parameter);
  uses_batch_statistics_ = std::ranges::any_of(trace.graph().nodes, [&](const Node& node) {
    return is<op::BatchNorm>(node.op) && !is_stored(trace.graph().producer(node.inputs[3]).op);
  });
}

void TrainStep::create_accumulators() {
  if (micro_batches_ == 1) return;
  for (const Variable& parameter : parameters_)
    sums_.emplace_back(parameter.name() + ".sum", parameter.type(), backend_);
  for (const char* name : {"loss.sum", "loss.weight"})
    sums_.emplace_back(name, kNumberType, backend_);
  for (const Variable& buffer : buffers_)
    buffers_before_.emplace_back(buffer.name() + ".before", buffer.type(), backend_);
}

SavedStates TrainStep::state() const {
  SavedStates states = updater_->state();
  if (fragments_) std::ranges::copy(fragments_->state(), std::back_inserter(states));
  if (loss_scale_) {
    for (const Variable& variable : loss_scale_->state()) states.push_back({variable});
  }
  return states;
}

Tensor TrainStep::loss_scale() const {
  return loss_scale_ ? loss_scale_->value() : ones(kNumberType);
}

/// The gradient of the micro-batch's summed loss for each parameter, then that loss and its weight.
Tensors TrainStep::forward_and_backward(const Tensors& arguments, Phase phase) const {
  const int64_t samples = arguments[0].size(0);
  Tensors terms(parameters_.size());
  WeightedSum loss{zeros(kNumberType), zeros(kNumberType)};
  std::optional<GlobalBatch> ranks;
  if (Communicator& scope = updater_->scope(phase);
      plan_.has_global_batch_norm && scope.size() > 1) {
    ranks.emplace([&scope](const Tensor& x) { return all_reduce(scope, x).wait(); });
  }
  // Even without samples, a rank has to take part in the exchanges of statistics.
  if (samples > 0 || ranks) {
    const TrainingMode training;
    const RandomKey key(Tensor::scalar(job_.seed(), DType::int64),
                        control(arguments, control_step, DType::int64),
                        control(arguments, control_first_sample, DType::int64), samples);
    loss = job_.task.loss().compute(job_.task.predict(arguments));
    terms = grad({loss.sum}, {loss_scale()}, values_of(parameters_));
  }
  for (size_t i = 0; i < terms.size(); ++i) {
    if (!terms[i].defined()) terms[i] = zeros(parameters_[i].type());
  }
  terms.insert(terms.end(), {loss.sum, loss.weight});
  return terms;
}

/// The same, summed over the step's micro-batches so far.
Tensors TrainStep::contribute(const Tensors& arguments, Phase phase) const {
  const Function pass = [&](const Tensors& given) { return forward_and_backward(given, phase); };
  Tensors terms =
      narrow_type_ ? with_lower_precision(*narrow_type_, pass, arguments) : pass(arguments);
  const Tensor is_first = control(arguments, control_is_first, DType::float32) > 0;
  for (size_t i = 0; i < sums_.size(); ++i) terms[i] = terms[i] + where(is_first, 0, sums_[i]);
  return terms;
}

Tensors TrainStep::trace_accumulation(const Tensors& arguments, Phase phase) const {
  const Tensor is_first = control(arguments, control_is_first, DType::float32) > 0;
  for (size_t i = 0; i < buffers_.size(); ++i)
    buffers_before_[i].assign(where(is_first, buffers_[i], buffers_before_[i]));
  const Tensors terms = contribute(arguments, phase);
  for (size_t i = 0; i < sums_.size(); ++i) sums_[i].assign(terms[i]);
  return {};
}

Tensors TrainStep::trace_finish(const Tensors& arguments, Phase phase) const {
  const Tensors buffers_before = values_of(micro_batches_ == 1 ? buffers_ : buffers_before_);
  const Tensors terms = contribute(arguments, phase);
  const Updater::Verdict verdict =
      updater_->trace({.gradients = {terms.begin(), terms.end() - 2},
                       .loss = {terms.end()[-2], terms.back()},
                       .loss_scale = loss_scale(),
                       .learning_rate = control(arguments, control_rate, DType::float32),
                       .wish = control(arguments, control_checkpoint, DType::float64)},
                      phase);
  for (size_t i = 0; i < buffers_.size(); ++i)
    buffers_[i].assign(where(verdict.is_sound, buffers_[i], buffers_before[i]));

  Tensors outcome(outcome_count);
  outcome[outcome_step] = control(arguments, control_step, DType::float64);
  outcome[outcome_loss] = verdict.loss.sum;
  outcome[outcome_weight] = verdict.loss.weight;
  outcome[outcome_checkpoint] = verdict.wishes;
  outcome[outcome_norm] = verdict.gradient_norm;
  outcome[outcome_is_sound] = verdict.is_sound;
  outcome[outcome_is_overflow] =
      loss_scale_ ? loss_scale_->adapt(verdict.is_sound, verdict.loss.sum) : zeros(kNumberType);
  outcome[outcome_non_finite] = verdict.first_non_finite;
  for (Tensor& number : outcome) number = cast(number, DType::float64);
  return {stack(outcome)};
}

/// A program's function, which also keeps streamed fragments moving while it computes.
Function TrainStep::polling(Tensors (TrainStep::*body)(const Tensors&, Phase) const,
                            Phase phase) const {
  return [this, body, phase](const Tensors& arguments) {
    std::optional<Pending> polls;
    if (fragments_ && fragments_->streams()) polls = keep_polling(topology_.world());
    Tensors results = (this->*body)(arguments, phase);
    if (polls) polls->wait();
    return results;
  };
}

const Program& TrainStep::prepare() {
  const auto types = [this](int micro_batch) {
    const Share share = job_.share(topology_.world().rank(), topology_.world().size());
    TensorTypes all = job_.task.argument_types(
        micro_batch_slice(job_.sampler.batch_size(0), share, micro_batch).size);
    all.push_back(kControlsType);
    return all;
  };
  Programs& programs = programs_[static_cast<size_t>(Phase::main)];
  if (micro_batches_ > 1) programs.accumulate.program(types(0));
  return programs.finish.program(types(micro_batches_ - 1));
}

const Tensors& TrainStep::upload(int64_t step, int micro_batch, const Batch& batch,
                                 bool wants_checkpoint) {
  std::swap(staged_controls_[0], staged_controls_[1]);
  const std::span<double> controls = staged_controls_[0].elements<double>();
  controls[control_step] = static_cast<double>(step);
  controls[control_first_sample] = static_cast<double>(batch.first_sample);
  controls[control_is_first] = micro_batch == 0 ? 1 : 0;
  controls[control_rate] = job_.schedule->rate(step);
  controls[control_checkpoint] = wants_checkpoint ? 1 : 0;
  Task::set_arguments(batch, arguments_);
  arguments_.push_back(staged_controls_[0]);
  return uploader_.upload(arguments_);
}

void TrainStep::run(int64_t step, Loader& loader, bool wants_checkpoint) {
  const Clock::time_point start = Clock::now();
  StepCost& cost = costs_.emplace_back();
  const Communicator::Seconds waited_before = topology_.world().time_waited();
  if (fragments_ && step == plan_.warmup_steps) fragments_->begin();

  Programs& programs = programs_[static_cast<size_t>(phase_of(step))];
  for (int micro_batch = 0; micro_batch < micro_batches_; ++micro_batch) {
    const Clock::time_point asked = Clock::now();
    const Batch& batch = loader.next();
    cost.data_seconds += seconds_since(asked);

    const Tensors& arguments = upload(step, micro_batch, batch, wants_checkpoint);
    const bool is_last = micro_batch + 1 == micro_batches_;
    Program& program = (is_last ? programs.finish : programs.accumulate).program_for(arguments);
    const Tensors& results = program.run(arguments);
    if (is_last) outcomes_.post(results[0]);
    const auto [traffic, is_new] = traffic_.try_emplace(&program);
    if (is_new) traffic->second = bytes_to_send(program.graph());
    cost.bytes_sent += traffic->second;
  }
  if (fragments_ && step >= plan_.warmup_steps)
    cost.bytes_sent += fragments_->after_step(step + 1 - plan_.warmup_steps);
  cost.network_seconds = (topology_.world().time_waited() - waited_before).count();
  cost.seconds = seconds_since(start);
}

StepOutcome TrainStep::take_outcome() {
  const Clock::time_point start = Clock::now();
  const std::span<const double> numbers = outcomes_.take().elements<const double>();
  StepCost cost = costs_.front();
  costs_.erase(costs_.begin());
  cost.seconds += seconds_since(start);
  const auto step = static_cast<int64_t>(numbers[outcome_step]);
  const double culprit = numbers[outcome_non_finite];
  return {.step = step,
          .is_local = updater_->scope(phase_of(step)).size() < topology_.world().size(),
          .loss_sum = numbers[outcome_loss],
          .loss_weight = numbers[outcome_weight],
          .gradient_norm = numbers[outcome_norm],
          .is_skipped = numbers[outcome_is_sound] == 0,
          .is_overflow = numbers[outcome_is_overflow] != 0,
          .wants_checkpoint = numbers[outcome_checkpoint] > 0,
          .non_finite = culprit >= 0 ? parameters_[static_cast<size_t>(culprit)] : Variable(),
          .cost = cost};
}

}  // namespace tutti
