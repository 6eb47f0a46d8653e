#include "dist/packing.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/graph/context.h"
#include "core/ops/ops.h"

namespace tutti {

Tensor Piece::in(const Tensor& flat) const { return slice(flat, 0, offset, offset + count); }

Tensor Piece::merged(const Tensor& flat, const Tensor& whole) const {
  const Tensor own = cast(in(flat), type.dtype);
  if (is_whole()) return reshape(own, type.shape);
  const Tensor old = flatten(whole);
  return reshape(concat({slice(old, 0, 0, first), own, slice(old, 0, first + count, old.count())}),
                 type.shape);
}

Packing Packing::end_to_end(const Variables& variables) {
  Packing packing;
  for (const Variable& variable : variables) {
    const int64_t count = variable.type().count();
    packing.pieces.push_back({static_cast<int>(packing.pieces.size()), variable.name(),
                              variable.type(), 0, count, packing.length});
    packing.length += count;
  }
  return packing;
}

int64_t Packing::count() const {
  int64_t total = 0;
  for (const Piece& piece : pieces) total += piece.count;
  return total;
}

Packing Packing::part(int index, int parts) const {
  const int64_t begin = length * index / parts;
  const int64_t end = length * (index + 1) / parts;
  Packing result{.length = end - begin};
  for (Piece piece : pieces) {
    const int64_t from = std::max(piece.offset, begin);
    piece.count = std::min(piece.offset + piece.count, end) - from;
    piece.first += from - piece.offset;
    piece.offset = from - begin;
    if (piece.count > 0) result.pieces.push_back(std::move(piece));
  }
  return result;
}

Packing Packing::padded_to(int64_t multiple) const { return {pieces, round_up(length, multiple)}; }

Tensor Packing::pack(const Tensors& tensors) const {
  Tensors parts;
  int64_t filled = 0;
  const auto fill_to = [&](int64_t offset) {
    if (offset > filled) parts.push_back(zeros({DType::float32, {offset - filled}}));
  };
  for (const Piece& piece : pieces) {
    const Tensor& tensor = tensors.at(piece.tensor);
    if (tensor.type() != piece.type) {
      refuse("pack", fmt::format("'{}' should be {}, not {}", piece.name, to_string(piece.type),
                                 to_string(tensor.type())));
    }
    fill_to(piece.offset);
    parts.push_back(
        cast(slice(flatten(tensor), 0, piece.first, piece.first + piece.count), DType::float32));
    filled = piece.offset + piece.count;
  }
  fill_to(length);
  return parts.empty() ? zeros(type()) : concat(parts);
}

void Packing::unpack(const Tensor& flat, Tensors& tensors) const {
  for (const Piece& piece : pieces)
    tensors.at(piece.tensor) = piece.merged(flat, tensors.at(piece.tensor));
}

}  // namespace tutti
