// One pass of a fused loop runs on the vector machine, one tile at a time. The machine works on
// float32 in place. Any other operand is *staged*: converted to or from a copy of the tile. So are
// all the operands of a *ragged* tile, whose lines do not end with a chunk.

#include <algorithm>
#include <utility>

#include "core/backends/cpu/kernels.h"
#include "core/backends/cpu/loop_code.h"
#include "core/backends/cpu/simd/gemm.h"
#include "core/backends/cpu/simd/simd.h"
#include "core/backends/cpu/simd/threads.h"
#include "core/backends/cpu/simd/tiling.h"

namespace tutti::cpu {
namespace {

using op::Fused;

bool floats_hold(DType dtype) {
  return dtype == DType::float32 || is_half(dtype) || dtype == DType::boolean;
}

/// How an operand moves between its memory and the machine.
struct Port {
  Port(const Operand& operand, const Tiling& tiling, size_t number)
      : index(number),
        element_bytes(static_cast<int64_t>(size_of(operand.type.dtype))),
        strides(tiling.strides(number)),
        load_row(simd::load_row(operand.type.dtype)),
        store_row(simd::store_row(operand.type.dtype)) {
    const bool has_long_rows = tiling.rows_per_line() == 1;
    is_scalar = strides.column == 0 && (has_long_rows || strides.row == 0);
    is_direct = operand.type.dtype == DType::float32 &&
                (is_scalar ||
                 (strides.column == 1 && (has_long_rows || strides.row == tiling.most_columns())));
    is_transposed = operand.type.dtype == DType::float32 && strides.row == 1 && strides.column > 1;
  }

  std::byte* address(std::byte* first, const Tile& tile) const {
    return first + (tile.offsets[index] * element_bytes);
  }

  /// `pitch` is the distance between the rows of the copy.
  void load(float* to, int64_t pitch, const std::byte* from, int64_t rows, int64_t columns) const {
    if (is_transposed)
      return transpose(reinterpret_cast<const float*>(from), strides.column, to, pitch, columns,
                       rows);
    if (is_one_run(pitch, columns)) columns *= std::exchange(rows, 1);
    for (int64_t row = 0; row < rows; ++row)
      load_row(to + (row * pitch), from + (row * row_bytes()), strides.column, columns);
  }

  void store(std::byte* to, const float* from, int64_t pitch, int64_t rows, int64_t columns) const {
    if (is_transposed)
      return transpose(from, pitch, reinterpret_cast<float*>(to), strides.column, rows, columns);
    if (is_one_run(pitch, columns)) columns *= std::exchange(rows, 1);
    for (int64_t row = 0; row < rows; ++row)
      store_row(to + (row * row_bytes()), strides.column, from + (row * pitch), columns);
  }

  bool is_one_run(int64_t pitch, int64_t columns) const {
    return pitch == columns && strides.row == strides.column * columns;
  }
  int64_t row_bytes() const { return strides.row * element_bytes; }

  size_t index;
  int64_t element_bytes;
  TileStrides strides;
  simd::LoadRow load_row;
  simd::StoreRow store_row;
  bool is_scalar;  ///< Whether it is the same along a line.
  bool is_direct;  ///< Whether it need not be staged.
  bool is_transposed;
};

/// What the threads share.
struct LoopPlan {
  LoopPlan(const Call& call, const std::vector<bool>& is_streamed) : tiling(call, machine.chunk) {
    const auto& fused = std::get<Fused>(call.op);
    const auto access_of = [&](const Port& port) {
      return port.is_direct && is_streamed[port.index] ? Access::stream : Access::line;
    };
    std::vector<Access> accesses;
    for (const Operand& input : call.inputs) {
      const Port& port = inputs.emplace_back(input, tiling, accesses.size());
      accesses.push_back(port.is_scalar ? Access::scalar : access_of(port));
    }
    for (size_t r = 0; r < fused.results.size(); ++r) {
      const Port port(call.outputs[r], tiling, accesses.size());
      if (const auto* reduce = fused.action<Fused::Reduce>(fused.results[r].instruction)) {
        const Reduction reduction = reduce->reduction;
        reduced.push_back(
            {port, simd::folds(reduction), identity(reduction, DType::float64).real()});
        accesses.push_back(joins_lines() ? Access::joined : Access::line);
      } else {
        stored.push_back(port);
        accesses.push_back(access_of(port));
      }
    }
    code = translate_loop(fused, accesses, machine);
    const Tile largest{tiling.most_rows(), tiling.most_columns()};
    // The spare line keeps the copies from all falling into the same sets of the cache.
    copy_floats = (lines(largest) * width(largest)) + 16;
  }

