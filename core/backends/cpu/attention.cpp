// Attention a tile of scores at a time, after Dao et al. (2022), "FlashAttention". Forward keeps
// each query's running maximum and sum, and backward recomputes the probabilities from the
// logarithm of that sum. One thread does all that adds to a row of a result, so results are
// deterministic.

#include <algorithm>
#include <cmath>

#include <optional>
#include <ranges>
#include <utility>
#include "core/backends/cpu/kernels.h"
#include "core/backends/cpu/simd/gemm.h"
#include "core/backends/cpu/simd/philox_blocks.h"
#include "core/backends/cpu/simd/simd.h"
#include "core/backends/cpu/simd/threads.h"
#include "core/ops/composites/attention.h"
#include "core/ops/random_words.h"

namespace tutti::cpu {
namespace {

// Two tiles of 64 KiB stay in the second-level cache.
constexpr int64_t kQueries = 64;
constexpr int64_t kKeys = 256;
constexpr int64_t kTile = kQueries * kKeys;
constexpr int64_t kScratch = (2 * kTile) + kGemmScratch;
static_assert(kKeys % simd::kRowMultiple == 0);

/// Rows that are each contiguous.
struct Rows {
  float* first;
  int64_t stride;

  float* operator[](int64_t row) const { return first + (row * stride); }
  Matrix matrix() const { return {first, stride}; }
  Matrix transposed() const { return matrix().transposed(); }
};

/// Locates the rows of an operand [N, heads, length, width].
class Heads {
 public:
  explicit Heads(const Operand& operand, bool is_bias = false) : strides_(operand.layout.strides) {
    for (int axis = 0; axis < 2; ++axis) strides_[axis] *= operand.type.shape[axis] == 1 ? 0 : 1;
    if (operand.type.shape[2] == 1) strides_[2] = is_bias ? 0 : operand.type.shape[3];
  }

  Rows rows(std::byte* data, int64_t sample, int64_t head, int64_t row) const {
    const int64_t offset = (sample * strides_[0]) + (head * strides_[1]) + (row * strides_[2]);
    return {reinterpret_cast<float*>(data) + offset, strides_[2]};
  }
  int64_t column_stride() const { return strides_[3]; }

 private:
  Strides strides_;
};

/// Some queries of one head, against some of their keys.
struct Tile {
  int64_t sample;
  int64_t head;
  int64_t query;
  int64_t queries = 0;
  int64_t key = 0;
  int64_t keys = 0;
  bool is_first = true;  ///< Of the tiles of these queries.
  /// The range of keys that each query sees. Neither end falls from one query to the next.
  std::array<int64_t, kQueries> begins{};
  std::array<int64_t, kQueries> ends{};
};

class TiledAttention {
 public:
  explicit TiledAttention(const Call& call)
      : is_forward_(is<op::Attention>(call.op)),
        rules_(is_forward_ ? op_cast<op::Attention>(call.op)->rules
                           : op_cast<op::AttentionGrad>(call.op)->attention.rules),
        q_(is_forward_ ? 0 : op::AttentionGrad::kFirstForwardOperand),
        inputs_(call.inputs.begin(), call.inputs.begin() + static_cast<int64_t>(q_) + 3),
        outputs_(call.outputs.begin(), call.outputs.end()),
        samples_(call.inputs[q_].type.shape[0]),
        heads_(call.inputs[q_].type.shape[1]),
        length_(call.inputs[q_].type.shape[2]),
        width_(call.inputs[q_].type.shape[3]),
        groups_(call.inputs[q_ + 2].type.shape[1]),
        key_count_(call.inputs[q_ + 2].type.shape[2]),
        value_width_(call.inputs[q_ + 2].type.shape[3]),
        positions_(q_ + (rules_.has_bias ? 4 : 3)),
        draws_by_row_(rules_.dropout > 0 && call.inputs.back().type.rank() > 0),
        may_round_(call.may_round) {
    if (rules_.has_bias) inputs_.emplace_back(call.inputs[q_ + 3], /*is_bias=*/true);
    if (rules_.has_boundaries) boundary_count_ = call.inputs[positions_].type.count();
  }

  int64_t tasks() const {
    return samples_ * (is_forward_ ? heads_ * ceil_div(length_, kQueries) : groups_);
  }
  int64_t products() const { return samples_ * heads_ * length_ * key_count_ * width_; }

