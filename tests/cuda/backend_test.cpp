// The back end's streams, captures and memory, on the simulated driver.

#include <gmock/gmock.h>

#include <thread>

#include "autograd/grad.h"
#include "core/base/profile.h"
#include "core/graph/context.h"
#include "core/graph/routine.h"
#include "core/ops/composites/linear_cross_entropy.h"
#include "core/ops/ops.h"
#include "core/runtime/host_call.h"
#include "core/runtime/transfer.h"
#include "tests/cuda/workloads.h"
#include "tests/failure.h"
#include "tests/scratch_folder.h"

namespace tutti::cuda {
namespace {

using testing::DoubleNear;
using testing::HasSubstr;
using testing::Pointwise;

constexpr std::array kOrders{Order::oldest_first, Order::newest_first, Order::needed_only,
                             Order::shuffled};
constexpr int kSteps = 6;

/// The loss of each step, then the state. As in the training loop, the host runs a step ahead.
std::vector<double> train(std::string_view model, Backend& backend) {
  Learner learner(model, 4, 8, backend);
  Uploader uploader(backend);
  Readback losses({DType::float32, {}}, backend);
  std::vector<double> results;
  std::array<Tensors, 2> staged;
  for (int step = 0; step < kSteps; ++step) {
    const Tensors batch{whole_numbers({DType::uint8, {6, 1, 8, 8}}, step, 250),
                        whole_numbers({DType::int64, {6}}, 0, 10 - step),
                        Tensor::scalar(0.05 / (1 + step), DType::float32)};
    Tensors& slot = staged[step % 2];
    for (size_t i = 0; i < batch.size(); ++i) {
      if (i == slot.size()) slot.push_back(staging_tensor(batch[i].type(), backend));
      slot[i].copy_from(batch[i]);
    }
    losses.post(learner.step(uploader.upload(slot))[0]);
    if (losses.size() == Readback::kCapacity) results.push_back(losses.take().item().real());
  }
  results.push_back(losses.take().item().real());
  for (const Variable& variable : learner.network.state()) {
    std::ranges::copy(variable.data().values(), std::back_inserter(results));
  }
  return results;
}

TEST(CudaBackend, NamesEachKernelWhileAProfileIsMade) {
  SimulatedGpu gpu;
  Compiled function(
      [](const Tensors& x) {
        const ModulePath path("head");
        return Tensors{matmul(x[0], x[0])};
      },
      gpu.usual);
  const Tensors arguments{ones({DType::float32, {4, 4}}).clone()};
  function(arguments);
  start_profile();
  function(arguments);
  EXPECT_EQ(stop_profile().size(), 1);
  function(arguments);
  EXPECT_THAT(gpu.driver->ranges(), testing::ElementsAre("head: matmul", "end"));
}

TEST(CudaBackend, TrainsAsTheCpuDoesInEveryOrderOfStreams) {
  for (const char* model : {"mlp", "cnn"}) {
    const std::vector<double> expected = train(model, cpu_backend());
    SimulatedGpu gpu;
    for (const Order order : kOrders) {
      gpu.driver->simulation.order = order;
      EXPECT_THAT(train(model, gpu.usual), Pointwise(DoubleNear(1e-4), expected)) << model;
    }
    // One capture for each of the uploader's two buffers.
    EXPECT_EQ(gpu.driver->counts().captures, 2 * kOrders.size());
    EXPECT_EQ(gpu.driver->counts().replays, (kSteps - 1) * kOrders.size());
  }
}

/// Copies its operand on a stream of its own, as a collective among one rank would.
class Relay final : public Routine {
 public:
  enum class Flaw : uint8_t { none, starts_early, is_not_awaited };

  Relay(Backend& backend, bool can_be_captured, Flaw flaw = Flaw::none)
      : stream_(backend.make_stream()),
        event_(backend.make_event()),
        can_be_captured_(can_be_captured),
        flaw_(flaw) {}

  std::string name() const override { return "relay"; }
  TensorTypes result_types(const TensorTypes& operands) const override { return operands; }
  bool is_asynchronous() const override { return true; }
  bool can_be_captured() const override { return can_be_captured_; }