  /// Whether the machine itself accumulates lines, so that only one in many has to be folded.
  bool joins_lines() const { return tiling.reduces_rows() && !tiling.reduces_columns(); }
  size_t operands() const { return inputs.size() + stored.size() + reduced.size(); }
  int64_t lines(const Tile& tile) const { return ceil_div(tile.rows, tiling.rows_per_line()); }
  int64_t width(const Tile& tile) const {
    return round_up(tiling.rows_per_line() * tile.columns, machine.chunk);
  }
  int64_t pitch(const Tile& tile) const {
    return tiling.rows_per_line() == 1 ? width(tile) : tile.columns;
  }

  /// A thread has the totals of each reduction, a copy of each operand, and the temporaries.
  size_t thread_bytes() const {
    return (reduced.size() * copy_floats * sizeof(double)) +
           (((operands() * copy_floats) + (code.temporaries * machine.chunk)) * sizeof(float));
  }

  struct Reduced {
    Port port;
    simd::Folds folds;
    double identity;
  };

  VectorMachine machine = vector_machine();
  Tiling tiling;
  std::vector<Port> inputs;
  std::vector<Port> stored;
  std::vector<Reduced> reduced;
  LoopCode code;
  int64_t copy_floats;
};

/// One thread's state during one launch.
class Interpreter {
 public:
  Interpreter(const LoopPlan& plan, const Launch& launch, int part)
      : plan_(plan), tiling_(plan.tiling), launch_(launch), part_(part) {
    float** address = &addresses_[plan.operands()];
    for (const float& immediate : plan.code.immediates) *address++ = const_cast<float*>(&immediate);
    for (int i = 0; i < plan.code.temporaries; ++i)
      *address++ = copy_of(plan.operands()) + (i * plan.machine.chunk);
  }

  /// Runs tiles `begin` to `end` of a group, and leaves the totals of each reduction.
  void run(int64_t group, int64_t begin, int64_t end) {
    for (int64_t member = begin; member < end; ++member) {
      const Tile tile = tiling_.tile(group, member);
      const bool is_ragged = plan_.lines(tile) * plan_.width(tile) != tile.count();
      for (const Port& port : plan_.inputs) open_input(port, tile, is_ragged);
      for (const Port& port : plan_.stored) open_result(port, tile, is_ragged);
      if (member == begin) clear_totals(tile);
      if (plan_.joins_lines() && !is_ragged) {
        compute_joining(tile, member + 1 == end);
      } else {
        compute_and_fold(tile);
      }
      for (const Port& port : plan_.stored) {
        if (port.is_direct && !is_ragged) continue;
        port.store(port.address(result(port), tile), copy_of(port.index), plan_.pitch(tile),
                   tile.rows, tile.columns);
      }
    }
  }

  /// Combines the totals of so many threads from this one on, in their order, into a group's
  /// results.
  void store_totals(int64_t group, int parts) const {
    if (plan_.reduced.empty()) return;
    const Tile tile = tiling_.tile(group, 0);
    const auto [rows, columns, pitch] = totals_shape(tile);
    const int64_t result_rows = tiling_.reduces_rows() ? 1 : rows;
    for (size_t i = 0; i < plan_.reduced.size(); ++i) {
      const auto& [port, folds, identity] = plan_.reduced[i];
      double* joined = totals(part_, i);
      for (int part = part_; part < part_ + parts; ++part) {
        for (int64_t row = part == part_ ? result_rows : 0; row < rows; ++row) {
          double* to = joined + (row % result_rows * pitch);
          std::transform(to, to + columns, totals(part, i) + (row * pitch), to, folds.join);
        }
      }
      std::copy_n(joined, result_rows * pitch, copy_of(port.index));
      port.store(port.address(result(port), tile), copy_of(port.index), pitch, result_rows,
                 columns);
    }
  }

