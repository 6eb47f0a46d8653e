#include "tests/cuda/simulator/host_libraries.h"

#include <cblas.h>

#include <cmath>

#include <set>
#include "core/base/error.h"
#include "core/base/philox.h"

namespace tutti::cuda {
namespace {

void require_aligned(const std::byte* address, size_t alignment) {
  if (reinterpret_cast<uintptr_t>(address) % alignment != 0) {
    throw Error("a library was promised more alignment than an operand has");
  }
}

std::vector<double> read(DType dtype, const std::byte* first, int64_t count) {
  std::vector<double> values(count);
  for (int64_t i = 0; i < count; ++i)
    values[i] = Scalar::load(dtype, first + (i * size_of(dtype))).real();
  return values;
}

/// A row-major copy of an operand of attention, or the sums that will be stored as one.
struct HeadValues {
  double& at(const Shape& row, int64_t column) {
    return values[(((((row[0] * shape[1]) + row[1]) * shape[2]) + row[2]) * shape[3]) + column];
  }

  Shape shape;
  std::vector<double> values = std::vector<double>(element_count(shape));
};

double dot(HeadValues& a, const Shape& row_a, HeadValues& b, const Shape& row_b) {
  double total = 0;
  for (int64_t i = 0; i < a.shape[3]; ++i) total += a.at(row_a, i) * b.at(row_b, i);
  return total;
}

void add_row(HeadValues& to, const Shape& row_to, double factor, HeadValues& from,
             const Shape& row_from) {
  for (int64_t i = 0; i < to.shape[3]; ++i) to.at(row_to, i) += factor * from.at(row_from, i);
}

/// One call of attention, by what cuDNN's documentation says of each option.
class HostAttention {
 public:
  HostAttention(const Attention& attention, std::span<HeadValues> in, std::span<HeadValues> out,
                uint64_t seed)
      : attention_(attention), in_(in), out_(out), seed_(seed) {}

  void attend(const Shape& query) {
    HeadValues& queries = operand(Role::queries);
    HeadValues& keys = operand(Role::keys);
    HeadValues& values = operand(Role::values);
    const auto key_at = [&](int64_t i) {
      return Shape{query[0], query[1] * keys.shape[1] / queries.shape[1], i};
    };
    const auto score = [&](int64_t i) {
      return (attention_.scale * dot(queries, query, keys, key_at(i))) + bias(query, i);
    };
    const auto [begin, end] = seen_keys(query);
    if (!attention_.is_gradient) {
      double peak = -HUGE_VAL;
      double total = 0;
      for (int64_t i = begin; i < end; ++i) peak = std::max(peak, score(i));
      for (int64_t i = begin; i < end; ++i) total += std::exp(score(i) - peak);
      for (int64_t i = begin; i < end; ++i)
        add_row(out_[0], query, gain(query, i) * std::exp(score(i) - peak) / total, values,
                key_at(i));
      out_[1].at(query, 0) = peak + std::log(total);
      return;
    }
    HeadValues& dy = operand(Role::dy);
    for (int64_t i = begin; i < end; ++i) {
      const double probability = std::exp(score(i) - operand(Role::statistics).at(query, 0));
      const double pull = attention_.scale * probability *
                          ((gain(query, i) * dot(dy, query, values, key_at(i))) -
                           dot(dy, query, operand(Role::y), query));
      add_row(out_[0], query, pull, keys, key_at(i));
      add_row(out_[1], key_at(i), pull, queries, query);
      add_row(out_[2], key_at(i), gain(query, i) * probability, dy, query);
    }
  }

 private:
  using Role = Attention::Role;

  HeadValues& operand(Role role) const { return in_[attention_.find(role).value()]; }
  int64_t number(Role role, int64_t i) const { return std::llround(operand(role).values.at(i)); }

