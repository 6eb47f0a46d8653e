#include <algorithm>

#include "io/onnx/import/operators.h"

namespace tutti::onnx_import {
namespace {

Tensor indices(NodeView& node) {
  node.require(is_integer(node[1].dtype()), "the indices must be integers");
  return node[1];
}

Tensor from_start(const Tensor& given, const TensorOrNumber& size) {
  const Tensor index = cast(given, DType::int64);
  return where(index < 0, index + size, index);
}

Tensor gather_slices(NodeView& node) {
  const Tensor x = node[0];
  const Tensor index = indices(node);
  const int axis = node.axis("axis", 0, x);
  // A view costs nothing, and its gradient needs no scatter.
  if (index.rank() == 0 && node.is_constant(index)) return select(x, axis, node.integer(1));
  Tensor rows = take(x, axis, index);
  const std::optional<int64_t> padding = node.node().padding_index;
  if (!padding || x.rank() != 2 || axis != 0) return rows;
  return where(unsqueeze(equal(index, *padding), -1), stop_gradient(rows), rows);
}

/// The corner of x that an index reaches, which along the other axes may be smaller than x.
Tensor corner(const NodeView& node, Tensor x, int axis, const Tensor& index) {
  node.require(index.rank() == x.rank(), "the indices need as many axes as the data");
  for (int other = 0; other < x.rank(); ++other) {
    if (other == axis || index.size(other) == x.size(other)) continue;
    node.require(index.size(other) < x.size(other), "the indices are larger than the data");
    x = slice(x, other, 0, index.size(other));
  }
  return x;
}

Tensor gather_elements(NodeView& node) {
  const int axis = node.axis("axis", 0, node[0]);
  return gather(corner(node, node[0], axis, node[1]), axis, indices(node));
}

using Combine = Tensor (*)(const TensorOrNumber&, const TensorOrNumber&);

/// x, with each update combined with what is where `gather` would have read it.
Tensor scatter_combining(const Tensor& x, int axis, const Tensor& index, const Tensor& updates,
                         Combine combine) {
  const int64_t count = index.size(axis);
  if (count == 0) return x;
  // Sorting brings the updates of each place together, and the last of each such run holds the
  // combined update.
  const Tensor unsorted = from_start(index, x.size(axis));
  const Tensor order = argsort(unsorted, axis);
  const Tensor places = gather(unsorted, axis, order);
  Tensor values = gather(updates, axis, order);
  for (int64_t span = 1; span < count; span *= 2) {
    const Tensor is_same_run =
        equal(slice(places, axis, span, count), slice(places, axis, 0, -span));
    const Tensor own = slice(values, axis, span, count);
    values = concat({slice(values, axis, 0, span),
                     where(is_same_run, combine(own, slice(values, axis, 0, -span)), own)},
                    axis);
  }
  const Tensor is_last = not_equal(places, pad(slice(places, axis, 1, count), axis, 0, 1, -1));
  Shape shape = index.shape();
  shape[axis] = x.size(axis);
  const Tensor speaker = scatter_add(zeros({DType::int64, shape}), axis, places,
                                     where(is_last, positions(count, axis, x.rank()) + 1, 0));
  const Tensor update = gather(values, axis, speaker - 1);
  return where(speaker > 0, combine(x, update), x);
}

Tensor scatter_by_reduction(NodeView& node, const Tensor& x, int axis, const Tensor& index,
                            const Tensor& updates) {
  const std::string how = node.choice("reduction", {"none", "add", "mul", "max", "min"});
  if (how == "add") return scatter_add(x, axis, index, updates);
  if (how == "none") return scatter(x, axis, index, updates);
  return scatter_combining(x, axis, index, updates,
                           how == "mul"   ? Combine(operator*)
                           : how == "max" ? maximum
                                          : minimum);
}

Tensor scatter_elements(NodeView& node) {
  const Tensor x = node[0];
  const int axis = node.axis("axis", 0, x);
  node.require(node[2].shape() == node[1].shape(), "each index needs one update");
  Tensor y =
      scatter_by_reduction(node, corner(node, x, axis, node[1]), axis, indices(node), node[2]);
  if (y.shape() == x.shape()) return y;
  Tensor is_inside = ones({DType::boolean, y.shape()});
  for (int other = 0; other < x.rank(); ++other) {
    is_inside = pad(is_inside, other, 0, x.size(other) - y.size(other));
    y = pad(y, other, 0, x.size(other) - y.size(other));
  }
  return where(is_inside, y, x);
}

/// An N-dimensional index as an ordinary one: of `index` [B, M, 1] along the middle of `data`.
struct Rows {
  Tensor data;
  Tensor index;
  Shape picked;  ///< The shape of all that is picked.
};

Rows as_rows(NodeView& node, int batch_axes) {
  const Tensor x = node[0];
  const Tensor tuples = indices(node);
  node.require(batch_axes >= 0 && batch_axes < tuples.rank() &&
                   tuples.size(-1) <= x.rank() - batch_axes &&
                   sizes_of(x, 0, batch_axes) == sizes_of(tuples, 0, batch_axes),
               "the indices do not fit the data");
  const int end = batch_axes + static_cast<int>(tuples.size(-1));
  const Shape leading = sizes_of(tuples, 0, tuples.rank() - 1);
  const int64_t rows = element_count(sizes_of(x, batch_axes, end));
  Tensor index = zeros({DType::int64, leading});
  Tensor is_outside = zeros({DType::boolean, leading});
  for (int axis = batch_axes; axis < end; ++axis) {
    const Tensor part = from_start(select(tuples, -1, axis - batch_axes), x.size(axis));
    index = (index * x.size(axis)) + part;
    is_outside = logical_or(is_outside, logical_or(part < 0, part >= x.size(axis)));
  }
  const int64_t batch = element_count(sizes_of(x, 0, batch_axes));
  // A part beyond its axis must fail, and not reach into the next row.
  return {reshape(x, {batch, rows, element_count(sizes_of(x, end))}),
          reshape(where(is_outside, rows, index),
                  {batch, element_count(sizes_of(index, batch_axes)), 1}),
          joined(leading, sizes_of(x, end))};
}

Tensor gather_nd(NodeView& node) {
  const Rows rows = as_rows(node, static_cast<int>(node.integer("batch_dims", 0)));
  return reshape(gather(rows.data, 1, rows.index), rows.picked);
}

Tensor scatter_nd(NodeView& node) {
  const Rows rows = as_rows(node, 0);
  node.require(node[2].shape() == rows.picked, "the updates do not fit the indices");
  const Tensor updates = reshape(node[2], {1, rows.index.size(1), rows.data.size(2)});
  return reshape(scatter_by_reduction(node, rows.data, 1, rows.index, updates), node[0].shape());
}

/// The row-major positions of the elements of an input that are not zero.
Tensor nonzero_positions(NodeView& node, size_t input) {
  const std::vector<double> values = node.reals(input);
  Shape found;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (values[i] != 0) found.push_back(i);
  }
  return Tensor::from({std::ssize(found)}, found);
}

Tensor compress(NodeView& node) {
  const Tensor x = node.has("axis") ? node[0] : flatten(node[0]);
  return take(x, node.axis("axis", 0, x), nonzero_positions(node, 1));
}

Tensor nonzero(NodeView& node) {
  const Tensor x = node[0];
  const Tensor flat = nonzero_positions(node, 0);
  if (x.rank() == 0) return zeros({DType::int64, {0, flat.count()}});
  return coordinates_of(flat, x);
}

Tensor one_hot(NodeView& node) {
  const double depth = node.real(1);
  node.require(depth >= 1 && depth <= INT32_MAX && node[2].shape() == Shape{2},
               "it needs a positive depth and two values");
  const auto classes = static_cast<int64_t>(depth);
  const int axis = node.axes({node.integer("axis", -1)}, node[0].rank() + 1)[0];
  const Tensor index = unsqueeze(from_start(node[0], classes), axis);
  return where(equal(index, positions(classes, axis, index.rank())), select(node[2], 0, 1),
               select(node[2], 0, 0));
}

Tensor reverse_sequences(NodeView& node) {
  const Tensor x = node[0];
  const Axes axes =
      node.axes({node.integer("time_axis", 0), node.integer("batch_axis", 1)}, x.rank());
  return reversed_within(x, axes[0], axes[1], node.ranked(1, 1));
}

}  // namespace

