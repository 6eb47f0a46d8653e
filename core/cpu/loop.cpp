// A fused loop is interpreted one tile at a time. Each instruction is a vector loop over a whole
// tile, so dispatch costs little and intermediate values never leave the first-level cache. Inside
// a tile every value is a float, and a bool is 0 or 1.

#include <algorithm>
#include <bitset>
#include <utility>

#include "core/cpu/kernels.h"
#include "core/cpu/simd.h"
#include "core/cpu/threads.h"
#include "core/cpu/tiling.h"

namespace tutti::cpu {
namespace {

using op::Fused;
using Register = std::array<float, kTileElements>;
using Totals = std::array<double, kTileElements>;

bool floats_hold(DType dtype) {
  return dtype == DType::float32 || is_half(dtype) || dtype == DType::boolean;
}

/// How an operand moves between its memory and a tile.
struct Port {
  Port(const Operand& operand, const Tiling& tiling, size_t number)
      : index(number),
        element_bytes(static_cast<int64_t>(size_of(operand.type.dtype))),
        strides(tiling.strides(number)),
        is_contiguous(tiling.is_contiguous(number)),
        is_direct(is_contiguous && operand.type.dtype == DType::float32),
        load_row(simd::load_row(operand.type.dtype)),
        store_row(simd::store_row(operand.type.dtype)) {}

  std::byte* address(std::byte* first, const Tile& tile) const {
    return first + (tile.offsets[index] * element_bytes);
  }

  void load(float* to, const std::byte* from, int64_t rows, int64_t columns) const {
    if (is_contiguous) columns *= std::exchange(rows, 1);
    for (int64_t row = 0; row < rows; ++row) {
      load_row(to + (row * columns), from + (row * strides.row * element_bytes), strides.column,
               columns);
    }
  }

  void store(std::byte* to, const float* from, int64_t rows, int64_t columns) const {
    if (is_contiguous) columns *= std::exchange(rows, 1);
    for (int64_t row = 0; row < rows; ++row) {
      store_row(to + (row * strides.row * element_bytes), strides.column, from + (row * columns),
                columns);
    }
  }

  size_t index;
  int64_t element_bytes;
  TileStrides strides;
  bool is_contiguous;
  bool is_direct;  ///< Whether its memory can serve as the tile.
  simd::LoadRow load_row;
  simd::StoreRow store_row;
};

// In these, `value` numbers an instruction of the loop, and `slot` a register.
struct Source {
  int value;
  int slot;
  int last_use;
  Port port;
};
struct Immediate {
  int value;
  int slot;
  float number;
};
struct Operation {
  int value;
  int slot;
  FloatLoop loop;
  std::array<int, 3> operands;
  simd::StoreRow narrow = nullptr;  ///< A cast to a type narrower than float goes there and back.
  simd::LoadRow widen = nullptr;
  int sink = -1;  ///< A result that it may write directly.
};
struct Sink {
  int value;
  int result;
  Port port;
  std::optional<Reduction> reduction;
  simd::Folds folds;
};

/// A fused loop, compiled for the interpreter.
struct Code {
  Code(const Call& call, const Tiling& tiling) {
    const auto& fused = std::get<Fused>(call.op);
    const auto count = static_cast<int>(fused.instructions.size());
    std::vector<int> last_use(count, -1);
    for (int i = 0; i < count; ++i) {
      if (const auto* apply = std::get_if<Fused::Apply>(&fused.instructions[i].action)) {
        for (const int operand : apply->operands) last_use[operand] = i;
      }
    }
    for (const Fused::Result& result : fused.results) last_use[result.instruction] = count;

    for (int i = 0; i < count; ++i) {
      const auto& [dtype, action] = fused.instructions[i];
      if (const auto* load = std::get_if<Fused::Load>(&action)) {
        sources.push_back({i,
                           registers++,
                           last_use[i],
                           {call.inputs[load->input], tiling, static_cast<size_t>(load->input)}});
      } else if (const auto* number = std::get_if<Scalar>(&action)) {
        immediates.push_back({i, registers++, static_cast<float>(number->real())});
      } else {
        add_operation(i, dtype, std::get<Fused::Apply>(action), last_use);
      }
    }
    for (int r = 0; r < std::ssize(fused.results); ++r) {
      add_sink(r, fused.results[r], {call.outputs[r], tiling, call.inputs.size() + r});
    }
  }

