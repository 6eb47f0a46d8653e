// PowerSGD (Vogels, Karimireddy and Jaggi, 2019). A matrix M is sent as two thin factors, found by
// one step of power iteration from the last message's Q:
//
//   P = orthonormal(sum over ranks of M Q),   Q = sum over ranks of M^T P,   sum of M ~ P Q^T
//
// Both are linear in M, so they can be all-reduced, and the traffic does not grow with the ranks.

#include <fmt/core.h>

#include <cfloat>

#include "core/graph/context.h"
#include "core/ops/ops.h"
#include "dist/codecs/built_in.h"
#include "dist/collectives.h"

namespace tutti {
namespace {

/// A range of a message: a matrix to factor, or with no rows, numbers to send as they are.
struct Block {
  int64_t offset;
  int64_t count;
  int64_t rows = 0;
  std::string name;

  Tensor in(const Tensor& flat) const {
    const Tensor elements = slice(flat, 0, offset, offset + count);
    return rows > 0 ? reshape(elements, {rows, -1}) : elements;
  }
};

/// Covers a message. A tensor is a matrix with its first axis as rows, of which a piece has the
/// whole ones. That is factored only if this at least halves it.
std::vector<Block> blocks_of(const Packing& packing, int64_t rank) {
  std::vector<Block> blocks;
  int64_t covered = 0;
  for (const Piece& piece : packing.pieces) {
    if (piece.type.rank() < 2 || piece.count == 0) continue;
    const int64_t columns = piece.type.count() / piece.type.shape[0];
    const int64_t first_row = ceil_div(piece.first, columns);
    const int64_t rows = ((piece.first + piece.count) / columns) - first_row;
    if (rows <= 0 || 2 * rank * (rows + columns) > rows * columns) continue;
    const int64_t offset = piece.offset + (first_row * columns) - piece.first;
    if (offset > covered) blocks.push_back({covered, offset - covered});
    blocks.push_back(
        {offset, rows * columns, rows, fmt::format("sync.powersgd.{}.{}", piece.name, first_row)});
    covered = offset + (rows * columns);
  }
  if (packing.length > covered) blocks.push_back({covered, packing.length - covered});
  return blocks;
}

Tensor row_norms(const Tensor& x) { return sqrt(sum(square(x), {1}, KeepAxes::yes)); }

/// Modified Gram-Schmidt on the rows. One that the earlier rows nearly span becomes zero, since
/// what is left of it is rounding, and points anywhere.
Tensor orthonormal_rows(Tensor rest) {
  const Tensor negligible = maximum(row_norms(rest) * 1e-4, FLT_MIN);
  Tensors done;
  for (int64_t i = 0; i < negligible.size(0); ++i) {
    const Tensor row = slice(rest, 0, 0, 1);
    const Tensor norm = row_norms(row);
    const Tensor unit = done.emplace_back(where(norm > select(negligible, 0, i), row / norm, 0));
    rest = slice(rest, 0, 1, rest.size(0));
    rest = rest - (sum(rest * unit, {1}, KeepAxes::yes) * unit);
  }
  return concat(done);
}

/// Sums tensors of any shapes in one collective.
Tensors sum_together(Communicator& communicator, Tensors tensors) {
  if (tensors.empty()) return {};
  Tensors parts;
  for (const Tensor& tensor : tensors) parts.push_back(flatten(tensor));
  const Tensor sums = all_reduce(communicator, concat(parts)).wait();
  int64_t offset = 0;
  for (Tensor& tensor : tensors) {
    tensor = reshape(slice(sums, 0, offset, offset + tensor.count()), tensor.shape());
    offset += tensor.count();
  }
  return tensors;
}

/// Both factors are kept transposed, so that each of their vectors is contiguous.
class PowerSgd final : public Codec {
 public:
  explicit PowerSgd(int64_t rank) : rank_(rank) {}

  bool is_lossy() const override { return true; }

  Variables make_state(const Packing& packing, Backend& backend) const override {
    Variables factors;
    for (const Block& block : blocks_of(packing, rank_)) {
      if (block.rows == 0) continue;
      const ModulePath site(block.name);
      const RandomKey key(0);
      const TensorType type{DType::float32, {rank_, block.count / block.rows}};
      factors.emplace_back(block.name, type, backend).assign(uniform(type, -1, 1));
    }
    return factors;
  }

  Delivery exchange(Communicator& communicator, const Message& message) const override {
    const std::vector<Block> blocks = blocks_of(message.packing, rank_);
    Tensors first_phase;
    auto start = message.state.begin();
    for (const Block& block : blocks) {
      const Tensor m = block.in(message.flat);
      first_phase.push_back(block.rows > 0 ? matmul(*start++, transpose(m)) : m);
    }
    Tensors sums = sum_together(communicator, first_phase);

    Tensors own_q;
    Tensors unsent;
    for (size_t i = 0; i < blocks.size(); ++i) {
      const Tensor m = blocks[i].in(message.flat);
      if (blocks[i].rows == 0) {
        unsent.push_back(zeros(m.type()));
        continue;
      }
      const Tensor& p = sums[i] = orthonormal_rows(sums[i]);
      own_q.push_back(matmul(p, m));
      unsent.push_back(flatten(m - matmul(transpose(p), own_q.back())));
    }
    const Tensors q = sum_together(communicator, own_q);

    for (size_t i = 0, matrix = 0; i < blocks.size(); ++i) {
      if (blocks[i].rows == 0) continue;
      sums[i] = flatten(matmul(transpose(sums[i]), q[matrix]));
      // Unit length keeps the next P in range, and a vector of zeros would stay zeros for ever.
      const Tensor norms = row_norms(q[matrix]);
      message.state[matrix].assign(
          where(norms > FLT_MIN, q[matrix] / norms, message.state[matrix]));
      ++matrix;
    }
    return {concat(sums), concat(unsent)};
  }

 private:
  int64_t rank_;
};

}  // namespace

void add_power_sgd_codec(Registry<Codec>& registry) {
  registry.add(
      {"powersgd",
       "PowerSGD: sends each matrix as two low-rank factors, and small tensors whole.",
       {option::integer("rank", "The rank of the approximation: the columns of each factor.")
            .defaults_to(4)
            .at_least(1)
            .at_most(256)}},
      [](const Setting& settings) {
        return std::make_unique<PowerSgd>(settings["rank"].integer());
      });
}

}  // namespace tutti