Tensor coordinates_of(const Tensor& positions, const Tensor& x) {
  Tensors coordinates;
  for (int axis = 0; axis < x.rank(); ++axis)
    coordinates.push_back(fmod(positions / element_count(sizes_of(x, axis + 1)), x.size(axis)));
  return stack(coordinates);
}

Tensor reversed_within(const Tensor& x, int time_axis, int batch_axis, const Tensor& lengths) {
  Shape shape(x.rank(), 1);
  shape[batch_axis] = x.size(batch_axis);
  const Tensor ends = reshape(cast(lengths, DType::int64), shape);
  const Tensor time = positions(x.size(time_axis), time_axis, x.rank());
  return gather(x, time_axis, where(time < ends, ends - 1 - time, time));
}

Operators indexing() {
  constexpr std::string_view kSized =
      "in training, what a mask from the data selects must end in a sum, a mean or a loss";
  return {
      {"Gather", gather_slices},
      {"GatherElements", gather_elements},
      {"GatherND", gather_nd},
      {"Scatter", scatter_elements},
      {"ScatterElements", scatter_elements},
      {"ScatterND", scatter_nd},
      {.name = "Compress", .lower = compress, .limits = kSized},
      {"NonZero", nonzero, kNoGradient, {0}, kSized},
      {"OneHot", one_hot, kNoGradient, {0, 1, 2}},
      {"ReverseSequence", reverse_sequences},
  };
}

}  // namespace tutti::onnx_import
