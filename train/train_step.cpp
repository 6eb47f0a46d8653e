#include "train/train_step.h"

#include <algorithm>
#include <cfloat>

#include "autograd/grad.h"
#include "core/context.h"
#include "core/ops.h"
#include "dist/collectives.h"

namespace tutti {
namespace {

// The numbers that change from one run of a program to the next arrive as one float64 vector, and
// a step's outcome leaves as another.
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
  outcome_non_finite,
  outcome_count
};
const TensorType kControlsType{DType::float64, {control_count}};
const TensorType kOutcomeType{DType::float64, {outcome_count}};

Tensors values_of(const Variables& variables) { return {variables.begin(), variables.end()}; }

TensorTypes types_of(const Variables& variables) {
  TensorTypes types;
  for (const Variable& variable : variables) types.push_back(variable.type());
  return types;
}

Tensor as_doubles(Tensors scalars) {
  for (Tensor& scalar : scalars) scalar = cast(scalar, DType::float64);
  return stack(scalars);
}

struct GradientSize {
  Tensor norm;
  Tensor first_non_finite;  ///< Its place in the list, or -1.
};

GradientSize measure(const Tensors& gradients) {
  Tensor squares = zeros({DType::float32, {}});
  Tensor culprit = full({DType::float32, {}}, -1);
  for (size_t i = 0; i < gradients.size(); ++i) {
    const Tensor own = sum(square(gradients[i]));
    squares = squares + own;
    culprit = where(logical_or(culprit >= 0, is_finite(own)), culprit, i);
  }
  return {sqrt(squares), culprit};
}

}  // namespace

struct TrainStep::Controls {
  explicit Controls(const Tensor& vector) : vector_(vector) {}

  Tensor get(Control which, DType dtype) const { return cast(select(vector_, 0, which), dtype); }

 private:
  Tensor vector_;
};

/// The gradient of the summed loss for each parameter, then that loss and its weight.
struct TrainStep::Contribution {
  Tensors terms;

  Tensors gradients() const { return {terms.begin(), terms.end() - 2}; }
  WeightedSum loss() const { return {terms.end()[-2], terms.back()}; }
};

TrainStep::TrainStep(const Job& job, Communicator& communicator,
                     const std::shared_ptr<Arena>& arena)
    : job_(job),
      communicator_(communicator),
      backend_(arena->backend()),
      micro_batches_(job.share(0, 1).micro_batches),
      buffers_(job.task.model().buffers()),
      accumulate_([this](const Tensors& arguments) { return trace_accumulation(arguments); },
                  arena),
      finish_([this](const Tensors& arguments) { return trace_finish(arguments); }, arena),
      staged_controls_{staging_tensor(kControlsType, backend_),
                       staging_tensor(kControlsType, backend_)},
      uploader_(backend_),
      outcomes_(kOutcomeType, backend_) {
  job.task.model().move_to(backend_);
  order_parameters();
  buckets_.emplace(types_of(parameters_), job.codec->length_multiple(communicator.size()));
  create_state();
}

