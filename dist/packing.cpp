#include "dist/packing.h"

#include <fmt/core.h>

#include <algorithm>

#include <utility>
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
                              variable.type(), 0, count, packing.length, variable.shard_range()});
    packing.length += count;
  }
  return packing;
}

int64_t Packing::count() const {
  int64_t total = 0;
  for (const Piece& piece : pieces) total += piece.count;
  return total;
}

Packing Packing::part_of(const Variables& variables, int index, int parts) {
  const std::vector<Piece> all = end_to_end(variables).pieces;
  const auto range_of = [](const Piece& piece) {
    return piece.shard_range.value_or(ShardRange{piece.type, 0, piece.count});
  };
  int64_t total = 0;
  for (const Piece& piece : all) total += range_of(piece).whole.count();

  Packing result;
  int64_t before = 0;
  for (Piece piece : all) {
    const auto [whole, first, count] = range_of(piece);
    const int64_t start = std::exchange(before, before + whole.count()) + first;
    piece.first = std::max<int64_t>((total * index / parts) - start, 0);
    piece.count = std::min((total * (index + 1) / parts) - start, count) - piece.first;
    piece.offset = result.length;
    if (piece.count > 0) result.length += result.pieces.emplace_back(std::move(piece)).count;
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