  /// Where a sequence of a ragged batch starts, by every one of the lists.
  int64_t start_of(int64_t sequence) const {
    std::set<double> starts;
    for (const auto& [list, of] : {std::pair{Role::query_starts, Role::queries},
                                   {Role::key_starts, Role::keys},
                                   {Role::value_starts, Role::values},
                                   {Role::y_starts, Role::y},
                                   {Role::statistic_starts, Role::statistics}}) {
      const auto& heads =
          attention_.find(of) ? attention_.input(of) : attention_.outputs[of == Role::y ? 0 : 1];
      starts.insert(operand(list).values.at(sequence) / static_cast<double>(heads.strides[2]));
    }
    if (starts.size() > 1) throw Error("the operands' sequences start at different tokens");
    return std::llround(*starts.begin());
  }

  std::pair<int64_t, int64_t> seen_keys(const Shape& query) const {
    int64_t begin = 0;
    int64_t end = operand(Role::keys).shape[2];
    int64_t diagonal = query[2];
    if (attention_.is_ragged()) {
      int64_t sequence = 0;
      while (start_of(sequence) + number(Role::query_lengths, sequence) <= query[2]) ++sequence;
      begin = start_of(sequence);
      end = begin + number(Role::key_lengths, sequence);
    } else if (attention_.find(Role::key_lengths)) {
      end = number(Role::key_lengths, query[0]);
      diagonal += end - number(Role::query_lengths, query[0]);
    }
    if (attention_.window > 0) begin = std::max(begin, diagonal + 1 - attention_.window);
    return {begin, attention_.is_causal ? std::min(end, diagonal + 1) : end};
  }

  double bias(Shape query, int64_t key) const {
    if (!attention_.find(Role::bias)) return 0;
    for (int axis = 0; axis < 3; ++axis) query[axis] %= operand(Role::bias).shape[axis];
    return operand(Role::bias).at(query, key);
  }

  /// Like cuDNN's, these are not the words that tutti draws.
  double gain(const Shape& query, int64_t key) const {
    const RandomStream stream{seed_, static_cast<uint64_t>((query[0] << 32) + query[1]),
                              static_cast<uint64_t>(query[2])};
    return stream.word(key) * 0x1p-32 < attention_.dropout ? 0 : 1 / (1 - attention_.dropout);
  }