// Every rank traces the same shape here, so all agree on the buckets whatever their own slices.
void TrainStep::order_parameters() {
  Trace trace;
  const TrainingMode training;
  const RandomKey key(0);
  Tensors arguments;
  for (const TensorType& type :
       job_.task.argument_types(job_.micro_batch_size(communicator_.size()))) {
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

void TrainStep::create_state() {
  update_count_ = Variable("optimizer.updates", {DType::int64, {}}, backend_);
  for (const Variable& parameter : parameters_) {
    Variables& slots = slots_.emplace_back();
    for (const std::string& slot : job_.optimizer->slot_names()) {
      slots.emplace_back("optimizer." + slot + "." + parameter.name(), parameter.type(), backend_);
    }
  }
  if (micro_batches_ == 1) return;
  TensorTypes sums = types_of(parameters_);
  sums.insert(sums.end(), 2, {DType::float32, {}});
  for (const TensorType& type : sums) sums_.emplace_back("sum", type, backend_);
  for (const Variable& buffer : buffers_)
    buffers_before_.emplace_back(buffer.name() + ".before", buffer.type(), backend_);
}

Variables TrainStep::state() const {
  Variables state{update_count_};
  for (const Variables& slots : slots_) state.insert(state.end(), slots.begin(), slots.end());
  return state;
}

TrainStep::Contribution TrainStep::contribute(const Tensors& arguments,
                                              const Controls& controls) const {
  const int64_t samples = arguments[0].size(0);
  Tensors terms(parameters_.size());
  WeightedSum loss{zeros({DType::float32, {}}), zeros({DType::float32, {}})};
  if (samples > 0) {
    const TrainingMode training;
    const RandomKey key(Tensor::scalar(job_.seed(), DType::int64),
                        controls.get(control_step, DType::int64),
                        controls.get(control_first_sample, DType::int64), samples);
    loss = job_.task.loss().compute(job_.task.predict(arguments));
    terms = grad(loss.sum, values_of(parameters_));
  }
  for (size_t i = 0; i < terms.size(); ++i) {
    if (!terms[i].defined()) terms[i] = zeros(parameters_[i].type());
  }
  terms.insert(terms.end(), {loss.sum, loss.weight});

  const Tensor is_first = controls.get(control_is_first, DType::float32) > 0;
  for (size_t i = 0; i < sums_.size(); ++i) terms[i] = terms[i] + where(is_first, 0, sums_[i]);
  return {terms};
}

Tensors TrainStep::trace_accumulation(const Tensors& arguments) const {
  const Controls controls(arguments.back());
  const Tensor is_first = controls.get(control_is_first, DType::float32) > 0;
  for (size_t i = 0; i < buffers_.size(); ++i)
    buffers_before_[i].assign(where(is_first, buffers_[i], buffers_before_[i]));
  const Contribution so_far = contribute(arguments, controls);
  for (size_t i = 0; i < sums_.size(); ++i) sums_[i].assign(so_far.terms[i]);
  return {};
}

Tensors TrainStep::trace_finish(const Tensors& arguments) const {
  const Controls controls(arguments.back());
  const Tensors buffers_before = values_of(micro_batches_ == 1 ? buffers_ : buffers_before_);
  const Contribution own = contribute(arguments, controls);

  Pending tally = [&] {
    const ModulePath path("loss");
    const Tensor checkpoint = controls.get(control_checkpoint, DType::float64);
    return all_reduce(communicator_, as_doubles({own.loss().sum, own.loss().weight, checkpoint}));
  }();
  const Tensors gradients = buckets_->sum(communicator_, *job_.codec, own.gradients());
  const Tensor totals = tally.wait();
  const Tensor loss = select(totals, 0, 0);
  const Tensor weight = select(totals, 0, 1);

  // The division by the weight and the clipping are one factor, applied inside the update's pass.
  const GradientSize size = measure(gradients);
  Tensor scale = 1 / maximum(cast(weight, DType::float32), FLT_MIN);
  const Tensor norm = size.norm * scale;
  if (const Setting& limit = job_.config["train"]["clip_norm"]; !limit.is_null()) {
    scale = scale * minimum(limit.real() / (norm + 1e-6), 1);
  }
  const Tensor is_sound = logical_and(is_finite(norm), is_finite(cast(loss, DType::float32)));

  update(gradients, scale, is_sound, controls);
  for (size_t i = 0; i < buffers_.size(); ++i)
    buffers_[i].assign(where(is_sound, buffers_[i], buffers_before[i]));
  return {as_doubles({controls.get(control_step, DType::float64), loss, weight,
                      select(totals, 0, 2), norm, is_sound, size.first_non_finite})};
}

void TrainStep::update(const Tensors& gradients, const Tensor& scale, const Tensor& is_sound,
                       const Controls& controls) const {
  const ModulePath path("optimizer");
  const auto commit = [&](const Variable& variable, const Tensor& value) {
    variable.assign(where(is_sound, value, variable));
  };
  const Tensor number = update_count_ + 1;
  const Optimizer::Progress progress{controls.get(control_rate, DType::float32),
                                     cast(number, DType::float64)};
  commit(update_count_, number);
  for (size_t i = 0; i < parameters_.size(); ++i) {
    Tensors slots = values_of(slots_[i]);
    commit(parameters_[i],
           job_.optimizer->update(parameters_[i], gradients[i] * scale, slots, progress));
    for (size_t k = 0; k < slots.size(); ++k) commit(slots_[i][k], slots[k]);
  }
}

const Program& TrainStep::prepare() {
  const auto types = [this](int micro_batch) {
    const Share share = job_.share(communicator_.rank(), communicator_.size());
    TensorTypes all = job_.task.argument_types(
        micro_batch_slice(job_.sampler.batch_size(0), share, micro_batch).size);
    all.push_back(kControlsType);
    return all;
  };
  if (micro_batches_ > 1) accumulate_.program(types(0));
  return finish_.program(types(micro_batches_ - 1));
}

void TrainStep::run(int64_t step, Loader& loader, bool wants_checkpoint) {
  for (int micro_batch = 0; micro_batch < micro_batches_; ++micro_batch) {
    const Batch& batch = loader.next();
    std::swap(staged_controls_[0], staged_controls_[1]);
    const std::span<double> controls = staged_controls_[0].elements<double>();
    controls[control_step] = static_cast<double>(step);
    controls[control_first_sample] = static_cast<double>(batch.first_sample);
    controls[control_is_first] = micro_batch == 0 ? 1 : 0;
    controls[control_rate] = job_.schedule->rate(step);
    controls[control_checkpoint] = wants_checkpoint ? 1 : 0;
    Task::set_arguments(batch, arguments_);
    arguments_.push_back(staged_controls_[0]);

    const Tensors& arguments = uploader_.upload(arguments_);
    if (micro_batch + 1 < micro_batches_) {
      accumulate_(arguments);
    } else {
      outcomes_.post(finish_(arguments)[0]);
    }
  }
}

StepOutcome TrainStep::take_outcome() {
  const std::span<const double> numbers = outcomes_.take().elements<const double>();
  const double culprit = numbers[outcome_non_finite];
  return {.step = static_cast<int64_t>(numbers[outcome_step]),
          .loss_sum = numbers[outcome_loss],
          .loss_weight = numbers[outcome_weight],
          .gradient_norm = numbers[outcome_norm],
          .is_skipped = numbers[outcome_is_sound] == 0,
          .wants_checkpoint = numbers[outcome_checkpoint] > 0,
          .non_finite = culprit >= 0 ? parameters_[static_cast<size_t>(culprit)] : Variable()};
}

}  // namespace tutti
