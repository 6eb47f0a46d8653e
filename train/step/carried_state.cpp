#include "train/step/carried_state.h"

#include "core/ops/ops.h"
#include "dist/collectives.h"

namespace tutti {
namespace {

/// Whether each row is of the micro-batch, in a shape that broadcasts along the rows.
Tensor in_micro_batch(const Variable& all, const Controls<Tensor>& controls, int64_t samples) {
  Shape column(all.type().rank(), 1);
  column[0] = all.type().shape[0];
  const Tensor place = iota(column[0]) - controls.first_sample;
  return reshape(logical_and(place >= 0, place < samples), column);
}

}  // namespace

CarriedState::CarriedState(const TensorTypes& sample_types, int64_t batch_size, Backend& backend) {
  for (TensorType type : sample_types) {
    type.shape.insert(type.shape.begin(), batch_size);
    variables_.emplace_back("carried." + std::to_string(variables_.size()), type, backend);
  }
}

Tensors CarriedState::trace_read(const Controls<Tensor>& controls, int64_t samples) const {
  Tensors rows;
  for (const Variable& all : variables_)
    rows.push_back(
        where(controls.starts_epoch, 0, take(all, 0, iota(samples) + controls.first_sample)));
  return rows;
}

void CarriedState::trace_write(const Controls<Tensor>& controls, const Tensors& rows) const {
  for (size_t i = 0; i < variables_.size(); ++i) {
    const Variable& all = variables_[i];
    const int64_t samples = rows[i].size(0);
    if (samples == 0) continue;
    const Tensor place = clamp(iota(all.type().shape[0]) - controls.first_sample, 0, samples - 1);
    all.assign(where(in_micro_batch(all, controls, samples), take(rows[i], 0, place), all));
  }
}

void CarriedState::trace_share(Communicator& ranks, const Controls<Tensor>& controls,
                               int64_t samples) const {
  for (const Variable& all : variables_) {
    const Tensor is_own = in_micro_batch(all, controls, samples);
    Pending writers = all_reduce(ranks, cast(is_own, DType::float32));
    Pending rows = all_reduce(ranks, where(is_own, all, 0));
    const Tensor is_written = writers.wait() > 0;
    all.assign(where(is_written, rows.wait(), all));
  }
}

void CarriedState::share(Communicator& communicator, Slice own) const {
  for (const Variable& all : variables_) {
    const Tensor rows = slice(all.data().to(cpu_backend()), 0, own.first, own.first + own.size);
    const int64_t after = all.type().shape[0] - own.first - own.size;
    all.assign(all_reduce(communicator, pad(rows, 0, own.first, after)).wait());
  }
}

}  // namespace tutti
