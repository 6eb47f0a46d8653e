#include "train/evaluator.h"

#include "core/ops.h"
#include "dist/collectives.h"
#include "train/job.h"

namespace tutti {
namespace {

enum Total : uint8_t {
  total_loss,
  total_loss_weight,
  total_hits,
  total_targets,
  total_samples,
  total_count
};

Sampler evaluation_sampler(const Pipeline& data, const Setting& config) {
  const Setting& limit = config["eval"]["max_samples"];
  return Sampler::for_evaluation(data.size(), config["train"]["batch_size"].integer(),
                                 limit.is_null() ? std::nullopt : std::optional(limit.integer()));
}

}  // namespace

Record Evaluation::record() const {
  Record record;
  record.set("loss", loss);
  if (accuracy) record.set("accuracy", *accuracy);
  return record.set("count", count);
}

Evaluator::Evaluator(const Task& task, const Pipeline& data, const Setting& config,
                     Communicator& communicator, const std::shared_ptr<Arena>& arena)
    : task_(task),
      communicator_(communicator),
      sampler_(evaluation_sampler(data, config)),
      plan_(loader_plan(config, communicator.rank(), communicator.size())),
      loader_(data, sampler_, plan_, arena->backend()),
      uploader_(arena->backend()),
      totals_("evaluation totals", {DType::float64, {total_count}}, arena->backend()),
      add_batch_([this](const Tensors& arguments) { return trace_batch(arguments); }, arena) {}

Tensors Evaluator::trace_batch(const Tensors& arguments) const {
  const Prediction prediction = task_.predict(arguments);
  const WeightedSum loss = task_.loss().compute(prediction);
  Tensors terms(total_count, zeros({DType::float32, {}}));
  terms[total_loss] = loss.sum;
  terms[total_loss_weight] = loss.weight;
  terms[total_samples] = sum(cast(prediction.weights > 0, DType::float32));
  if (const std::optional<Classification> rows = task_.loss().classification(prediction)) {
    terms[total_hits] = sum(where(equal(argmax(rows->logits, 1), rows->labels), rows->weights, 0));
    terms[total_targets] = sum(rows->weights);
  }
  totals_.assign(totals_ + cast(stack(terms), DType::float64));
  return {};
}

Evaluation Evaluator::run() {
  totals_.assign(zeros(totals_.type()));
  Tensors arguments;
  for (int64_t i = 0; i < sampler_.steps_per_epoch() * plan_.share.micro_batches; ++i) {
    const Batch& batch = loader_.next();
    Task::set_arguments(batch, arguments);
    // Even an empty batch is uploaded, since that waits for the one before to leave its buffer.
    const Tensors& uploaded = uploader_.upload(arguments);
    if (batch.size > 0) add_batch_(uploaded);
  }
  const std::vector<double> totals =
      all_reduce(communicator_, totals_.data().to(cpu_backend())).wait().values();
  Evaluation result{.loss = totals[total_loss] / totals[total_loss_weight],
                    .count = static_cast<int64_t>(totals[total_samples])};
  if (totals[total_targets] > 0) result.accuracy = totals[total_hits] / totals[total_targets];
  return result;
}

}  // namespace tutti