  const Attention& attention_;
  std::span<HeadValues> in_;
  std::span<HeadValues> out_;
  uint64_t seed_;
};

}  // namespace

void run_on_host(const Gemm& gemm, const Launch& launch) {
  const size_t size = size_of(gemm.dtype);
  const auto [a, b, c] = std::tuple(gemm.a, gemm.b, gemm.c);
  const auto number = [](int64_t count) { return static_cast<int>(count); };
  const auto transposition = [](const Gemm::Matrix& x) {
    return x.is_transposed ? CblasTrans : CblasNoTrans;
  };
  const int64_t k = a.is_transposed ? a.rows : a.columns;
  if (c.is_transposed || c.rows != (a.is_transposed ? a.columns : a.rows) ||
      c.columns != (b.is_transposed ? b.rows : b.columns) ||
      k != (b.is_transposed ? b.columns : b.rows)) {
    throw Error("the matrices of a product do not fit together");
  }
  std::vector<double> bias(c.rows);
  if (gemm.adds_bias) {
    require_aligned(launch.inputs[2], kOperandAlignment);
    bias = read(gemm.dtype, launch.inputs[2], c.rows);
  }

  for (int64_t item = 0; item < gemm.batch; ++item) {
    const auto start = [&](std::byte* first, const Gemm::Matrix& x) {
      require_aligned(first + (item * x.batch_stride * size), x.alignment);
      return first + (item * x.batch_stride * size);
    };
    const auto values = [&](std::byte* first, const Gemm::Matrix& x) {
      return read(gemm.dtype, start(first, x), ((x.columns - 1) * x.leading) + x.rows);
    };
    std::vector<double> product = gemm.adds_matrix ? values(launch.inputs.back(), c)
                                                   : std::vector<double>(c.columns * c.leading);
    cblas_dgemm(CblasColMajor, transposition(a), transposition(b), number(c.rows),
                number(c.columns), number(k), 1, values(launch.inputs[1], a).data(),
                number(a.leading), values(launch.inputs[0], b).data(), number(b.leading), 1,
                product.data(), number(c.leading));
    for_each_index({c.columns, c.rows}, [&](const Shape& index) {
      const int64_t at = (index[0] * c.leading) + index[1];
      Scalar(product[at] + bias[index[1]])
          .store(gemm.dtype, start(launch.outputs[0], c) + (at * size));
    });
  }
}

void run_on_host(const Convolution& convolution, const Launch& launch) {
  using Result = Convolution::Result;
  const auto& [result, dtype, x, weight, y, stride, dilation, pad_before, pad_after] = convolution;
  // Which of x, weight and y the two inputs and the output are.
  const std::array<int, 3> roles = result == Result::y    ? std::array{0, 1, 2}
                                   : result == Result::dx ? std::array{2, 1, 0}
                                                          : std::array{0, 2, 1};
  const std::array shapes{x, weight, y};
  const std::array layouts{channels_last(x), channels_last(weight), channels_last(y)};
  for (const std::byte* operand : {launch.inputs[0], launch.inputs[1], launch.outputs[0]}) {
    require_aligned(operand, kOperandAlignment);
  }
  const std::vector<double> first = read(dtype, launch.inputs[0], element_count(shapes[roles[0]]));
  const std::vector<double> second = read(dtype, launch.inputs[1], element_count(shapes[roles[1]]));
  std::vector<double> sums(element_count(shapes[roles[2]]));

  const int64_t filters_in_group = weight[0] / (x[1] / weight[1]);
  Shape filter = weight;
  filter[0] = 1;
  Shape in_x(x.size());
  for_each_index(y, [&](const Shape& in_y) {
    for_each_index(filter, [&](const Shape& tap) {
      in_x[0] = in_y[0];
      in_x[1] = (in_y[1] / filters_in_group * weight[1]) + tap[1];
      for (size_t d = 2; d < x.size(); ++d) {
        in_x[d] = (in_y[d] * stride[d - 2]) + (tap[d] * dilation[d - 2]) - pad_before[d - 2];
        if (in_x[d] < 0 || in_x[d] >= x[d]) return;
      }
      const std::array at{offset_of(in_x, layouts[0].strides),
                          offset_of(tap, layouts[1].strides) + (in_y[1] * layouts[1].strides[0]),
                          offset_of(in_y, layouts[2].strides)};
      sums[at[roles[2]]] += first[at[roles[0]]] * second[at[roles[1]]];
    });
  });
  for (size_t i = 0; i < sums.size(); ++i)
    Scalar(sums[i]).store(dtype, launch.outputs[0] + (i * size_of(dtype)));
}

void run_on_host(const Attention& attention, const Launch& launch) {
  const auto for_each_element = [](const Attention::Heads& heads, std::byte* first,
                                   HeadValues& copy, const auto& visit) {
    require_aligned(first, kOperandAlignment);
    auto value = copy.values.begin();
    for_each_index(heads.shape, [&](const Shape& index) {
      visit(first + (offset_of(index, heads.strides) * size_of(heads.dtype)), *value++);
    });
  };
  std::vector<HeadValues> in;
  std::vector<HeadValues> out;
  for (size_t i = 0; i < attention.inputs.size(); ++i) {
    const Attention::Heads& heads = attention.inputs[i];
    in.push_back({heads.shape});
    for_each_element(heads, launch.inputs[i], in[i], [&](const std::byte* place, double& value) {
      value = Scalar::load(heads.dtype, place).real();
    });
  }
  for (const Attention::Heads& heads : attention.outputs) out.push_back({heads.shape});
  const std::optional<size_t> seed = attention.find(Attention::Role::seed);
  HostAttention host(attention, in, out, seed ? *launch.input<uint64_t>(*seed) : 0);
  for_each_index({out[0].shape.begin(), out[0].shape.end() - 1},
                 [&](const Shape& query) { host.attend(query); });
  for (size_t i = 0; i < out.size(); ++i) {
    const Attention::Heads& heads = attention.outputs[i];
    for_each_element(heads, launch.outputs[i], out[i], [&](std::byte* place, double value) {
      Scalar(value).store(heads.dtype, place);
    });
  }
}

}  // namespace tutti::cuda