  /// `scratch` has `kScratch` floats.
  void run(const Launch& launch, int64_t task, float* scratch) const {
    if (is_forward_) {
      const int64_t blocks = ceil_div(length_, kQueries);
      attend(launch, {task / blocks / heads_, task / blocks % heads_, task % blocks * kQueries},
             scratch);
      return;
    }
    const int64_t sample = task / groups_;
    const int64_t group = task % groups_;
    for (int64_t key = 0; key < key_count_; ++key) {
      std::fill_n(outputs_[1].rows(launch.outputs[1], sample, group, key).first, width_, 0.0F);
      std::fill_n(outputs_[2].rows(launch.outputs[2], sample, group, key).first, value_width_,
                  0.0F);
    }
    const int64_t sharers = heads_ / groups_;
    for (int64_t head = group * sharers; head < (group + 1) * sharers; ++head) {
      for (int64_t query = 0; query < length_; query += kQueries) {
        differentiate(launch, {sample, head, query}, scratch);
      }
    }
  }

 private:
  /// c [m, n] = a b, added to c or not.
  void multiply(int64_t m, int64_t n, int64_t k, Matrix a, Matrix b, bool adds, Rows c,
                float* scratch) const {
    cpu::multiply({a, b, c.first, c.stride, m, n, k, adds, {}, may_round_}, scratch + (2 * kTile));
  }

  static Rows at_queries(const Heads& heads, std::byte* data, const Tile& tile) {
    return heads.rows(data, tile.sample, tile.head, tile.query);
  }
  Rows at_keys(const Heads& heads, std::byte* data, const Tile& tile) const {
    return heads.rows(data, tile.sample, tile.head * groups_ / heads_, tile.key);
  }
  Rows input_at_queries(const Launch& launch, size_t i, const Tile& tile) const {
    return at_queries(inputs_[i], launch.inputs[i], tile);
  }
  Rows input_at_keys(const Launch& launch, size_t i, const Tile& tile) const {
    return at_keys(inputs_[i], launch.inputs[i], tile);
  }

  void find_keys(const Launch& launch, Tile& tile) const {
    tile.queries = std::min(kQueries, length_ - tile.query);
    const int64_t offset = rules_.has_offsets ? launch.input<int32_t>(positions_)[tile.sample] : 0;
    for (int64_t row = 0; row < tile.queries; ++row) {
      const int64_t position = offset + tile.query + row;
      int64_t begin = rules_.window > 0 ? position + 1 - rules_.window : 0;
      int64_t end = rules_.is_causal ? position + 1 : key_count_;
      if (rules_.has_boundaries) {
        const std::span boundaries(launch.input<int32_t>(positions_), boundary_count_);
        const auto next = std::ranges::upper_bound(boundaries, position);
        if (next != boundaries.begin()) begin = std::max<int64_t>(begin, next[-1]);
        if (next != boundaries.end()) end = std::min<int64_t>(end, *next);
      }
      tile.begins[row] = std::clamp<int64_t>(begin, 0, key_count_);
      tile.ends[row] = std::clamp<int64_t>(end, 0, key_count_);
    }
    tile.key = tile.begins[0];
  }

  /// Moves on to the next keys that any of the tile's queries sees, if there are any.
  static bool advance(Tile& tile) {
    tile.is_first = tile.keys == 0;
    tile.key += tile.keys;
    tile.keys = std::min(kKeys, tile.ends[tile.queries - 1] - tile.key);
    return tile.keys > 0;
  }

  /// Where one of its queries stops seeing the tile's keys.
  static int64_t seen(const Tile& tile, int64_t row) {
    return std::clamp<int64_t>(tile.ends[row] - tile.key, 0, tile.keys);
  }

  /// Applies one query's dropout to each of the rows.
  void drop(const Launch& launch, const Tile& tile, int64_t row,
            std::initializer_list<float*> rows) const {
    const auto key = launch.inputs.last(3);
    const auto number = [&](size_t i) { return *reinterpret_cast<const uint64_t*>(key[i]); };
    const int64_t query = (((tile.sample * heads_) + tile.head) * length_) + tile.query + row;
    const int64_t count = seen(tile, row);
    std::array<uint32_t, kKeys> words;
    const uint64_t first = draws_by_row_ ? reinterpret_cast<const uint64_t*>(key[2])[query]
                                         : number(2) + (query * key_count_);
    draw_words({number(0), rules_.dropout_site, number(1)}, first + tile.key,
               std::span(words).first(count));
    const auto probability = static_cast<float>(rules_.dropout);
    const auto gain = static_cast<float>(dropout_gain(rules_.dropout));
    std::array<float, kKeys> gains;
    for (int64_t i = 0; i < count; ++i) gains[i] = unit_uniform(words[i]) >= probability ? gain : 0;
    for (float* each : rows)
      std::transform(each, each + count, gains.data(), each, std::multiplies());
  }

