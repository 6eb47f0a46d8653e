#include "train/step/row_updater.h"

#include <fmt/core.h>

#include "core/graph/context.h"
#include "core/ops/ops.h"
#include "dist/collectives.h"

namespace tutti {
namespace {

TensorType with_rows(TensorType type, int64_t count) {
  type.shape.at(0) = count;
  return type;
}

/// Shows a vector with an element for each row so that it broadcasts along them.
Tensor per_row(const Tensor& vector, int rank) {
  Shape shape(rank, 1);
  shape[0] = vector.size(0);
  return reshape(vector, shape);
}

void write_rows(const Variable& table, const Tensor& rows, const Tensor& values) {
  table.assign(scatter(table, 0, per_row(rows, values.rank()), values));
}

/// For each place in a list of rows, the last place that has the same row. Only marks that were
/// just written are read, so they need no clearing, and nothing is sorted.
Tensor last_places(const Tensor& rows, const Variable& marks) {
  write_rows(marks, rows, iota(rows.size(0)));
  return take(marks, 0, rows);
}

Tensor add_at(const Tensor& total, const Tensor& places, const Tensor& values) {
  return scatter_add(total, 0, per_row(places, values.rank()), values);
}

}  // namespace

RowGradient rows_of(const Tensor& gradient, const Variable& table) {
  if (!gradient.defined()) return {zeros({DType::int64, {0}}), zeros(with_rows(table.type(), 0))};
  std::optional<RowGradient> rows = as_rows(gradient);
  if (!rows)
    refuse("sparse gradient", fmt::format("'{}' is not only looked up by rows", table.name()));
  return *std::move(rows);
}

RowGradient padded_to(const RowGradient& gradient, int64_t capacity, const Variable& table) {
  const int64_t spare = capacity - gradient.rows.size(0);
  if (spare < 0) {
    refuse("sparse gradient",
           fmt::format("a smaller batch looks up {} rows of '{}', and the largest only {}",
                       gradient.rows.size(0), table.name(), capacity));
  }
  if (spare == 0) return gradient;
  return {pad(gradient.rows, 0, 0, spare), pad(gradient.values, 0, 0, spare)};
}

RowAccumulator::RowAccumulator(const Variable& table, int64_t capacity, int micro_batches,
                               Backend& backend)
    : kept_(micro_batches - 1),
      rows_(table.name() + ".rows", {DType::int64, {kept_ * capacity}}, backend),
      values_(table.name() + ".sum", with_rows(table.type(), kept_ * capacity), backend) {}

// Each moves the others up by one, so a step's own leave nothing of the step before.
void RowAccumulator::keep(const RowGradient& gradient) const {
  const int64_t capacity = gradient.rows.size(0);
  const RowGradient all = joined(gradient);
  const Tensor front = iota(kept_ * capacity);
  write_rows(rows_, front, slice(all.rows, 0, capacity, INT64_MAX));
  write_rows(values_, front, slice(all.values, 0, capacity, INT64_MAX));
}

RowGradient RowAccumulator::joined(const RowGradient& last) const {
  const int64_t count = kept_ * last.rows.size(0);
  return {concat({slice(rows_, 0, 0, count), last.rows}),
          concat({slice(values_, 0, 0, count), last.values})};
}

RowUpdater::RowUpdater(Variable table, const ParameterGroups::Rule& rule, Sharing sharing,
                       int ranks, Backend& backend)
    : table_(std::move(table)), rule_(&rule) {
  for (const std::string& slot : rule.optimizer->slot_names()) {
    slots_.emplace_back(fmt::format("optimizer.{}.{}", slot, table_.name()), table_.type(), backend,
                        sharing);
  }
  const TensorType marks{DType::int64, {table_.type().shape.at(0)}};
  own_marks_ = Variable(table_.name() + ".own_marks", marks, backend);
  if (ranks > 1) all_marks_ = Variable(table_.name() + ".all_marks", marks, backend);
}

RowUpdater::Sum RowUpdater::exchange(const RowGradient& own, Communicator& ranks) const {
  const ModulePath path("rows of " + table_.name());
  Tensor rows = own.rows;
  Tensor places = last_places(rows, own_marks_);
  Tensor merged = add_at(zeros(own.values.type()), places, own.values);
  if (ranks.size() > 1) {
    Pending pending_rows = all_gather(ranks, rows);
    Pending pending_values = all_gather(ranks, merged);
    rows = pending_rows.wait();
    places = last_places(rows, all_marks_);
    const Tensor values = pending_values.wait();
    // Only zeros collide within a rank's part, so a rank at a time keeps the order of sums on any
    // device, and all ranks get the same bits.
    merged = zeros(values.type());
    const int64_t capacity = own.rows.size(0);
    for (int64_t first = 0; first < rows.size(0); first += capacity) {
      merged = add_at(merged, slice(places, 0, first, first + capacity),
                      slice(values, 0, first, first + capacity));
    }
  }
  return {rows, take(merged, 0, places), sum(square(merged))};
}

void RowUpdater::update(const Sum& sum, const Tensor& scale, const Optimizer::Progress& progress,
                        const Tensor& is_finite_step) const {
  const Tensor old_weights = take(table_, 0, sum.rows);
  Tensors old_slots;
  for (const Variable& slot : slots_) old_slots.push_back(take(slot, 0, sum.rows));
  Tensors slots = old_slots;
  const Tensor weights =
      rule_->optimizer->update(old_weights, sum.values * scale, slots, rule_->scaled(progress));

  const Tensor is_touched = per_row(max(abs(flatten(sum.values, 1)), {1}) > 0, weights.rank());
  const Tensor changes = logical_and(is_finite_step, is_touched);
  write_rows(table_, sum.rows, where(changes, weights, old_weights));
  for (size_t i = 0; i < slots.size(); ++i)
    write_rows(slots_[i], sum.rows, where(changes, slots[i], old_slots[i]));
}

SavedStates RowUpdater::state() const {
  SavedStates states;
  for (const Variable& slot : slots_) states.push_back({slot});
  return states;
}

}  // namespace tutti
