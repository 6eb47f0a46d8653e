#include "core/ops/csr.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"

namespace tutti {
namespace {

TensorType integers(int64_t count) { return {DType::int64, {count}}; }

/// A negative column would count from the end. One past the end is refused where it is used.
Tensor as_indices(const Tensor& columns, int64_t width) {
  return where(columns < 0, width, columns);
}

/// Names a part of a matrix in the error of an op that is there to check it.
ModulePath checking(std::string_view part, const Csr& matrix) {
  const std::string& outer = ModulePath::current();
  return ModulePath(
      fmt::format("the {} of {}{}{}", part, to_string(matrix), outer.empty() ? "" : " in ", outer));
}

/// Bounds-checks columns that no other op takes as indices. The zeros are a broadcast scalar, so
/// they take no memory.
Tensor checked(const Tensor& columns, const Csr& matrix) {
  const ModulePath site = checking("columns", matrix);
  return columns + take(zeros(integers(matrix.shape()[1])), 0, columns);
}

void require_operands(bool fit, const std::string& a, const std::string& b) {
  if (!fit) {
    refuse("matmul",
           fmt::format("it takes matrices of one type and inner size, not {} x {}", a, b));
  }
}

}  // namespace

/// Vectors of the capacity's length. A spare entry is a 0 in the first row and column.
struct Csr::Entries {
  Tensor rows;
  Tensor columns;
  Tensor values;
  Tensor is_used;

  /// [count, W]: each entry's value times row `from` of `dense`, added up in row `to`.
  Tensor carry(const Tensor& dense, const Tensor& from, const Tensor& to, int64_t count) const {
    Tensor sums = zeros({dense.dtype(), {count, dense.size(1)}});
    if (count == 0 || dense.size(0) == 0) return sums;  // There is no row for a spare entry.
    const Tensor terms = take(dense, 0, from) * unsqueeze(values, 1);
    return scatter_add(sums, 0, unsqueeze(to, 1), where(unsqueeze(is_used, 1), terms, 0));
  }
};

Csr::Csr(const Tensor& row_starts, const Tensor& columns, Tensor values, int64_t width)
    : values_(std::move(values)), width_(width) {
  if (row_starts.rank() != 1 || row_starts.count() == 0 || columns.rank() != 1 ||
      values_.shape() != columns.shape() || !is_integer(row_starts.dtype()) ||
      !is_integer(columns.dtype()) || width < 0) {
    refuse("csr",
           fmt::format("it takes integers [rows + 1], integers and values of one length, and "
                       "a width: {}, {}, {}, {}",
                       to_string(row_starts.type()), to_string(columns.type()),
                       to_string(values_.type()), width));
  }
  row_starts_ = cast(row_starts, DType::int64);
  columns_ = cast(columns, DType::int64);
  if (!row_starts_.is_traced() && !columns_.is_traced()) check_integers();
}

void Csr::check_integers() const {
  const Tensor host_starts = row_starts_.to(cpu_backend());
  const Tensor host_columns = columns_.to(cpu_backend());
  const std::span starts = host_starts.elements<const int64_t>();
  if (starts.front() != 0 || !std::ranges::is_sorted(starts) || starts.back() > columns_.count()) {
    refuse("csr", fmt::format("the row starts of {} must rise from 0 to at most its {} entries",
                              to_string(*this), columns_.count()));
  }
  for (const int64_t column : host_columns.elements<const int64_t>().first(starts.back())) {
    if (column < 0 || column >= width_)
      refuse("csr", fmt::format("column {} is outside {}", column, to_string(*this)));
  }
}

Csr Csr::from_padded(const Tensor& columns, const Tensor& values, int64_t width) {
  if (columns.rank() != 2 || columns.shape() != values.shape()) {
    refuse("csr", fmt::format("padded rows are columns and values of one shape [N, L]: {}, {}",
                              to_string(columns.type()), to_string(values.type())));
  }
  Csr matrix(iota(columns.size(0) + 1) * columns.size(1), flatten(columns), flatten(values), width);
  matrix.row_length_ = columns.size(1);
  return matrix;
}

Csr Csr::from_dense(const Tensor& matrix) {
  if (matrix.rank() != 2) refuse("csr", to_string(matrix.type()) + " is not a matrix");
  const Untraced now;
  const Tensor flat = flatten(matrix.to(cpu_backend()));
  const Tensor is_entry = not_equal(flat, 0).to(cpu_backend());
  const std::span flags = is_entry.elements<const bool>();
  const int64_t width = matrix.size(1);
  std::vector<int64_t> starts{0};
  std::vector<int64_t> columns;
  std::vector<int64_t> places;
  for (int64_t row = 0; row < matrix.size(0); ++row) {
    for (int64_t column = 0; column < width; ++column) {
      if (!flags[(row * width) + column]) continue;
      columns.push_back(column);
      places.push_back((row * width) + column);
    }
    starts.push_back(std::ssize(columns));
  }
  const auto vector = [](const std::vector<int64_t>& numbers) {
    return Tensor::from({std::ssize(numbers)}, numbers);
  };
  return {vector(starts), vector(columns), take(flat, 0, vector(places)), width};
}

Csr::Entries Csr::entries() const {
  const int64_t capacity = columns_.count();
  const Tensor is_used = iota(capacity) < select(row_starts_, 0, -1);
  // Traced starts that do not rise from 0 give an end past the last mark, which is refused.
  const Tensor given_ends = slice(row_starts_, 0, 1, row_starts_.count());
  const Tensor rises =
      logical_and(given_ends >= slice(row_starts_, 0, 0, -1), equal(select(row_starts_, 0, 0), 0));
  const Tensor ends = where(rises, given_ends, capacity + 1);
  // An entry's row is the number of rows that end at or before it.
  const Tensor marks = [&] {
    const ModulePath site = checking("row starts", *this);
    return scatter_add(zeros(integers(capacity + 1)), 0, ends, ones(ends.type()));
  }();
  const Tensor rows = slice(cumulative_sum(marks, 0), 0, 0, capacity);
  const Tensor columns = as_indices(columns_, width_);
  return {where(is_used, rows, 0), where(is_used, columns, 0), where(is_used, values_, 0), is_used};
}

Tensor Csr::to_dense() const {
  const Entries all = entries();
  const Tensor flat = zeros({values_.dtype(), {element_count(shape())}});
  if (flat.count() == 0) return reshape(flat, shape());
  const Tensor places = (all.rows * width_) + checked(all.columns, *this);
  return reshape(scatter_add(flat, 0, places, all.values), shape());
}

std::string to_string(const Csr& matrix) {
  return fmt::format("{} CSR {}", name_of(matrix.values().dtype()), to_string(matrix.shape()));
}

Tensor matmul(const Csr& a, const Tensor& b) {
  require_operands(
      (b.rank() == 1 || b.rank() == 2) && b.size(0) == a.width_ && b.dtype() == a.values_.dtype(),
      to_string(a), to_string(b.type()));
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, 1)), 1);
  const int64_t rows = a.shape()[0];
  if (a.row_length_) {
    const Tensor picked =
        take(b, 0, reshape(as_indices(a.columns_, a.width_), {rows, *a.row_length_}));
    return sum(picked * reshape(a.values_, {rows, *a.row_length_, 1}), {1});
  }
  const Csr::Entries entries = a.entries();
  return entries.carry(b, entries.columns, entries.rows, rows);
}

