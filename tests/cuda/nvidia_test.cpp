// What NVIDIA's own libraries can say of our kernels and plans without a GPU.

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <fstream>
#include <set>

#include <cstring>
#include "autograd/grad.h"
#include "core/backends/cuda/nvidia/cudnn.h"
#include "core/backends/cuda/nvidia/nvrtc.h"
#include "core/graph/context.h"
#include "core/ops/ops.h"
#include "launch/config/yaml.h"
#include "tests/cuda/workloads.h"
#include "tests/failure.h"
#include "train/job.h"
#include "train/job_options.h"
#include "train/planning/estimate.h"

// To validate attention, cudnn-frontend asks the runtime for the current GPU, even where it has a
// description. In this program, the answer is an H100.
cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int /*device*/) {
  *prop = {};
  prop->major = 9;
  return cudaSuccess;
}

namespace tutti::cuda {
namespace {

using testing::HasSubstr;

/// Compiles every kernel that the GPU's back ends have bound.
void expect_machine_code(const SimulatedGpu& gpu, int architecture) {
  const auto& sources = gpu.driver->kernels().sources();
  ASSERT_FALSE(sources.empty());
  std::string all;
  for (const auto& [name, text] : sources) all += text;
  const std::string cubin = compile_cubin(all, architecture, DiskCache(TUTTI_KERNEL_CACHE));
  EXPECT_TRUE(cubin.starts_with("\177ELF"));
  for (const auto& [name, text] : sources)
    EXPECT_NE(cubin.find(".text." + name), std::string::npos) << name;
}

class NvrtcOpCases : public testing::TestWithParam<std::tuple<DType, int>> {};

TEST_P(NvrtcOpCases, Compile) {
  SimulatedGpu gpu;
  gpu.both_ways([](Backend& backend) { bind_op_cases(backend, std::get<DType>(GetParam())); });
  expect_machine_code(gpu, std::get<int>(GetParam()));
}

INSTANTIATE_TEST_SUITE_P(, NvrtcOpCases,
                         testing::Combine(testing::ValuesIn(kFloatTypes), testing::Values(80, 90)));

TEST(Nvrtc, CompilesTrainingStepsAndKernelsOfEverySize) {
  SimulatedGpu gpu;
  gpu.both_ways([](Backend& backend) {
    for (const Workload& each : workloads()) each.compile(backend);
  });
  const auto huge = [](const Tensors& x) {
    return Tensors{sum(broadcast_to(x[0], {1 << 30, 8}), {0})};
  };
  Workload{"", huge, {whole_numbers({DType::float32, {8}})}}.compile(gpu.usual);
  for (const char* model : {"mlp", "cnn"}) {
    Learner(model, 32, 28, gpu.usual)
        .step.program(
            {{DType::uint8, {128, 1, 28, 28}}, {DType::int64, {128}}, {DType::float32, {}}});
  }
  for (const int architecture : {80, 90}) expect_machine_code(gpu, architecture);
}

TEST(Nvrtc, PutsEachKernelIntoItsBatch) {
  std::vector<KernelSource> kernels;
  while (kernels.size() <= 2 * kKernelsInABatch) {
    const std::string name = "k" + std::to_string(kernels.size()) + "_";
    kernels.push_back({name, "extern \"C\" __global__ void " + name + "(int* x) { ++*x; }"});
  }
  const std::vector<std::string> cubins = compile_in_batches(kernels, 90, DiskCache({}));
  ASSERT_EQ(cubins.size(), 3);
  for (size_t i = 0; i < kernels.size(); ++i)
    EXPECT_NE(cubins[i / kKernelsInABatch].find(".text." + kernels[i].name), std::string::npos);
  kernels.back().text = "int f() { return missing; }";
  EXPECT_THROW(compile_in_batches(kernels, 90, DiskCache({})), Error);
}

/// Each kernel's bytes of stack, which hold its spills, from a cubin's EIATTR_FRAME_SIZE records.
std::vector<uint32_t> frame_sizes(const std::string& cubin) {
  const std::string_view header("\x04\x11\x08\x00", 4);
  std::vector<uint32_t> sizes;
  for (size_t at = 0; (at = cubin.find(header, at)) != std::string::npos; at += 12)
    std::memcpy(&sizes.emplace_back(), &cubin.at(at + 8), sizeof(uint32_t));
  return sizes;
}

TEST(Nvrtc, CompilesTheStepsOfGpt2AndResNet50WithoutSpills) {
  SimulatedGpu gpu;
  for (const char* text : {"{model: {name: gpt2, vocabulary: 50257, depth: 1, dropout: 0.1}, "
                           "optimizer: adamw, data: {train: {format: "
                           "synthetic_tokens, samples: 16, sequence_length: 1024, vocabulary: "
                           "50257}}, train: {batch_size: 16, precision: bf16}}",
                           "{model: {name: resnet, depth: 50, outputs: 1000}, data: {train: "
                           "{format: synthetic, samples: 256, shape: [3, 224, 224], "
                           "classes: 1000}}, train: {batch_size: 256, precision: bf16}}"}) {
    const Job job(resolve(job_options(), parse_yaml(text, {})), nullptr, Job::Purpose::plan);
    estimate_step(job.plan(), {}, gpu.usual, {});
  }
  std::string all;
  for (const auto& [name, source] : gpu.driver->kernels().sources()) all += source;
  for (const int architecture : {80, 90}) {
    const std::vector<uint32_t> sizes =
        frame_sizes(compile_cubin(all, architecture, DiskCache(TUTTI_KERNEL_CACHE)));
    EXPECT_GE(sizes.size(), gpu.driver->kernels().sources().size());
    EXPECT_THAT(sizes, testing::Each(0));
  }
  const std::string spilling =
      "extern \"C\" __global__ void k(int* x) { int a[99]; for (int i = 0; i < 99; ++i) a[x[i]] = "
      "i; *x = a[x[1]]; }";
  EXPECT_THAT(frame_sizes(compile_cubin(spilling, 90, DiskCache({}))),
              testing::Contains(testing::Gt(0)));
}

TEST(Nvrtc, RoundsAProductBeforeAddingIt) {
  const auto machine_code = [](const std::string& value) {
    return compile_cubin("extern \"C\" __global__ void k(float* x) { *x = " + value + "; }", 90,
                         DiskCache({}));
  };
  const std::string plain = machine_code("x[1] * x[2] + x[3]");
  EXPECT_TRUE(plain == machine_code("__fadd_rn(__fmul_rn(x[1], x[2]), x[3])"));
  EXPECT_FALSE(plain == machine_code("fmaf(x[1], x[2], x[3])"));
}

TEST(Nvrtc, SaysWhyAKernelDoesNotCompile) {
  EXPECT_THAT(
      failure_of<Error>([] { compile_cubin("int f() { return missing; }", 90, DiskCache({})); }),
      HasSubstr("\"missing\" is undefined"));
}

TEST(Nvrtc, NamesAGpuThatItHasNoCodeFor) {
  const auto refusal = [](int architecture) {
    return failure_of<InputError>([&] { require_architecture(architecture, "the GPU"); });
  };
  EXPECT_NO_THROW(require_architecture(90, "the GPU"));
  EXPECT_THAT(refusal(35), HasSubstr("for the GPU; build and run tutti with an older toolkit"));
  EXPECT_THAT(refusal(990), HasSubstr("a newer toolkit"));
}

/// The convolutions of a network, and their gradients.
class Convolutions {
 public:
  Convolutions(DType dtype, Shape input) : dtype_(dtype), x_(std::move(input)) {}