  void score(const Launch& launch, const Tile& tile, Rows scores) const {
    multiply(tile.queries, tile.keys, width_, input_at_queries(launch, q_, tile).matrix(),
             input_at_keys(launch, q_ + 1, tile).transposed(), false, scores, scores.first);
    const auto scale = static_cast<float>(rules_.scale);
    for (int64_t row = 0; row < tile.queries; ++row) {
      rows_.scale(scores[row], tile.keys, scale);
      if (rules_.has_bias) {
        const float* bias = input_at_queries(launch, q_ + 3, tile)[row];
        const int64_t stride = inputs_.back().column_stride();
        for (int64_t i = 0; i < tile.keys; ++i) scores[row][i] += bias[(tile.key + i) * stride];
      }
      std::fill_n(scores[row], std::clamp<int64_t>(tile.begins[row] - tile.key, 0, tile.keys),
                  -HUGE_VALF);
    }
  }

  void attend(const Launch& launch, Tile tile, float* scratch) const {
    find_keys(launch, tile);
    const Rows scores{scratch, kKeys};
    const Rows y = at_queries(outputs_[0], launch.outputs[0], tile);
    const auto rescale = [&](int64_t row, float factor) {
      rows_.scale(y[row], value_width_, factor);
    };
    std::array<float, kQueries> peaks{};
    std::array<float, kQueries> totals{};
    peaks.fill(-HUGE_VALF);
    while (advance(tile)) {
      score(launch, tile, scores);
      for (int64_t row = 0; row < tile.queries; ++row) {
        const float peak = std::max(peaks[row], rows_.peak(scores[row], seen(tile, row)));
        const float shift = peak == -HUGE_VALF ? 0 : peak;
        if (!tile.is_first) {
          const float faded = std::exp(peaks[row] - shift);
          totals[row] *= faded;
          rescale(row, faded);
        }
        totals[row] += rows_.exponentiate(scores[row], seen(tile, row), tile.keys, shift);
        peaks[row] = peak;
        if (rules_.dropout > 0) drop(launch, tile, row, {scores[row]});
      }
      multiply(tile.queries, value_width_, tile.keys, scores.matrix(),
               input_at_keys(launch, 2, tile).matrix(), !tile.is_first, y, scratch);
    }
    const Rows logarithms = at_queries(outputs_[1], launch.outputs[1], tile);
    for (int64_t row = 0; row < tile.queries; ++row) {
      const bool sees_none = totals[row] == 0;
      if (sees_none) std::fill_n(y[row], value_width_, 0.0F);
      rescale(row, sees_none ? 1 : 1 / totals[row]);
      *logarithms[row] = sees_none ? 0 : peaks[row] + std::log(totals[row]);
    }
  }

  /// A huge bias, as on a query whose keys are all masked by a finite number, absorbs the logarithm
  /// of the row's sum. This gives the factors that make such rows' probabilities add up to 1 again.
  std::optional<std::array<float, kQueries>> corrections(const Launch& launch, Tile tile,
                                                         Rows logarithms, float* scratch) const {
    constexpr float kHuge = 256;
    const auto is_huge = [&](int64_t row) { return std::abs(*logarithms[row]) > kHuge; };
    if (!rules_.has_bias ||
        std::ranges::none_of(std::views::iota(int64_t{0}, tile.queries), is_huge))
      return std::nullopt;
    const Rows scores{scratch, kKeys};
    std::array<float, kQueries> totals{};
    while (advance(tile)) {
      score(launch, tile, scores);
      for (int64_t row = 0; row < tile.queries; ++row)
        totals[row] +=
            rows_.exponentiate(scores[row], seen(tile, row), tile.keys, *logarithms[row]);
    }
    for (float& total : totals) total = total > 0 ? 1 / total : 1;
    return totals;
  }