Tensor matmul(const Tensor& a, const Csr& b) {
  require_operands((a.rank() == 1 || a.rank() == 2) && a.size(-1) == b.shape()[0] &&
                       a.dtype() == b.values_.dtype(),
                   to_string(a.type()), to_string(b));
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b), 0);
  const Csr::Entries entries = b.entries();
  return transpose(entries.carry(transpose(a), entries.rows, entries.columns, b.width_));
}

Csr matmul_as_csr(const Tensor& a, const Csr& b) {
  require_operands(a.rank() == 2 && a.size(1) == b.shape()[0] && a.dtype() == b.values_.dtype(),
                   to_string(a.type()), to_string(b));
  const Csr::Entries entries = b.entries();
  const int64_t capacity = entries.columns.count();
  const int64_t rows = a.size(0);
  const int64_t room = std::min(capacity, b.width_);
  if (room == 0)
    return {zeros(integers(rows + 1)), zeros(integers(0)), zeros({a.dtype(), {0}}), b.width_};

  // The different columns are numbered in rising order. Spare entries sort last, and get no number.
  const Tensor keys = where(entries.is_used, checked(entries.columns, b), b.width_);
  const Tensor order = argsort(keys, 0);
  const Tensor sorted = take(keys, 0, order);
  const Tensor previous = pad(slice(sorted, 0, 0, -1), 0, 1, 0, -1);
  const Tensor is_new = logical_and(not_equal(sorted, previous), sorted < b.width_);
  const Tensor seen = cumulative_sum(cast(is_new, DType::int64), 0);
  const Tensor numbers = maximum(seen - 1, 0);
  const Tensor distinct = scatter_add(zeros(integers(room)), 0, numbers, where(is_new, sorted, 0));
  const Tensor packed = entries.carry(transpose(a), entries.rows,
                                      scatter(zeros(integers(capacity)), 0, order, numbers), room);

  // Rows follow each other without gaps, though their length is known only at run time.
  const Tensor length = select(seen, 0, -1);
  const Tensor entry = iota(rows * room);
  const Tensor number = fmod(entry, length);
  const Tensor values =
      take(flatten(packed), 0, (number * rows) + minimum(entry / length, rows - 1));
  return {iota(rows + 1) * length, take(distinct, 0, number),
          where(entry < length * rows, values, 0), b.width_};
}

}  // namespace tutti