  void add_operation(int value, DType dtype, const Fused::Apply& apply,
                     const std::vector<int>& last_use) {
    // Take over the register of an earlier operation whose value dies here or has died.
    const auto spent = std::ranges::find_if(
        holders, [&](const auto& held) { return last_use[held.first] <= value; });
    auto& holder = spent != holders.end() ? *spent : holders.emplace_back(value, registers++);
    holder.first = value;
    Operation operation{value, holder.second, simd::map_loop(apply.scalar)};
    operation.operands.fill(apply.operands[0]);
    std::ranges::copy(apply.operands, operation.operands.begin());
    if (apply.scalar == ScalarOp::cast && dtype != DType::float32) {
      operation.narrow = simd::store_row(dtype);
      operation.widen = simd::load_row(dtype);
    }
    operations.push_back(operation);
  }

  void add_sink(int number, const Fused::Result& result, const Port& port) {
    if (result.reduction) {
      folded.push_back(
          {result.instruction, number, port, result.reduction, simd::folds(*result.reduction)});
      return;
    }
    if (port.is_direct) {
      std::ranges::find(operations, result.instruction, &Operation::value)->sink =
          static_cast<int>(stored.size());
    }
    stored.push_back({result.instruction, number, port});
  }

  std::vector<Source> sources;
  std::vector<Immediate> immediates;
  std::vector<Operation> operations;
  std::vector<Sink> stored;
  std::vector<Sink> folded;
  std::vector<std::pair<int, int>> holders;  ///< The latest value in each register of operations.
  int registers = 0;
};

/// One thread's state during one launch.
class Interpreter {
 public:
  Interpreter(const Code& code, const Tiling& tiling, const Launch& launch, Register* registers)
      : code_(code), tiling_(tiling), launch_(launch), registers_(registers) {
    for (const Immediate& immediate : code.immediates) {
      registers[immediate.slot].fill(immediate.number);
      values_[immediate.value] = registers[immediate.slot].data();
    }
    // A result that lies over an operand must wait until the operand's last use.
    for (const Operation& operation : code.operations) {
      if (operation.sink < 0) continue;
      const std::byte* target = launch.outputs[code.stored[operation.sink].result];
      writes_directly_[operation.sink] =
          std::ranges::none_of(code.sources, [&](const Source& source) {
            return source.last_use > operation.value && launch.inputs[source.port.index] == target;
          });
    }
  }

  /// Runs tiles `begin` to `end` of a group, and leaves one set of totals for each reduction.
  void run(int64_t group, int64_t begin, int64_t end, Totals* totals) {
    for (int64_t member = begin; member < end; ++member) {
      const Tile tile = tiling_.tile(group, member);
      load(tile);
      compute(tile);
      for (size_t i = 0; i < code_.folded.size(); ++i)
        fold(code_.folded[i], tile, member == begin, totals[i]);
      store(tile);
    }
  }

 private:
  void load(const Tile& tile) {
    for (const Source& source : code_.sources) {
      const Port& port = source.port;
      const std::byte* from = port.address(launch_.inputs[port.index], tile);
      float* slot = registers_[source.slot].data();
      values_[source.value] = port.is_direct ? reinterpret_cast<const float*>(from) : slot;
      // A broadcast operand is often the same for many tiles in a row.
      const Loaded wanted{from, tile.rows, tile.columns};
      if (!port.is_direct && std::exchange(loaded_[port.index], wanted) != wanted) {
        port.load(slot, from, tile.rows, tile.columns);
      }
    }
  }

  void compute(const Tile& tile) {
    for (const Operation& operation : code_.operations) {
      float* out = registers_[operation.slot].data();
      if (operation.sink >= 0 && writes_directly_[operation.sink]) {
        const Sink& sink = code_.stored[operation.sink];
        out = reinterpret_cast<float*>(sink.port.address(launch_.outputs[sink.result], tile));
      }
      const auto [a, b, c] = operation.operands;
      if (operation.narrow != nullptr) {
        std::array<uint16_t, kTileElements> narrow;
        auto* bytes = reinterpret_cast<std::byte*>(narrow.data());
        operation.narrow(bytes, 1, values_[a], tile.count());
        operation.widen(out, bytes, 1, tile.count());
      } else {
        operation.loop(out, values_[a], values_[b], values_[c], tile.count());
      }
      values_[operation.value] = out;
    }
  }

  void fold(const Sink& sink, const Tile& tile, bool is_first, Totals& totals) const {
    const auto [rows, columns] = tiling_.folded_size(tile);
    if (is_first)
      std::fill_n(totals.begin(), rows * columns, identity(*sink.reduction, DType::float64).real());
    if (tiling_.reduces_columns()) {
      sink.folds.into_rows(totals.data(), values_[sink.value], rows, tile.count() / rows);
    } else {
      sink.folds.into_columns(totals.data(), values_[sink.value], tile.rows / rows, rows * columns);
    }
  }