  Kernel bind(const Call& call, Backend& /*backend*/) const override {
    return {[this, bytes = call.inputs[0].type.bytes()](const Launch& launch) {
      ++starts;
      launch.stream->record(*event_);
      if (flaw_ != Flaw::starts_early) stream_->wait(*event_);
      stream_->copy(launch.outputs[0], launch.inputs[0], bytes);
      stream_->record(*event_);
    }};
  }
  void await(Stream& stream) const override {
    if (flaw_ != Flaw::is_not_awaited) stream.wait(*event_);
  }

  mutable int starts = 0;

 private:
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<Event> event_;
  bool can_be_captured_;
  Flaw flaw_;
};
using Relays = std::vector<std::shared_ptr<Relay>>;

/// Runs a program in which each relay starts before the one before it is awaited. Returns whether
/// every run gave the right result.
bool relays_correctly(Backend& backend, const Relays& relays) {
  const auto function = [&](const Tensors& x) {
    Tensor total = x[0] * 0;
    Tensor in_flight;
    for (size_t i = 0; i <= relays.size(); ++i) {
      const Tensor earlier = in_flight;
      if (i < relays.size()) in_flight = perform(op::CallOut{relays[i]}, {x[0] + 1})[0];
      if (i > 0) total = total + perform(op::Await{relays[i - 1]}, {earlier})[0];
    }
    return Tensors{total};
  };
  const Tensor x = Tensor::empty({DType::float32, {1}}, backend);
  Program program(trace(function, {x.type()}), backend, {.overlap = false});
  bool is_right = true;
  for (int run = 0; run < kSteps; ++run) {
    x.copy_from(Tensor::from<float>({1}, {static_cast<float>(run)}));
    is_right &= program.run({x})[0].item().real() == static_cast<double>((run + 1) * relays.size());
  }
  return is_right;
}

TEST(CudaCapture, HoldsCallOutsThatAllowIt) {
  for (const Order order : kOrders) {
    SimulatedGpu gpu;
    gpu.driver->simulation.order = order;
    const Relays relays{std::make_shared<Relay>(gpu.usual, true),
                        std::make_shared<Relay>(gpu.usual, true)};
    EXPECT_TRUE(relays_correctly(gpu.usual, relays));
    EXPECT_EQ(relays[0]->starts, 2);  // The plain run and the capture.
    EXPECT_EQ(gpu.driver->counts().captures, 1);
  }
}

TEST(CudaCapture, NeverPartsAStartFromItsAwait) {
  SimulatedGpu gpu;
  Relays relays;
  // The third parts the second from its await, and that in turn the first.
  for (const bool can_be_captured : {true, true, false})
    relays.push_back(std::make_shared<Relay>(gpu.usual, can_be_captured));
  EXPECT_TRUE(relays_correctly(gpu.usual, relays));
  for (const auto& relay : relays) EXPECT_EQ(relay->starts, kSteps);
  EXPECT_GT(gpu.driver->counts().replays, 0);
}

TEST(CudaCapture, FollowsMovingArgumentsAndAGrowingArena) {
  SimulatedGpu gpu;
  const auto arena = std::make_shared<Arena>(gpu.usual);
  Compiled centre([](const Tensors& x) { return Tensors{x[0] - max(x[0])}; }, arena);
  for (int run = 0; run < 20; ++run) {
    if (run == 3) arena->reserve(1 << 20);
    const Tensor x = Tensor::from<float>({2}, {0, static_cast<float>(run)});
    EXPECT_EQ(centre({run < 6 ? x : x.to(gpu.usual)})[0].values()[0], -run);
  }
  EXPECT_GT(gpu.driver->counts().replays, 0);
}

TEST(CudaCapture, APlacingThatLiesIdleGivesWayToANewOne) {
  SimulatedGpu gpu;
  Compiled twice([](const Tensors& x) { return Tensors{x[0] + x[0]}; }, gpu.usual);
  Tensors places;
  for (int i = 0; i < 20; ++i) {
    places.push_back(Tensor::from<float>({1}, {static_cast<float>(i)}).to(gpu.usual));
    twice({places.back()});
  }
  EXPECT_EQ(gpu.driver->counts().captures, 8);
  for (int run = 0; run < 40; ++run) twice({places.back()});
  const auto replays = gpu.driver->counts().replays;
  EXPECT_EQ(twice({places.back()})[0].values()[0], 38);
  EXPECT_EQ(gpu.driver->counts().replays, replays + 1);
  EXPECT_EQ(gpu.driver->counts().captures, 9);
}

TEST(CudaAttention, ARaggedGradientIsNotLeftToAnOldCudnn) {
  const auto attention = [](bool is_gradient, int64_t keys) {
    return Attention{.is_gradient = is_gradient,
                     .inputs = {{.role = Attention::Role::keys, .shape = {2, 4, keys, 64}}}};
  };
  EXPECT_FALSE(can_be_captured(attention(true, 197), 91500));
  EXPECT_TRUE(can_be_captured(attention(true, 197), 91501));
  EXPECT_TRUE(can_be_captured(attention(true, 256), 91500));
  EXPECT_TRUE(can_be_captured(attention(false, 197), 91500));
}

TEST(CudaCapture, AFailureLeavesTheStreamUsable) {
  SimulatedGpu gpu;
  EXPECT_THAT(failure_of<Error>([&] { gpu.usual.capture([&] { gpu.usual.allocate(1); }); }),
              HasSubstr("may not allocate"));
  EXPECT_EQ(Tensor::scalar(3, DType::int32).to(gpu.usual).item(), Scalar(3));
}

TEST(PlantedFaults, AMissingWaitIsFound) {
  for (const Relay::Flaw flaw : {Relay::Flaw::starts_early, Relay::Flaw::is_not_awaited}) {
    SimulatedGpu gpu;
    gpu.driver->simulation.order =
        flaw == Relay::Flaw::starts_early ? Order::newest_first : Order::needed_only;
    EXPECT_FALSE(relays_correctly(gpu.usual, {std::make_shared<Relay>(gpu.usual, false, flaw)}));
  }
  SimulatedGpu gpu;
  const Relays unjoined{std::make_shared<Relay>(gpu.usual, true, Relay::Flaw::is_not_awaited)};
  EXPECT_THAT(failure_of<Error>([&] { relays_correctly(gpu.usual, unjoined); }),
              HasSubstr("had not rejoined"));
}

TEST(PlantedFaults, AReplayOnReleasedMemoryIsFound) {
  SimulatedGpu gpu;
  Memory block = gpu.usual.allocate(8);
  Stream& stream = gpu.usual.stream();
  const auto replay = gpu.usual.capture([&] { stream.copy(block.get(), block.get() + 4, 4); });
  block.reset();
  replay();
  EXPECT_THAT(failure_of<Error>([&] { stream.synchronize(); }), HasSubstr("was released"));
}

TEST(SimulatedDriver, LetsTheStreamsOfTwoRanksMeet) {
  const auto driver = std::make_shared<SimulatedDriver>();
  int arrived = 0;
  std::array<int, 2> seen{};
  const auto rank = [&](int number) {
    CudaBackend backend(driver, {});
    void* stream = native_stream(backend.stream());
    driver->enqueue(stream, {[&] { ++arrived; }});
    driver->enqueue(stream, {[&] { seen[number] = arrived; }, [&] { return arrived == 2; }});
    backend.stream().synchronize();
  };
  std::thread other(rank, 1);
  rank(0);
  other.join();
  EXPECT_EQ(seen, (std::array{2, 2}));
}

TEST(CudaBackend, SaysWhatMemoryIsNeededAndWhatIsFree) {
  CudaBackend backend(std::make_shared<SimulatedDriver>(Simulation{.memory_bytes = 5 << 20}),
                      {.device = 1});
  const Memory held = backend.allocate(2 << 20);
  try {
    backend.allocate(4 << 20);
    ADD_FAILURE();
  } catch (const OutOfMemoryError& error) {
    EXPECT_STREQ(error.what(), "cuda:1 is out of memory: 4 MiB are needed and 3 MiB are free");
    EXPECT_EQ(error.needed_bytes, 4 << 20);
    EXPECT_EQ(error.free_bytes, backend.free_memory());
  }
}

TEST(CudaBackend, RefusesOperandsOnDifferentDevices) {
  SimulatedGpu gpu;
  const Tensor here = whole_numbers({DType::float32, {3}});
  EXPECT_THAT(failure_of<Error>([&] { here + here.to(gpu.usual); }),
              HasSubstr("add: the operands are on different devices: float32[3] on cpu and "
                        "float32[3] on cuda:0"));
}

TEST(CudaBackend, RunsAHostKernelBetweenItsOwn) {
  const auto reverse = [](const Tensors& operands, const Tensors& results) {
    std::ranges::reverse_copy(operands[0].elements<const float>(),
                              results[0].elements<float>().begin());
  };
  SimulatedGpu gpu;
  Compiled function(
      [&](const Tensors& x) {
        return Tensors{host_call("Reverse", {x[0] + 1}, types_of(x), reverse)[0] * 2};
      },
      gpu.usual);
  for (const float first : {1, 2, 3}) {
    const Tensor x = Tensor::from<float>({2}, {first, 0}).to(gpu.usual);
    EXPECT_THAT(function({x})[0].values(), testing::ElementsAre(2, 2 * (first + 1)));
  }
}

TEST(Epilogues, AreWhatIsAddedToAMatmulThatNothingElseNeeds) {
  const Tensors arguments{
      whole_numbers({DType::float32, {2, 4, 3}}), whole_numbers({DType::float32, {4, 3}}),
      whole_numbers({DType::float32, {4}}), whole_numbers({DType::float32, {2, 4, 4}})};
  SimulatedGpu gpu;
  const auto expect = [&](const Epilogue& expected, const Function& function) {
    const Workload layer{"layer", function, arguments};
    const Program program = layer.compile(gpu.usual);
    std::vector<Epilogue> epilogues;
    for (const Node& node : program.graph().nodes) {
      if (const auto* matmul = std::get_if<op::MatMul>(&node.op))
        epilogues.push_back(matmul->epilogue);
    }
    EXPECT_EQ(epilogues, std::vector{expected});
    gpu.both_ways([&](Backend& backend) { EXPECT_EQ(layer.check(backend).value_or(""), ""); });
  };
  expect({true}, [](const Tensors& x) { return Tensors{relu(linear(x[0], x[1], x[2]))}; });
  expect({true, true}, [](const Tensors& x) { return Tensors{x[3] + linear(x[0], x[1], x[2])}; });
  expect({}, [](const Tensors& x) { return Tensors{relu(linear(x[0], x[1])) + x[2]}; });
  expect({}, [](const Tensors& x) {
    const Tensor y = linear(x[0], x[1]);
    return Tensors{y, y + x[2]};
  });
  expect({}, [](const Tensors& x) { return Tensors{linear(x[0], x[1]) + unsqueeze(x[2], 1)}; });
}

TEST(Autotuning, FindsTheFastestPlanOnceForAllRunsAndRanks) {
  const Workload layers{
      "layers",
      [](const Tensors& x) { return Tensors{matmul(x[0], x[0]), conv(x[0], x[0])}; },
      {whole_numbers({DType::float32, {2, 2, 3, 3}})}};
  const ScratchFolder cache;
  const auto plans_that_run = [&](const std::function<void(Backend&)>& prepare) {
    const auto driver =
        std::make_shared<SimulatedDriver>(Simulation{.plans = 3, .fastest_plan = 1});
    CudaBackend backend(driver, {}, DiskCache(cache / "plans"));
    layers.compile(backend);
    prepare(backend);
    EXPECT_EQ(layers.check(backend).value_or(""), "");
    return driver->counts().launches_of_plans;
  };
  std::string choices;
  const auto tune = [&](Backend& backend) {
    choices = backend.autotune([&] { layers.compile(backend); });
  };
  using Launches = std::map<int, int>;
  EXPECT_EQ(plans_that_run([](Backend& /*backend*/) {}), (Launches{{0, 2}}));
  EXPECT_EQ(plans_that_run(tune), (Launches{{0, 12}, {1, 14}, {2, 12}}));
  EXPECT_EQ(plans_that_run(tune), (Launches{{1, 2}}));
  EXPECT_EQ(plans_that_run([&](Backend& backend) { backend.adopt_tuning(choices); }),
            (Launches{{1, 2}}));
}

TEST(OutputLayer, InPaddedChunksOfFloat16GivesTheGradientsOfFloat64) {
  const RandomKey key(2);
  const Tensor labels = Tensor::from<int64_t>(
      {20, 1}, {0, 69, -1, 5, 7, 7, 8, 1, 2, -1, 3, 68, 9, 9, 4, 6, 60, 61, 62, 63});
  const auto drawn = [](Shape shape) {
    return cast(normal({DType::float32, std::move(shape)}), DType::float16);
  };
  const Tensors given{drawn({20, 4}), drawn({70}), drawn({20, 1}), drawn({70, 4})};
  op::LinearCrossEntropy layer(70, /*adds_bias=*/true, {true, true, true});
  layer.chunk_elements = 8 * 128;
  SimulatedGpu gpu;
  const Tensors actual = Compiled(
      [&](const Tensors& x) {
        return perform(layer, {x[0], labels, x[1], cast(x[2], DType::float32), x[3]});
      },
      gpu.usual)(given);
  const Tensors expected = Compiled(
      [&](Tensors x) {
        for (Tensor& each : x) each = cast(each, DType::float64);
        const Tensor losses = cross_entropy(linear(x[0], x[3], x[1]), flatten(labels));
        const Tensors gradients = grad(sum(losses * flatten(x[2])), {x[0], x[3], x[1]});
        return Tensors{unsqueeze(losses, 1), gradients[0], gradients[1], gradients[2]};
      },
      reference_backend())(given);
  for (size_t i = 0; i < expected.size(); ++i)
    EXPECT_EQ(compare(actual[i], expected[i], 1e-2).value_or(""), "") << i;
}

// With the identity for values, y is the probabilities after dropout, and dvalues is y' dy.
TEST(AttentionDropout, IsTheSameInBothDirectionsWhoeverDrawsIt) {
  const RandomKey key(2);
  const TensorType heads{DType::float16, {1, 1, 16, 16}};
  const Tensor identity =
      broadcast_to(cast(equal(iota(16), unsqueeze(iota(16), 1)), heads.dtype), heads.shape);
  const Tensors arguments{normal(heads), identity.clone(), normal(heads),
                          Tensor::scalar(1, DType::int64)};
  for (const bool learns_bias : {false, true}) {
    SimulatedGpu gpu;
    Compiled both(
        [&](const Tensors& x) {
          const TrainingMode training;
          const RandomKey inner(Tensor::scalar(7, DType::int64), x[3],
                                Tensor::scalar(0, DType::int64), 1);
          const Tensor y = attention(x[0], x[0], x[1], {.mask = x[2], .dropout = 0.5});
          const Tensors gradients = grad({y}, {identity}, {x[1], x[2]});
          return Tensors{y, transpose(gradients[0]), learns_bias ? gradients[1] : y};
        },
        gpu.usual);
    const std::vector<double> y = both(arguments)[0].values();
    EXPECT_EQ(compare(both(arguments)[1], both(arguments)[0], 1e-2).value_or(""), "");
    EXPECT_NEAR(static_cast<double>(std::ranges::count(y, 0.0)), 128, 40);
    EXPECT_NE(both({arguments[0], arguments[1], arguments[2], Tensor::scalar(2, DType::int64)})[0]
                  .values(),
              y);
    // A bias's gradient needs the mask, so tutti draws it.
    EXPECT_EQ(std::ranges::count_if(both.program_for(arguments).graph().nodes,
                                    [](const Node& node) { return is_composite(node.op); }),
              learns_bias ? 0 : 2);
  }
}

}  // namespace
}  // namespace tutti::cuda
