// A fused loop that reads its own reductions becomes several that the vector machine can run: for
// each pass one over the elements, and one for what follows from its reductions in each row. They
// take a block of rows at a time, so that only the first pass goes to memory.

#include <algorithm>
#include <map>
#include <set>

#include <utility>
#include "core/backends/cpu/kernels.h"
#include "core/backends/cpu/simd/threads.h"
#include "core/compile/cost.h"
#include "core/compile/loops/loop_nest.h"

namespace tutti::cpu {
namespace {

using op::Fused;

/// A few operands of so many elements stay in the second-level cache.
constexpr int64_t kBlockElements = 16 * 1024;

bool exceeds_caches(const Operand& operand) {
  return distinct_count(operand.type.shape, operand.layout.strides) > 4 * kBlockElements;
}

/// One of the loops. Its operands are numbered as the whole loop's inputs, then its results, and
/// then the temporaries.
struct Piece {
  Fused loop;
  bool is_over_rows = false;
  std::vector<size_t> inputs;
  std::vector<size_t> outputs;
};

/// Piece 2p is pass p, and piece 2p + 1 the work on rows after it.
class PassSplitter {
 public:
  PassSplitter(const Fused& whole, const LoopNest& nest, size_t operands)
      : whole_(whole),
        nest_(nest),
        first_result_(operands - whole.results.size()),
        first_temporary_(operands) {
    pieces.resize(2 * static_cast<size_t>(whole.pass_count()));
    for (size_t i = 1; i < pieces.size(); i += 2) pieces[i].is_over_rows = true;
    choose_temporaries();
    for (const auto& [value, home] : homes_) add_result(home.piece, value, home.operand);
    for (size_t r = 0; r < whole.results.size(); ++r) {
      const auto home = homes_.find(whole.results[r].instruction);
      if (home == homes_.end() || home->second.operand != first_result_ + r)
        add_result(piece_of(whole.results[r]), whole.results[r].instruction, first_result_ + r);
    }
    std::erase_if(pieces, [](const Piece& piece) { return piece.outputs.empty(); });
  }

  std::vector<Piece> pieces;
  std::vector<Fused::Result> temporaries;

 private:
  struct Home {
    size_t piece;
    size_t operand;
  };

  size_t piece_of(const Fused::Result& result) const {
    return result.is_per_row ? (2 * std::max(before_[result.instruction], 1)) - 1
                             : pieces.size() - 2;
  }

  /// Whether a value is better kept between passes than computed in each.
  bool is_costly(int value) const {
    const auto* apply = whole_.action<Fused::Apply>(value);
    return apply != nullptr && (cost_of(apply->scalar) > cost_of(ScalarOp::add) ||
                                std::ranges::count(whole_.results, Fused::Result{value}) > 0);
  }

  /// A result serves as its own temporary if no later piece reads an input that it might alias.
  size_t make_temporary(const Fused::Result& value, bool may_be_result) {
    const auto result = std::ranges::find(whole_.results, value);
    if (result != whole_.results.end() && (may_be_result || value.is_per_row))
      return first_result_ + (result - whole_.results.begin());
    temporaries.push_back(value);
    return first_temporary_ + temporaries.size() - 1;
  }

  /// Keeps the reductions, what later passes need of each row, and costly values that several need.
  void choose_temporaries() {
    std::vector<bool> is_per_row;
    for (const Fused::Instruction& each : whole_.instructions) {
      is_per_row.push_back(std::holds_alternative<Fused::Reduce>(each.action) ||
                           (std::holds_alternative<Fused::Load>(each.action)
                                ? !varies_along_row(std::get<Fused::Load>(each.action).input)
                                : std::ranges::all_of(each.operands(), [&](int i) -> bool {
                                    return is_per_row[i];
                                  })));
    }
    size_t last_whole_read = 0;
    std::vector<std::set<size_t>> readers(whole_.instructions.size());
    for (const Fused::Result& result : whole_.results)
      readers[result.instruction].insert(piece_of(result));
    for (auto i = static_cast<int>(readers.size()) - 1; i >= 0; --i) {
      std::set<size_t>& own = readers[i];
      if (own.empty()) continue;
      std::optional<size_t> home;
      if (whole_.action<Fused::Reduce>(i) != nullptr) {
        home = (2 * before_[i]) - 2;
      } else if (is_per_row[i] && before_[i] > 0) {
        if (std::ranges::any_of(own, [](size_t piece) { return piece % 2 == 0; }))
          home = (2 * before_[i]) - 1;
      } else if (own.size() > 1 && is_costly(i) && !is_per_row[i]) {
        home = *own.begin();
      }
      if (home) {
        own = {*home};
        homes_[i].piece = *home;
      }
      const auto* load = whole_.action<Fused::Load>(i);
      if (load != nullptr && std::ranges::all_of(nest_.levels, [&](const LoopNest::Level& level) {
            return level.size == 1 || level.strides[load->input] != 0;
          })) {
        last_whole_read = std::max(last_whole_read, *own.rbegin());
      }
      for (const int operand : whole_.instructions[i].operands())
        readers[operand].insert(own.begin(), own.end());
    }
    for (auto& [value, home] : homes_)
      home.operand = make_temporary({value, is_per_row[value]}, home.piece >= last_whole_read);
  }

