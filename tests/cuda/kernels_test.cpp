// The generated kernels, run on the host.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "core/ops/ops.h"
#include "tests/core/random_graphs.h"
#include "tests/cuda/workloads.h"
#include "tests/failure.h"

namespace tutti::cuda {
namespace {

using testing::HasSubstr;

HostKernels::Tamper replacing(const std::string& right, const std::string& wrong) {
  return [=](std::string source) {
    EXPECT_NE(source.find(right), std::string::npos) << right;
    for (size_t at = 0; (at = source.find(right, at)) != std::string::npos; at += wrong.size()) {
      source.replace(at, right.size(), wrong);
    }
    return source;
  };
}

/// What either way of running a workload finds wrong.
std::string findings(SimulatedGpu& gpu, const Workload& workload) {
  std::string all;
  gpu.both_ways([&](Backend& backend) {
    try {
      // A pool's gradient sums fractions, in an order of its own.
      all += workload.check(backend, workload.name.starts_with("pools") ? 1e-6 : 0).value_or("");
    } catch (const Error& error) {
      all += error.what();
    }
  });
  return all;
}

void expect_right_workloads(SimulatedGpu& gpu) {
  gpu.both_ways([](Backend& backend) {
    for (const Workload& each : workloads()) each.compile(backend);
  });
  for (const Workload& each : workloads()) EXPECT_EQ(findings(gpu, each), "") << each.name;
}

class CudaOpCases : public testing::TestWithParam<DType> {};

TEST_P(CudaOpCases, MatchPlainLoops) {
  SimulatedGpu gpu;
  gpu.both_ways([](Backend& backend) { bind_op_cases(backend, GetParam()); });
  gpu.both_ways([](Backend& backend) {
    for (const OpCase& row : op_cases()) {
      SCOPED_TRACE(row.name);
      EXPECT_EQ(check_values(row, backend, GetParam()).value_or(""), "");
      if (!row.has_gradient()) continue;
      EXPECT_EQ(check_backward(row, backend, GetParam()).value_or(""), "");
    }
  });
}

INSTANTIATE_TEST_SUITE_P(, CudaOpCases, testing::ValuesIn(kFloatTypes));

TEST(CudaKernels, MatchTheReferenceAtEverySizeAndLayout) {
  SimulatedGpu gpu;
  expect_right_workloads(gpu);
}

TEST(CudaKernels, MatchItWithTheIndicesOfHugeTensors) {
  SimulatedGpu gpu(replacing("using Index = i32", "using Index = i64"));
  expect_right_workloads(gpu);
}

/// A map and two reductions of a random view of a random shape, and a broadcast operand.
Workload random_loop(std::mt19937& random) {
  constexpr std::array kSizes{1, 2, 3, 4, 8, 12, 33, 64, 260, 1100};
  Shape shape;
  do {
    shape.resize(1 + (random() % 4));
    for (int64_t& size : shape) size = kSizes[random() % kSizes.size()];
  } while (element_count(shape) > 60000);
  Axes order = all_axes(shape.size());
  std::ranges::shuffle(order, random);
  Shape repeated;
  for (const int axis : order) repeated.push_back(random() % 2 == 0 ? 1 : shape[axis]);
  Axes axes = all_axes(shape.size());
  std::ranges::shuffle(axes, random);
  axes.resize(1 + (random() % axes.size()));
  const auto skipped = static_cast<int64_t>(std::array{0, 0, 1, 4}[random() % 4]);
  shape.back() += skipped;

  const auto loop = [=](const Tensors& x) {
    const Tensor y = permute(slice(x[0], -1, skipped, shape.back()), order) * x[1];
    return Tensors{y, sum(y, axes), min(y, axes)};
  };
  const DType dtype =
      std::array{DType::float32, DType::bfloat16, DType::int8, DType::float64}[random() % 4];
  return {fmt::format("{} in order [{}], over [{}]", to_string(TensorType{dtype, shape}),
                      fmt::join(order, ", "), fmt::join(axes, ", ")),
          loop,
          {whole_numbers({dtype, shape}), whole_numbers({dtype, repeated})}};
}

TEST(CudaKernels, MatchTheReferenceOnRandomLoops) {
  SimulatedGpu gpu;
  std::mt19937 random(1);
  std::vector<Workload> loops(150);
  for (Workload& loop : loops) (loop = random_loop(random)).compile(gpu.usual);
  for (const Workload& loop : loops) EXPECT_EQ(findings(gpu, loop), "");
}

TEST(CudaKernels, TakeFewLaunches) {
  for (const auto& [name, launches] : {std::pair{"split columns", 1},
                                       {"split rows", 1},
                                       {"passes over rows in registers", 1},
                                       {"passes over long rows", 1},
                                       {"lookups inside a loop", 1},
                                       {"many small loops", 4}}) {
    SimulatedGpu gpu;
    const Workload& reduction = workload(name);
    reduction.compile(gpu.usual).run(reduction.arguments);
    EXPECT_EQ(gpu.driver->counts().launches, launches) << name;
  }
}

TEST(CudaKernels, MatchTheReferenceOnRandomGraphs) {
  SimulatedGpu gpu;
  for (unsigned seed = 0; seed < 12 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    random_graphs::expect_same(random_graphs::outcome(seed, gpu.usual, {}),
                               random_graphs::outcome(seed, reference_backend(), {}));
  }
}

TEST(CudaKernels, DeterministicScatterIgnoresTheOrderOfThreads) {
  SimulatedGpu gpu;
  const Tensors arguments{zeros({DType::float32, {3}}), whole_numbers({DType::int64, {900}}, 0, 3),
                          normal({DType::float32, {900}})};
  const Workload scatter{
      "", [](const Tensors& x) { return Tensors{scatter_add(x[0], 0, x[1], x[2])}; }, arguments};
  const auto sums = [&](Backend& backend, bool in_reverse) {
    gpu.driver->simulation.reverses_threads = in_reverse;
    return scatter.compile(backend).run(arguments)[0].values();
  };
  EXPECT_EQ(sums(gpu.plain, false), sums(gpu.plain, true));
  EXPECT_NE(sums(gpu.usual, false), sums(gpu.usual, true));
}

TEST(CudaKernels, AnIndexOutOfRangeIsAnErrorAndHarmsNothing) {
  SimulatedGpu gpu;
  gpu.both_ways([](Backend& backend) {
    const Tensor x = whole_numbers({DType::float32, {5}}).to(backend);
    for (const int64_t bad : {5, -6}) {
      const Tensor index = Tensor::from<int64_t>({5}, {0, 1, bad, 1, 4}).to(backend);
      const std::string message = fmt::format("index {} is outside an axis of size 5", bad);
      EXPECT_THAT(failure_of<Error>([&] { gather(x, 0, index).values(); }), HasSubstr(message));
      EXPECT_THAT(failure_of<Error>([&] { scatter_add(x, 0, index, x).values(); }),
                  HasSubstr(message));
    }
    EXPECT_EQ(x.values(), whole_numbers(x.type()).values());
  });
}

TEST(PlantedFaults, InKernelsAreFound) {
  struct Planted {
    const char* workload;
    const char* right;
    const char* wrong;
  };
  for (const auto& [name, right, wrong] : {
           Planted{"rows of a block", "__syncthreads();  // All have written.", ""},
           Planted{"columns", "__syncthreads();  // All have read.", ""},
           Planted{"split rows", "first = part * 256 + lane", "first = part * 255 + lane"},
           Planted{"split columns", "__syncthreads();  // The count is known.", ""},
           Planted{"short rows", "distance = kStride", "distance = 2 * kStride"},
           Planted{"embeddings", "index + size : index", "index + size - 1 : index"},
           Planted{"random bits from 3", "start + v < 1030", "start + v <= 1030"},
       }) {
    SimulatedGpu gpu(replacing(right, wrong));
    EXPECT_THAT(findings(gpu, workload(name)),
                testing::ContainsRegex("result [0-9]|outside a block|miss a barrier"))
        << right;
  }
}

TEST(PlantedFaults, AMisalignedAccessTraps) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  SimulatedGpu gpu(replacing("load<4>(in0 +", "load<4>(in0 + 1 +"));
  EXPECT_EXIT(
      findings(gpu, workload("columns")), [](int status) { return WIFSIGNALED(status); }, "");
}

}  // namespace
}  // namespace tutti::cuda