 private:
  double* totals(int part, size_t reduction) const {
    return reinterpret_cast<double*>(launch_.workspace + (part * plan_.thread_bytes())) +
           (reduction * plan_.copy_floats);
  }
  float* copy_of(size_t operand) const { return copies_ + (operand * plan_.copy_floats); }
  std::byte* result(const Port& port) const {
    return launch_.outputs[port.index - plan_.inputs.size()];
  }

  void open(const Port& port, void* first, int64_t line_stride) {
    addresses_[port.index] = static_cast<float*>(first);
    line_strides_[port.index] = line_stride;
  }

  void open_input(const Port& port, const Tile& tile, bool is_ragged) {
    std::byte* from = port.address(launch_.inputs[port.index], tile);
    if (port.is_direct && (port.is_scalar || !is_ragged)) {
      open(port, from, tiling_.rows_per_line() * port.strides.row);
      return;
    }
    // A broadcast operand is the same for every line, and often for many tiles.
    const bool repeats = port.strides.row == 0;
    const Copied wanted{from, repeats ? tiling_.rows_per_line() : tile.rows, tile.columns};
    if (std::exchange(copied_[port.index], wanted) != wanted) {
      port.load(copy_of(port.index), port.is_scalar ? 1 : plan_.pitch(tile), from, wanted.rows,
                port.is_scalar ? 1 : tile.columns);
    }
    open(port, copy_of(port.index), repeats ? 0 : port.is_scalar ? 1 : plan_.width(tile));
  }

  void open_result(const Port& port, const Tile& tile, bool is_ragged) {
    if (port.is_direct && !is_ragged) {
      open(port, port.address(result(port), tile), tiling_.rows_per_line() * port.strides.row);
    } else {
      open(port, copy_of(port.index), plan_.width(tile));
    }
  }

  void compute(const Tile& tile) {
    const int64_t width = plan_.width(tile);
    const size_t operands = plan_.operands();
    for (int64_t lines = plan_.lines(tile); lines > 0; --lines) {
      plan_.machine.run(plan_.code.steps.data(), addresses_.data(), width);
      for (size_t i = 0; i < operands && lines > 1; ++i) addresses_[i] += line_strides_[i];
    }
  }

  struct TotalsShape {
    int64_t rows;
    int64_t columns;
    int64_t pitch;
  };

  /// Rows that are reduced keep a total each, or one for each row of a line, until the group ends.
  TotalsShape totals_shape(const Tile& tile) const {
    if (tiling_.reduces_columns())
      return {tiling_.reduces_rows() ? tiling_.most_rows() : tile.rows, 1, 1};
    return {tiling_.reduces_rows() ? tiling_.rows_per_line() : tile.rows, tile.columns,
            plan_.pitch(tile)};
  }

  void clear_totals(const Tile& tile) const {
    const TotalsShape shape = totals_shape(tile);
    for (size_t i = 0; i < plan_.reduced.size(); ++i)
      std::fill_n(totals(part_, i), shape.rows * shape.pitch, plan_.reduced[i].identity);
  }

  void open_reduced(int64_t line_stride, int64_t floats_to_clear) {
    for (const auto& [port, folds, identity] : plan_.reduced) {
      open(port, copy_of(port.index), line_stride);
      std::fill_n(copy_of(port.index), floats_to_clear, static_cast<float>(identity));
    }
  }

  void compute_joining(const Tile& tile, bool is_last) {
    // Beyond so many terms, a sum in float32 would round noticeably.
    constexpr int64_t kMostJoined = 64;
    open_reduced(0, joined_lines_ == 0 ? plan_.width(tile) : 0);
    compute(tile);
    joined_lines_ += plan_.lines(tile);
    if (is_last || joined_lines_ >= kMostJoined) fold_joined(tile);
  }