  void add_result(size_t piece, int value, size_t operand) {
    const int instruction = fetch(piece, value);
    Fused& loop = pieces[piece].loop;
    loop.results.push_back({instruction, loop.action<Fused::Reduce>(instruction) != nullptr});
    pieces[piece].outputs.push_back(operand);
  }

  int fetch(size_t piece, int value) {
    if (const auto known = fetched_.find({piece, value}); known != fetched_.end())
      return known->second;
    Fused::Instruction instruction = whole_.instructions[value];
    std::vector<size_t>& inputs = pieces[piece].inputs;
    const auto home = homes_.find(value);
    const bool is_kept = home != homes_.end() && home->second.piece != piece;
    if (const auto* load = whole_.action<Fused::Load>(value); is_kept || load != nullptr) {
      instruction.action = Fused::Load{static_cast<int>(inputs.size())};
      inputs.push_back(is_kept ? home->second.operand : load->input);
    } else if (auto* apply = std::get_if<Fused::Apply>(&instruction.action)) {
      for (int& operand : apply->operands) operand = fetch(piece, operand);
    } else if (auto* reduce = std::get_if<Fused::Reduce>(&instruction.action)) {
      reduce->operand = fetch(piece, reduce->operand);
    }
    std::vector<Fused::Instruction>& instructions = pieces[piece].loop.instructions;
    instructions.push_back(std::move(instruction));
    return fetched_[{piece, value}] = static_cast<int>(instructions.size()) - 1;
  }

  bool varies_along_row(int input) const {
    return std::ranges::any_of(nest_.levels, [&](const LoopNest::Level& level) {
      return level.is_reduced && level.strides[input] != 0;
    });
  }

  const Fused& whole_;
  const LoopNest& nest_;
  size_t first_result_;
  size_t first_temporary_;
  std::vector<int> before_ = whole_.passes_before();
  std::map<int, Home> homes_;
  std::map<std::pair<size_t, int>, int> fetched_;
};

/// The pieces, bound for a block with the given nest. The workspace holds the temporaries, and then
/// what the pieces need themselves.
class RowBlock {
 public:
  RowBlock(const Call& call, const PassSplitter& split, const LoopNest& nest, int threads)
      : pieces_(split.pieces) {
    Fused whole;
    for (const LoopNest::Level& level : nest.levels) {
      if (level.is_reduced) whole.reduced_axes.push_back(static_cast<int>(whole.shape.size()));
      whole.shape.push_back(level.size);
    }
    std::vector<Operand> operands = call.inputs;
    operands.insert(operands.end(), call.outputs.begin(), call.outputs.end());
    // Only the first piece that touches an operand finds it outside the caches.
    std::vector<uint8_t> is_cold(operands.size());
    std::ranges::transform(operands, is_cold.begin(), exceeds_caches);
    for (size_t i = 0; i < operands.size(); ++i) {
      operands[i].layout.strides.clear();
      for (const LoopNest::Level& level : nest.levels)
        operands[i].layout.strides.push_back(level.strides[i]);
    }
    for (const auto& [value, is_per_row] : split.temporaries) {
      const TensorType type{std::get<Fused>(call.op).instructions[value].dtype,
                            is_per_row ? whole.row_shape() : whole.shape};
      operands.push_back(
          {type, *view_layout(op::Broadcast{whole.shape}, type.shape, row_major(type.shape))});
      offsets_.push_back(temporary_bytes_);
      temporary_bytes_ += round_up(static_cast<int64_t>(type.bytes()), kBlockAlignment);
    }
    for (const Piece& piece : pieces_) {
      Fused loop = piece.loop;
      loop.shape = piece.is_over_rows ? whole.row_shape() : whole.shape;
      if (std::ranges::any_of(loop.results, &Fused::Result::is_per_row))
        loop.reduced_axes = whole.reduced_axes;
      Call own{loop};
      const auto operand = [&](size_t i, const Shape& shape) {
        return Operand{{operands[i].type.dtype, shape}, operands[i].layout};
      };
      for (const size_t i : piece.inputs) own.inputs.push_back(operand(i, loop.shape));
      for (size_t r = 0; r < piece.outputs.size(); ++r)
        own.outputs.push_back(
            operand(piece.outputs[r], loop.results[r].is_per_row ? loop.row_shape() : loop.shape));
      std::vector<bool> is_streamed;
      for (const auto& numbers : {piece.inputs, piece.outputs}) {
        for (const size_t i : numbers)
          is_streamed.push_back(i < is_cold.size() && std::exchange(is_cold[i], false) != 0);
      }
      kernels_.push_back(
          bind_pass(own, std::min(threads, threads_for(element_count(loop.shape))), is_streamed));
    }
  }