  void differentiate(const Launch& launch, Tile tile, float* scratch) const {
    find_keys(launch, tile);
    const Rows probabilities{scratch, kKeys};
    const Rows dscores{scratch + kTile, kKeys};
    const Rows dy = input_at_queries(launch, 0, tile);
    const Rows y = input_at_queries(launch, 1, tile);
    const Rows logarithms = input_at_queries(launch, 2, tile);
    const auto scale = static_cast<float>(rules_.scale);
    std::array<float, kQueries> expected{};
    for (int64_t row = 0; row < tile.queries; ++row)
      expected[row] = rows_.dot(dy[row], y[row], value_width_);
    const auto factors = corrections(launch, tile, logarithms, scratch);
    while (advance(tile)) {
      score(launch, tile, probabilities);
      multiply(tile.queries, tile.keys, value_width_, dy.matrix(),
               input_at_keys(launch, q_ + 2, tile).transposed(), false, dscores, scratch);
      for (int64_t row = 0; row < tile.queries; ++row) {
        rows_.exponentiate(probabilities[row], seen(tile, row), tile.keys, *logarithms[row]);
        if (factors) rows_.scale(probabilities[row], tile.keys, (*factors)[row]);
        // The values met the probabilities after dropout, and the softmax's gradient needs them
        // before.
        alignas(64) std::array<float, kKeys> before;
        const float* softmax = probabilities[row];
        if (rules_.dropout > 0) {
          std::copy_n(std::exchange(softmax, before.data()), kKeys, before.data());
          drop(launch, tile, row, {probabilities[row], dscores[row]});
        }
        rows_.differentiate(dscores[row], softmax, tile.keys, expected[row], scale);
      }
      multiply(tile.queries, width_, tile.keys, dscores.matrix(),
               input_at_keys(launch, q_ + 1, tile).matrix(), !tile.is_first,
               at_queries(outputs_[0], launch.outputs[0], tile), scratch);
      multiply(tile.keys, width_, tile.queries, dscores.transposed(),
               input_at_queries(launch, q_, tile).matrix(), true,
               at_keys(outputs_[1], launch.outputs[1], tile), scratch);
      multiply(tile.keys, value_width_, tile.queries, probabilities.transposed(), dy.matrix(), true,
               at_keys(outputs_[2], launch.outputs[2], tile), scratch);
    }
    for (int64_t row = 0; tile.is_first && row < tile.queries; ++row)
      std::fill_n(at_queries(outputs_[0], launch.outputs[0], tile)[row], width_, 0.0F);
  }

  bool is_forward_;
  op::AttentionRules rules_;
  size_t q_;  ///< Where the queries, keys, values and bias start among the inputs.
  std::vector<Heads> inputs_;
  std::vector<Heads> outputs_;
  int64_t samples_;
  int64_t heads_;
  int64_t length_;
  int64_t width_;
  int64_t groups_;
  int64_t key_count_;
  int64_t value_width_;
  size_t positions_;  ///< Where the offsets or the boundaries are among the inputs.
  bool draws_by_row_;
  bool may_round_;
  size_t boundary_count_ = 0;
  simd::ScoreRows rows_ = simd::score_rows();
};

}  // namespace

void choose_attention_layouts(Call& call) {
  const bool is_forward = is<op::Attention>(call.op);
  for (auto& [type, layout] : std::span(call.inputs).first(is_forward ? 3 : 6)) {
    const bool has_rows = (type.shape[3] == 1 || layout.strides[3] == 1) &&
                          (type.shape[2] == 1 || layout.strides[2] >= type.shape[3]);
    if (!has_rows) layout = row_major(type.shape);
  }
  for (auto& [type, layout] : call.inputs) {
    if (type.rank() == 1) layout.strides = {1};
  }
  // With a position's heads side by side, joining them is a view.
  for (auto& [type, layout] : call.outputs) layout = dense_layout(type.shape, {0, 2, 1, 3});
}

Kernel bind_attention(const Call& call) {
  const TiledAttention attention(call);
  const auto parts =
      static_cast<int>(std::min<int64_t>(threads_for(attention.products()), attention.tasks()));
  return {[attention, parts](const Launch& launch) {
            parallel_for(parts, attention.tasks(), [&](int64_t begin, int64_t end, int part) {
              float* scratch = floats_of(launch) + (kScratch * part);
              for (int64_t task = begin; task < end; ++task) attention.run(launch, task, scratch);
            });
          },
          kScratch * parts * sizeof(float)};
}

}  // namespace tutti::cpu