  void fold_joined(const Tile& tile) {
    if (std::exchange(joined_lines_, 0) > 0) fold({tiling_.rows_per_line(), tile.columns});
  }

  void compute_and_fold(const Tile& tile) {
    fold_joined(tile);
    const int64_t width = plan_.width(tile);
    open_reduced(width, plan_.joins_lines() ? plan_.lines(tile) * width : 0);
    compute(tile);
    fold(tile);
  }

  /// Accumulates the copies of the reduced results into their totals.
  void fold(const Tile& tile) const {
    const auto [rows, columns, pitch] = totals_shape(tile);
    for (size_t i = 0; i < plan_.reduced.size(); ++i) {
      const simd::Folds& folds = plan_.reduced[i].folds;
      double* to = totals(part_, i);
      const float* values = copy_of(plan_.reduced[i].port.index);
      if (tiling_.reduces_columns()) {
        folds.into_rows(to, values, tile.rows, tile.columns, plan_.pitch(tile));
        continue;
      }
      const int64_t whole = tile.rows / rows;
      if (whole > 0) folds.into_columns(to, values, whole, rows * pitch);
      folds.into_columns(to, values + (whole * rows * pitch), 1, tile.rows % rows * pitch);
    }
  }

  struct Copied {
    const std::byte* from = nullptr;
    int64_t rows = 0;
    int64_t columns = 0;
    bool operator==(const Copied&) const = default;
  };

  const LoopPlan& plan_;
  const Tiling& tiling_;
  const Launch& launch_;
  int part_;
  int64_t joined_lines_ = 0;  ///< Since the last fold.
  float* copies_ = reinterpret_cast<float*>(totals(part_, plan_.reduced.size()));
  std::array<float*, Fused::kMaxOperands + Fused::kMaxInstructions> addresses_;
  std::array<int64_t, Fused::kMaxOperands> line_strides_;
  std::array<Copied, Fused::kMaxOperands> copied_;
};

class Loop {
 public:
  Loop(const Call& call, int threads, const std::vector<bool>& is_streamed)
      : plan_(call, is_streamed), parts_(threads) {}

  size_t workspace_bytes() const { return parts_ * plan_.thread_bytes(); }

  void operator()(const Launch& launch) const {
    const int64_t groups = plan_.tiling.groups();
    const int64_t tiles = plan_.tiling.tiles_per_group();
    if (parts_ == 1 || groups >= 4 * parts_ || tiles < parts_) {
      parallel_for(parts_, groups, [&](int64_t begin, int64_t end, int part) {
        Interpreter interpreter(plan_, launch, part);
        for (int64_t group = begin; group < end; ++group) {
          interpreter.run(group, 0, tiles);
          interpreter.store_totals(group, 1);
        }
      });
      return;
    }
    // With too few groups to go round, the threads split each group's tiles.
    for (int64_t group = 0; group < groups; ++group) {
      parallel_for(parts_, tiles, [&](int64_t begin, int64_t end, int part) {
        Interpreter(plan_, launch, part).run(group, begin, end);
      });
      Interpreter(plan_, launch, 0).store_totals(group, parts_);
    }
  }

 private:
  LoopPlan plan_;
  int parts_;
};

}  // namespace

bool fits_loop(const Call& call) {
  if (!is<op::Map, op::Reduce>(call.op)) return false;
  const DType result = call.outputs[0].type.dtype;
  const DType last = call.inputs.back().type.dtype;
  if (call.inputs[0].type.count() == 0) return false;
  const auto* map = std::get_if<op::Map>(&call.op);
  if (map == nullptr || map->scalar != ScalarOp::cast) return floats_hold(last);
  // A cast may load any type, if going by way of float32 does not change its result.
  if (floats_hold(last)) return floats_hold(result) || result == DType::uint8;
  return floats_hold(result) && (last != DType::float64 || result != DType::boolean);
}

Kernel bind_pass(const Call& call, int threads, const std::vector<bool>& is_streamed) {
  Loop loop(call, threads, is_streamed);
  const size_t workspace_bytes = loop.workspace_bytes();
  return {std::move(loop), workspace_bytes};
}

}  // namespace tutti::cpu