  size_t workspace_bytes() const {
    const size_t most = std::ranges::max(kernels_, {}, &Kernel::workspace_bytes).workspace_bytes;
    return temporary_bytes_ + round_up(static_cast<int64_t>(most), kBlockAlignment);
  }

  void run(std::span<std::byte* const> operands, std::byte* workspace) const {
    const auto address = [&](size_t i) {
      return i < operands.size() ? operands[i] : workspace + offsets_[i - operands.size()];
    };
    std::array<std::byte*, Fused::kMaxOperands> own;
    for (size_t i = 0; i < pieces_.size(); ++i) {
      auto* outputs = std::ranges::transform(pieces_[i].inputs, own.data(), address).out;
      auto* end = std::ranges::transform(pieces_[i].outputs, outputs, address).out;
      kernels_[i].launch({{own.data(), outputs}, {outputs, end}, workspace + temporary_bytes_});
    }
  }

 private:
  std::vector<Piece> pieces_;
  std::vector<Kernel> kernels_;
  std::vector<size_t> offsets_;  ///< Of the temporaries.
  size_t temporary_bytes_ = 0;
};

bool is_one_pass(const Fused& loop) {
  return loop.pass_count() == 1 &&
         std::ranges::all_of(loop.results, [&](const Fused::Result& result) {
           return !result.is_per_row || loop.action<Fused::Reduce>(result.instruction) != nullptr;
         });
}

}  // namespace

Kernel bind_loop(const Call& call) {
  const auto& loop = std::get<Fused>(call.op);
  const int threads = threads_for(element_count(loop.shape));
  if (is_one_pass(loop)) {
    std::vector<bool> is_streamed;
    std::ranges::transform(call.inputs, std::back_inserter(is_streamed), exceeds_caches);
    std::ranges::transform(call.outputs, std::back_inserter(is_streamed), exceeds_caches);
    return bind_pass(call, threads, is_streamed);
  }

  // Blocks are ranges of the outermost level. If that does not serve, one block takes all threads.
  LoopNest nest = loop_nest(call);
  const size_t operands = call.inputs.size() + call.outputs.size();
  if (loop.pass_count() == 1 || nest.levels.empty() || nest.levels[0].is_reduced ||
      nest.levels[0].size < threads) {
    nest.levels.insert(nest.levels.begin(), {.strides = Strides(operands)});
  }
  const LoopNest::Level outer = nest.levels[0];
  const int64_t rows = std::clamp<int64_t>(kBlockElements * outer.size / element_count(loop.shape),
                                           1, ceil_div(outer.size, threads));
  const int64_t blocks = ceil_div(outer.size, rows);
  const auto parts = static_cast<int>(std::min<int64_t>(threads, blocks));
  const PassSplitter split(loop, nest, operands);
  const auto block_of = [&](int64_t size) {
    nest.levels[0].size = size;
    return RowBlock(call, split, nest, blocks > 1 ? 1 : threads);
  };
  const RowBlock whole = block_of(rows);
  const RowBlock last = block_of(outer.size - ((blocks - 1) * rows));
  const size_t part_bytes = std::max(whole.workspace_bytes(), last.workspace_bytes());
  std::vector<int64_t> steps;
  for (size_t i = 0; i < operands; ++i) {
    const Operand& operand =
        i < call.inputs.size() ? call.inputs[i] : call.outputs[i - call.inputs.size()];
    steps.push_back(rows * outer.strides[i] * static_cast<int64_t>(size_of(operand.type.dtype)));
  }
  return {[=](const Launch& launch) {
            parallel_for(parts, blocks, [&](int64_t begin, int64_t end, int part) {
              std::array<std::byte*, Fused::kMaxOperands> at;
              std::ranges::copy(launch.outputs, std::ranges::copy(launch.inputs, at.data()).out);
              for (size_t i = 0; i < operands; ++i) at[i] += begin * steps[i];
              for (int64_t block = begin; block < end; ++block) {
                (block + 1 < blocks ? whole : last)
                    .run({at.data(), operands}, launch.workspace + (part * part_bytes));
                for (size_t i = 0; i < operands; ++i) at[i] += steps[i];
              }
            });
          },
          parts * part_bytes};
}

}  // namespace tutti::cpu