  int64_t channels() const { return x_[1]; }
  void halve() { x_ = {x_[0], x_[1], x_[2] / 2, x_[3] / 2}; }

  /// Returns the shape of its result, which `add` passes on to the next.
  Shape add_branch(int64_t filters, int64_t size, int64_t stride = 1, int64_t groups = 1) {
    const auto layer = [&](const Tensors& x) {
      return Tensors{conv(x[0], x[1], {}, {{stride}, {size / 2}, {1}, groups})};
    };
    const TensorTypes types{{dtype_, x_}, {dtype_, {filters, x_[1] / groups, size, size}}};
    const Graph forward = trace(layer, types);
    const Convolution y = convolution_for(forward.call(forward.producer(forward.outputs[0])));
    for (const auto result :
         {Convolution::Result::y, Convolution::Result::dx, Convolution::Result::dweight}) {
      Convolution each = y;
      each.result = result;
      all.insert(each);
    }
    return y.y;
  }
  void add(int64_t filters, int64_t size, int64_t stride = 1, int64_t groups = 1) {
    x_ = add_branch(filters, size, stride, groups);
  }

  std::set<Convolution> all;

 private:
  DType dtype_;
  Shape x_;
};

/// Those of cnn, resnet18 and mobilenet_v2 in bench/peer_ddp.py.
std::set<Convolution> benchmark_convolutions(DType dtype) {
  Convolutions cnn(dtype, {128, 1, 28, 28});
  cnn.add(32, 3);
  cnn.halve();
  cnn.add(64, 3);

  Convolutions resnet(dtype, {64, 3, 32, 32});
  resnet.add(64, 3);
  resnet.add(64, 3);
  for (const int filters : {128, 256, 512}) {
    resnet.add_branch(filters, 1, 2);
    resnet.add(filters, 3, 2);
    resnet.add(filters, 3);
  }

  Convolutions mobilenet(dtype, {32, 3, 96, 96});
  mobilenet.add(32, 3, 2);
  for (const auto& [expansion, filters, blocks, stride] :
       std::vector<std::array<int, 4>>{{1, 16, 1, 1},
                                       {6, 24, 2, 2},
                                       {6, 32, 3, 2},
                                       {6, 64, 4, 2},
                                       {6, 96, 3, 1},
                                       {6, 160, 3, 2},
                                       {6, 320, 1, 1}}) {
    for (int block = 0; block < blocks; ++block) {
      const int64_t hidden = expansion * mobilenet.channels();
      if (expansion > 1) mobilenet.add(hidden, 1);
      mobilenet.add(hidden, 3, block == 0 ? stride : 1, hidden);
      mobilenet.add(filters, 1);
    }
  }
  mobilenet.add(1280, 1);

  cnn.all.merge(resnet.all);
  cnn.all.merge(mobilenet.all);
  return cnn.all;
}

Cudnn cudnn_for_h100(const CudaOptions& options) {
  std::ifstream file(TUTTI_SOURCE_DIR "/tests/cuda/h100.json");
  return {options, {std::istreambuf_iterator<char>(file), {}}, 90};
}

void expect_plans(DType dtype, const CudaOptions& options) {
  const Cudnn cudnn = cudnn_for_h100(options);
  const std::set<Convolution> all = benchmark_convolutions(dtype);
  EXPECT_EQ(all.size(), 3 * (2 + 11 + 30));
  for (const Convolution& each : all) {
    EXPECT_TRUE(cudnn.bind(each)) << to_string(each);
  }
}

TEST(CudnnPlans, ExistInFloat32) { expect_plans(DType::float32, {}); }
TEST(CudnnPlans, ExistInTf32) { expect_plans(DType::float32, {.allow_tf32 = true}); }
TEST(CudnnPlans, ExistInBfloat16) { expect_plans(DType::bfloat16, {}); }
TEST(CudnnPlans, ExistInDeterministicFloat16) {
  expect_plans(DType::float16, {.deterministic = true});
}

TEST(CudnnPlans, AreSeveralForAutotuning) {
  const Convolution first = *benchmark_convolutions(DType::bfloat16).rbegin();
  const Cudnn cudnn = cudnn_for_h100({});
  int plans = 0;
  for (int plan = 0; plan < kMostPlans; ++plan) plans += cudnn.bind(first, plan) ? 1 : 0;
  EXPECT_GT(plans, 1);
  EXPECT_FALSE(cudnn.bind(first, 100'000));
}

TEST(CudnnPlans, ExistForTheOpCasesOfTheSelftest) {
  SimulatedGpu gpu;
  for (const DType dtype : kFloatTypes) bind_op_cases(gpu.usual, dtype);
  ASSERT_FALSE(gpu.driver->convolutions().empty());
  const Cudnn cudnn = cudnn_for_h100({});
  for (const Convolution& each : gpu.driver->convolutions())
    EXPECT_TRUE(cudnn.bind(each)) << to_string(each);
}

TEST(CudnnPlans, ExistForLinesAndVolumesButNotForAWrongShape) {
  const Cudnn cudnn = cudnn_for_h100({});
  for (const Shape& shape : {Shape{8, 8, 3}, Shape{8, 8, 3, 3, 3}}) {
    const TensorType type{DType::float32, shape};
    const Graph graph = trace(
        [](const Tensors& x) { return Tensors{conv(x[0], x[0], {}, {.padding = {2}})}; }, {type});
    Convolution convolution = convolution_for(graph.call(graph.producer(graph.outputs[0])));
    EXPECT_TRUE(cudnn.bind(convolution));
    ++convolution.y.back();
    EXPECT_FALSE(cudnn.bind(convolution));
  }
}

/// cuDNN's engines for attention need a driver to be there, even to say what they take.
class CudnnAttention : public testing::Test {
  void SetUp() override {
    if (dlopen("libcuda.so.1", RTLD_NOW) == nullptr &&
        dlopen(TUTTI_DRIVER_STUB, RTLD_NOW) == nullptr) {
      GTEST_SKIP() << "there is neither a driver nor the toolkit's stub";
    }
  }
};

/// What the back end asks of cuDNN for self-attention on packed projections, and its gradient.
std::set<Attention> attentions_of(const TensorType& projected, const HeadOptions& heads) {
  SimulatedGpu gpu;
  const Function forward = [&](const Tensors& x) {
    return Tensors{square(attend_in_heads(x[0], heads))};
  };
  const auto gradient = [&](const Tensors& x) { return grad(sum(forward(x)[0]), x); };
  const Program program(trace(gradient, {projected}), gpu.usual);
  return gpu.driver->attentions();
}

TEST_F(CudnnAttention, HasEnginesForGpt2VitAndGroupedQueries) {
  for (const bool deterministic : {false, true}) {
    const Cudnn cudnn = cudnn_for_h100({.deterministic = deterministic});
    for (const DType dtype : {DType::bfloat16, DType::float16}) {
      auto all = attentions_of({dtype, {8, 1024, 3 * 768}}, {.heads = 12, .is_causal = true});
      all.merge(attentions_of({dtype, {16, 128, 3 * 256}}, {.heads = 4, .is_causal = true}));
      all.merge(attentions_of({dtype, {32, 197, 3 * 768}}, {.heads = 12}));
      all.merge(
          attentions_of({dtype, {2, 512, 12 * 128}}, {.heads = 8, .groups = 2, .is_causal = true}));
      // Forward and backward, each on copies and on the views, and backward with one, two
      // and three results inside a concatenation.
      EXPECT_EQ(all.size(), 4 * 7);
      for (const Attention& each : all) EXPECT_TRUE(cudnn.accepts(each)) << to_string(each);
    }
  }
}

TEST_F(CudnnAttention, HasEnginesForDropoutPaddingWindowsDocumentsAndACache) {
  const Cudnn cudnn = cudnn_for_h100({});
  const auto expect_engines = [&](const Shape& queries, const Shape& keys, const TensorType& extra,
                                  bool trains,
                                  const std::function<AttentionOptions(const Tensor&)>& options) {
    SimulatedGpu gpu;
    const Function function = [&](const Tensors& x) {
      const TrainingMode training;
      const RandomKey key(1);
      const Tensor y = attention(x[0], x[1], x[1], options(x[2]));
      return trains ? grad(sum(square(y)), {x[0], x[1]}) : Tensors{y};
    };
    const Program program(
        trace(function, {{DType::bfloat16, queries}, {DType::bfloat16, keys}, extra}), gpu.usual);
    EXPECT_FALSE(gpu.driver->attentions().empty());
    for (const Attention& each : gpu.driver->attentions())
      EXPECT_TRUE(cudnn.accepts(each)) << to_string(each);
  };
  const Shape bert{32, 12, 128, 64};
  expect_engines(bert, bert, {DType::boolean, {32, 1, 1, 128}}, true,
                 [](const Tensor& x) { return AttentionOptions{.mask = x, .dropout = 0.1}; });
  expect_engines(bert, bert, {DType::boolean, {32, 1, 128, 128}}, true,
                 [](const Tensor& x) { return AttentionOptions{.mask = x, .is_causal = true}; });
  expect_engines({16, 12, 1024, 64}, {16, 12, 1024, 64}, {}, true,
                 [](const Tensor&) { return AttentionOptions{.is_causal = true, .dropout = 0.1}; });
  expect_engines({1, 32, 8192, 128}, {1, 8, 8192, 128}, {DType::int32, {17}}, true,
                 [](const Tensor& x) {
                   return AttentionOptions{.is_causal = true, .window = 4096, .boundaries = x};
                 });
  expect_engines({1, 32, 1, 128}, {1, 8, 2048, 128}, {DType::int32, {1}}, false,
                 [](const Tensor& x) { return AttentionOptions{.is_causal = true, .offsets = x}; });
}

TEST_F(CudnnAttention, HasADeterministicEngineForLongSequences) {
  const Cudnn cudnn = cudnn_for_h100({.deterministic = true});
  const auto all =
      attentions_of({DType::bfloat16, {8, 2048, 3 * 2048}}, {.heads = 32, .is_causal = true});
  EXPECT_EQ(all.size(), 7);
  for (const Attention& each : all) EXPECT_TRUE(cudnn.accepts(each)) << to_string(each);
}

TEST_F(CudnnAttention, HasEnginesForTheOpCasesButNotForAHugeHeadsGradient) {
  const Cudnn cudnn = cudnn_for_h100({});
  SimulatedGpu gpu;
  bind_op_cases(gpu.usual, DType::bfloat16);
  ASSERT_FALSE(gpu.driver->attentions().empty());
  for (const Attention& each : gpu.driver->attentions())
    EXPECT_TRUE(cudnn.accepts(each)) << to_string(each);
  for (const Attention& each : attentions_of({DType::bfloat16, {1, 64, 3 * 1024}}, {})) {
    EXPECT_FALSE(each.is_gradient && cudnn.accepts(each)) << to_string(each);
  }
}

}  // namespace
}  // namespace tutti::cuda