  void store(const Tile& tile) const {
    for (size_t i = 0; i < code_.stored.size(); ++i) {
      if (writes_directly_[i]) continue;
      const Sink& sink = code_.stored[i];
      sink.port.store(sink.port.address(launch_.outputs[sink.result], tile), values_[sink.value],
                      tile.rows, tile.columns);
    }
  }

  using Loaded = std::tuple<const std::byte*, int64_t, int64_t>;

  const Code& code_;
  const Tiling& tiling_;
  const Launch& launch_;
  Register* registers_;
  std::array<const float*, Fused::kMaxInstructions> values_;
  std::array<Loaded, Fused::kMaxOperands> loaded_;
  std::bitset<Fused::kMaxOperands> writes_directly_;
};

class Loop {
 public:
  explicit Loop(const Call& call)
      : tiling_(call),
        code_(call, tiling_),
        parts_(threads_for(element_count(std::get<Fused>(call.op).shape))) {
    shares_groups_ =
        tiling_.groups() < 4 * parts_ && tiling_.tiles_per_group() >= parts_ && parts_ > 1;
  }

  size_t workspace_bytes() const { return parts_ * part_bytes(); }

  void operator()(const Launch& launch) const {
    if (shares_groups_) {
      for (int64_t group = 0; group < tiling_.groups(); ++group) run_shared(launch, group);
      return;
    }
    parallel_for(parts_, tiling_.groups(), [&](int64_t begin, int64_t end, int part) {
      Interpreter interpreter(code_, tiling_, launch, registers(launch, part));
      for (int64_t group = begin; group < end; ++group) {
        interpreter.run(group, 0, tiling_.tiles_per_group(), totals(launch, part));
        store_totals(launch, group, part, part + 1);
      }
    });
  }

 private:
  size_t part_bytes() const {
    return (code_.folded.size() * sizeof(Totals)) + (code_.registers * sizeof(Register));
  }

  Totals* totals(const Launch& launch, int part) const {
    return reinterpret_cast<Totals*>(launch.workspace + (part * part_bytes()));
  }

  Register* registers(const Launch& launch, int part) const {
    return reinterpret_cast<Register*>(totals(launch, part) + code_.folded.size());
  }

  /// With too few groups to go round, the threads split each group's tiles.
  void run_shared(const Launch& launch, int64_t group) const {
    parallel_for(parts_, tiling_.tiles_per_group(), [&](int64_t begin, int64_t end, int part) {
      Interpreter(code_, tiling_, launch, registers(launch, part))
          .run(group, begin, end, totals(launch, part));
    });
    store_totals(launch, group, 0, parts_);
  }

  /// Joins the totals of some parts, in their order, into a group's results.
  void store_totals(const Launch& launch, int64_t group, int first_part, int end_part) const {
    if (code_.folded.empty()) return;
    const Tile tile = tiling_.tile(group, 0);
    const auto [rows, columns] = tiling_.folded_size(tile);
    for (size_t i = 0; i < code_.folded.size(); ++i) {
      const Sink& sink = code_.folded[i];
      Totals& joined = totals(launch, first_part)[i];
      Register floats;
      for (int part = first_part + 1; part < end_part; ++part) {
        std::copy_n(totals(launch, part)[i].begin(), rows * columns, floats.begin());
        sink.folds.into_columns(joined.data(), floats.data(), 1, rows * columns);
      }
      std::copy_n(joined.begin(), rows * columns, floats.begin());
      sink.port.store(sink.port.address(launch.outputs[sink.result], tile), floats.data(), rows,
                      columns);
    }
  }

  Tiling tiling_;
  Code code_;
  int parts_;
  bool shares_groups_;
};

}  // namespace

bool fits_loop(const Call& call) {
  const DType result = call.outputs[0].type.dtype;
  const DType last = call.inputs.back().type.dtype;
  if (call.inputs[0].type.count() == 0) return false;
  const auto* map = std::get_if<op::Map>(&call.op);
  if (map == nullptr || map->scalar != ScalarOp::cast) return floats_hold(last);
  // A cast may load any type, if going by way of float32 does not change its result.
  if (floats_hold(last)) return floats_hold(result) || result == DType::uint8;
  return floats_hold(result) && (last != DType::float64 || result != DType::boolean);
}

Kernel bind_loop(const Call& call) {
  Loop loop(call);
  const size_t workspace_bytes = loop.workspace_bytes();
  return {std::move(loop), workspace_bytes};
}

}  // namespace tutti::cpu
