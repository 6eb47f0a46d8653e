#pragma once

// Sparse embedding updates: accumulates, exchanges and applies the gradients of only the rows that
// a step has looked up.

#include "autograd/row_gradient.h"
#include "dist/communicator.h"
#include "dist/packing.h"
#include "train/optim/parameter_groups.h"

namespace tutti {

// Programs and collectives have fixed shapes, so a row gradient is padded with zeros to a capacity.
// That is harmless because a row whose gradient is all zeros counts as untouched.

/// `as_rows`, where an undefined gradient has none. Throws if the gradient is not of rows.
RowGradient rows_of(const Tensor& gradient, const Variable& table);
/// Throws in the table's name if the gradient has more rows than that.
RowGradient padded_to(const RowGradient& gradient, int64_t capacity, const Variable& table);

/// Keeps a table's row gradients of all but the last micro-batch of a step, side by side.
class RowAccumulator {
 public:
  /// `capacity` is the most that any micro-batch may have.
  RowAccumulator(const Variable& table, int64_t capacity, int micro_batches, Backend& backend);

  /// All micro-batches of a step have one capacity.
  void keep(const RowGradient& gradient) const;
  /// Those that were kept, and then this one.
  RowGradient joined(const RowGradient& last) const;
  Variables variables() const { return {rows_, values_}; }

 private:
  int64_t kept_;  ///< Micro-batches.
  Variable rows_;
  Variable values_;
};

/// Turns one rank's row gradient into new rows of a table and of its optimiser's state. It traces
/// nothing whose cost grows with the table.
class RowUpdater {
 public:
  /// The sum over the ranks.
  struct Sum {
    Tensor rows;     ///< They may repeat.
    Tensor values;   ///< Each has the whole of its row's gradient.
    Tensor squares;  ///< Of the gradient's elements, with each row once.
  };

  /// The rule is elementwise, and must outlive this.
  RowUpdater(Variable table, const ParameterGroups::Rule& rule, Sharing sharing, int ranks,
             Backend& backend);

  /// All ranks' gradients have one capacity.
  Sum exchange(const RowGradient& own, Communicator& ranks) const;
  void update(const Sum& sum, const Tensor& scale, const Optimizer::Progress& progress,
              const Tensor& is_finite_step) const;
  SavedStates state() const;

 private:
  Variable table_;
  const ParameterGroups::Rule* rule_;
  Variables slots_;
  /// Scratch with an entry for each row, to find repeats among this rank's rows, and among all.
  Variable own_marks_;
  Variable all_marks_;
};

}  // namespace tutti
