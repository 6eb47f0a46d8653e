#include "tests/cuda/workloads.h"

#include <fmt/format.h>

#include <cmath>

#include "autograd/grad.h"
#include "core/base/error.h"
#include "core/base/philox.h"
#include "core/graph/context.h"
#include "core/ops/ops.h"

namespace tutti::cuda {
namespace {

using Workloads = std::vector<Workload>;

Tensor floats(Shape shape) { return whole_numbers({DType::float32, std::move(shape)}); }
Tensor indices(Shape shape, int size) {
  return whole_numbers({DType::int64, std::move(shape)}, -size, size);
}

void add_reductions(Workloads& all) {
  const auto add = [&](std::string name, const TensorType& type, const Axes& axes) {
    const auto reduce = [axes](const Tensors& x) {
      const Tensor shifted = x[0] + 1;
      return Tensors{shifted, sum(shifted, axes), max(shifted, axes)};
    };
    all.push_back({std::move(name), reduce, {whole_numbers(type)}});
  };
  add("short rows", {DType::float32, {70, 10}}, {1});
  add("rows of a warp", {DType::float32, {19, 128}}, {1});
  add("rows of a block", {DType::float32, {3, 1001}}, {1});
  add("split rows", {DType::float32, {2, 40000}}, {1});
  add("everything", {DType::int64, {30001}}, {0});
  add("columns", {DType::float32, {100, 72}}, {0});
  add("odd columns", {DType::float64, {37, 3}}, {0});
  add("split columns", {DType::float32, {1500, 40}}, {0});
  add("split half columns", {DType::float16, {1100, 72}}, {0});
  add("many columns", {DType::int32, {2, 140001}}, {0});
  add("outer and inner axes", {DType::float32, {90, 3, 10, 44}}, {0, 2, 3});
  add("middle axes", {DType::float32, {2, 70, 3, 70, 8}}, {1, 3});
  add("axes of size 1", {DType::float32, {5, 1, 8}}, {1});
  add("an empty axis", {DType::float32, {3, 0, 4}}, {1});
}

void add_passes(Workloads& all) {
  const auto add = [&](std::string name, const TensorType& type, const Axes& axes) {
    const auto centre = [axes](const Tensors& x) {
      const Tensor below = x[0] - max(x[0], axes, KeepAxes::yes);
      const Tensor lowest = min(below, axes, KeepAxes::yes) * 2;
      return Tensors{below - lowest, lowest + 1};
    };
    all.push_back({std::move(name), centre, {whole_numbers(type)}});
  };
  add("passes over rows in registers", {DType::bfloat16, {70, 768}}, {1});
  add("passes over odd rows", {DType::float32, {5, 3, 333}}, {2});
  add("passes over long rows", {DType::float32, {3, 7001}}, {1});
  add("passes over everything", {DType::int32, {40, 9}}, {0, 1});
  add("what follows from split columns", {DType::float32, {1500, 40}}, {0});

  Tensors tensors;
  for (int64_t i = 1; i <= 70; ++i)
    tensors.push_back(floats({i % 20 == 0 ? 40000 : i, 1 + (i % 3)}));
  all.push_back({"many small loops",
                 [](const Tensors& x) {
                   Tensors sums;
                   for (const Tensor& each : x) sums.push_back(sum(each));
                   const Tensor highest = max(stack(sums));
                   Tensors results;
                   for (const Tensor& each : x) results.push_back(each - highest);
                   return results;
                 },
                 tensors});
}

void add_layouts(Workloads& all) {
  all.push_back({"misaligned and reversed views",
                 [](const Tensors& x) {
                   const Tensor window = slice(x[0], 1, 1, 17);
                   return Tensors{window * flip(slice(x[0], 1, 2, 18), 1), sum(window, {1}),
                                  slice(x[0], 1, 0, 16) + transpose(x[1]),
                                  concat({x[0], pad(window, 1, 3, 1, 7), window}, 1)};
                 },
                 {floats({300, 18}), floats({16, 300})}});
  all.push_back({"empty operands",
                 [](const Tensors& x) {
                   return Tensors{x[0] + 1, matmul(x[0], transpose(x[0])),
                                  scatter_add(x[1], 1, cast(x[0], DType::int64), x[0])};
                 },
                 {floats({3, 0}), floats({3, 5})}});
  all.push_back({"products of views",
                 [](const Tensors& x) {
                   const Tensor heads = permute(x[0], {0, 2, 1, 3});
                   const Tensor one = select(heads, 0, 1);
                   const Tensor column = slice(x[1], 1, 1, 2);
                   return Tensors{matmul(heads, transpose(heads)),
                                  matmul(transpose(one), one),
                                  matmul(one, unsqueeze(x[1], 0)),
                                  matmul(flip(one, 0), flip(x[1], 1)),
                                  matmul(transpose(column), slice(x[1], 1, 0, 6, 2)),
                                  matmul(column, transpose(column)),
                                  relu(linear(heads, transpose(x[1]), select(x[1], 0, 1)))};
                 },
                 {floats({2, 5, 3, 4}), floats({4, 7})}});
  all.push_back({"pools of many channels",
                 weighted_gradient(
                     [](const Tensors& x) { return Tensors{max_pool(x[0], {{3, 3}, {2}, {1}})}; }),
                 {floats({2, 12, 9, 7})}});
}

void add_types(Workloads& all) {
  const auto to_every_type = [](const Tensors& x) {
    Tensors results;
    for (int to = 0; to <= static_cast<int>(DType::float64); ++to) {
      for (const Tensor& from : x)
        results.push_back(cast(cast(from, static_cast<DType>(to)), DType::float64));
    }
    return results;
  };
  const std::vector<double> edges{NAN,  HUGE_VAL, -HUGE_VAL, 1e19,  1e30, -1e30,
                                  -1.5, 0.5,      257,       65520, 1e-7, 0};
  all.push_back({"casts",
                 to_every_type,
                 {Tensor::from({12}, edges), cast(Tensor::from({12}, edges), DType::float32),
                  whole_numbers({DType::int32, {12}}, -70000, 70000),
                  whole_numbers({DType::uint8, {32}}, 0, 256)}});
  for (const DType dtype : {DType::int8, DType::uint16, DType::int64}) {
    all.push_back({fmt::format("{} arithmetic", name_of(dtype)),
                   [](const Tensors& x) {
                     const Tensor y = transpose(x[0]);
                     return Tensors{(x[0] * y) / (y - x[0]), abs(-x[0]),
                                    max(x[0] < y, {0}),      min(y, {0}),
                                    matmul(x[0], y),         scatter_add(y, 0, x[1], x[0])};
                   },
                   {whole_numbers({dtype, {8, 8}}, -128, 128), indices({8, 8}, 8)}});
  }
}

void add_indexing(Workloads& all) {
  all.push_back({"embeddings",
                 [](const Tensors& x) {
                   const Tensor index = broadcast_to(unsqueeze(x[1], 1), {90, 24});
                   return Tensors{gather(x[0], 0, index), scatter_add(x[0], 0, index, x[2])};
                 },
                 {floats({11, 24}), indices({90}, 11), floats({90, 24})}});
  all.push_back({"lookups inside a loop",
                 [](const Tensors& x) {
                   return Tensors{take(x[0], 0, x[1]) + 1, sum(take(transpose(x[0]), 1, x[1]), {1}),
                                  x[0] - gather(x[0], 1, x[2])};
                 },
                 {floats({11, 24}), indices({9, 10}, 11), indices({11, 24}, 24)}});

  const Tensor scores = floats({6, 1500});
  scores.elements<float>()[700] = scores.elements<float>()[1100] = scores.elements<float>()[2999] =
      NAN;
  std::ranges::fill(scores.elements<float>().subspan(3000, 1500), -HUGE_VALF);
  all.push_back({"ties and NaNs",
                 [](const Tensors& x) {
                   return Tensors{argmax(x[0], 1), argmin(x[0], 1), argmax(x[0], 0),
                                  argmax(slice(x[0], 1, 0, 9), 1)};
                 },
                 {scores}});
  all.push_back({"random bits in rows",
                 [](const Tensors& x) {
                   return Tensors{perform(op::RandomBits{48, 1}, x)[0],
                                  perform(op::RandomBits{21, 2}, x)[0] / 3};
                 },
                 {Tensor::scalar(-5, DType::int64), Tensor::scalar(7, DType::int64),
                  Tensor::from<int64_t>({3}, {8, 3, int64_t{1} << 40})}});
  for (const int64_t first : {int64_t{0}, int64_t{3}, (int64_t{1} << 40) + 1}) {
    all.push_back(
        {fmt::format("random bits from {}", first),
         [](const Tensors& x) {
           const Tensor words = reshape(perform(op::RandomBits{960, 1}, x)[0], {40, 24});
           return Tensors{perform(op::RandomBits{1030, random_site("site")}, x)[0], words / 3,
                          transpose(words) / 5, max(slice(words, 1, 1, 9), {1})};
         },
         {Tensor::scalar(-5, DType::int64), Tensor::scalar(int64_t{7} << 33, DType::int64),
          Tensor::scalar(first, DType::int64)}});
  }
}

}  // namespace

SimulatedGpu::SimulatedGpu(HostKernels::Tamper tamper)
    : driver(std::make_shared<SimulatedDriver>(Simulation{}, std::move(tamper))),
      usual(driver, {}),
      plain(driver, {.deterministic = true}) {}

void SimulatedGpu::both_ways(const std::function<void(Backend&)>& action) {
  action(usual);
  driver->simulation = {.reverses_threads = true, .has_libraries = false};
  action(plain);
  driver->simulation = {};
}

Program Workload::compile(Backend& backend) const {
  return {trace(function, types_of(arguments)), backend};
}

Mismatch Workload::check(Backend& backend, double tolerance) const {
  const Tensors actual = compile(backend).run(arguments);
  const Tensors expected = compile(reference_backend()).run(arguments);
  for (size_t i = 0; i < expected.size(); ++i) {
    if (const Mismatch mismatch = compare(actual[i], expected[i], tolerance)) {
      return fmt::format("{}, result {}: {}", name, i, *mismatch);
    }
  }
  return std::nullopt;
}

Tensor whole_numbers(const TensorType& type, int low, int high) {
  const RandomStream stream{0, random_site(to_string(type)), 0};
  Tensor tensor = Tensor::empty(type);
  for (int64_t i = 0; i < type.count(); ++i) {
    const int64_t number = low + int64_t{stream.word(i) % (high - low)};
    Scalar(number).store(type.dtype, tensor.data() + (i * size_of(type.dtype)));
  }
  return tensor;
}

const Workloads& workloads() {
  static const Workloads table = [] {
    Workloads all;
    for (const auto add : {add_reductions, add_passes, add_layouts, add_types, add_indexing})
      add(all);
    return all;
  }();
  return table;
}

const Workload& workload(std::string_view name) {
  return workloads().at(std::ranges::find(workloads(), name, &Workload::name) -
                        workloads().begin());
}

void bind_op_cases(Backend& backend, DType dtype) {
  for (const OpCase& row : op_cases()) {
    const Tensors arguments = row.make_arguments(dtype);
    Workload{row.name, row.function(), arguments}.compile(backend);
    if (row.has_gradient())
      Workload{row.name, weighted_gradient(row.function()), arguments}.compile(backend);
  }
}

Learner::Learner(std::string_view model, int64_t width, int64_t side, Backend& backend)
    : step([this](const Tensors& batch) { return update(batch); }, backend) {
  std::vector<int64_t> sizes{side * side, 16 * width, 16 * width};
  if (model == "cnn") {
    for (const auto& [inputs, outputs] : {std::pair{int64_t{1}, width}, {width, 2 * width}}) {
      network.append<Conv>(inputs, outputs, Shape{3, 3}, ConvOptions{.padding = {1}}, Bias::no);
      network.append<BatchNorm>(outputs);
      network.append<Activation>("relu");
      network.append<MaxPool>(PoolOptions{{2, 2}});
    }
    sizes = {2 * width * (side / 4) * (side / 4), 4 * width};
  }
  network.append<Flatten>();
  for (size_t i = 1; i < sizes.size(); ++i) {
    network.append<Linear>(sizes[i - 1], sizes[i]);
    network.append<Activation>("relu");
  }
  network.append<Linear>(sizes.back(), 10);
  network.initialize(1);
  network.move_to(backend);
  for (const Variable& weight : network.parameters())
    velocities_.emplace_back("velocity", weight.type(), backend);
}

Tensors Learner::update(const Tensors& batch) {
  const TrainingMode training;
  const Tensor loss = mean(cross_entropy(network(cast(batch[0], DType::float32) / 255), batch[1]));
  const Variables weights = network.parameters();
  const Tensors gradients = grad(loss, {weights.begin(), weights.end()});
  for (size_t i = 0; i < weights.size(); ++i) {
    velocities_[i].assign((0.9 * velocities_[i]) + gradients[i]);
    weights[i].assign(weights[i] - (batch[2] * velocities_[i]));
  }
  return {loss};
}

}  // namespace tutti::cuda
