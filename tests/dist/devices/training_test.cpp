// Training on two ranks with simulated GPUs, whose streams run in orders that expose a missing
// wait.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "autograd/gradient_check.h"
#include "core/ops/ops.h"
#include "dist/collectives.h"
#include "launch/commands/selftest_checks.h"
#include "launch/config/yaml.h"
#include "tests/dist/devices/gpu_rank.h"
#include "tests/failure.h"
#include "tests/scratch_folder.h"
#include "train/job_options.h"
#include "train/planning/lockstep.h"
#include "train/tasks/generation.h"
#include "train/trainer.h"

namespace tutti {
namespace {

using testing::HasSubstr;

/// An epoch is three batches of 8, and what is left of the samples.
Setting config_with(std::string_view sync, int samples = 24, std::string_view more = "") {
  const std::string text = fmt::format(
      "model: {{name: mlp, hidden: [8]}}\n"
      "data: {{train: &data {{format: synthetic, samples: {}, shape: [16]}}, eval: *data}}\n"
      "optimizer: {{name: sgd, lr: 0.05, momentum: 0.9}}\n"
      "schedule: cosine\n"
      "train: {{steps: 12, batch_size: 8}}\n"
      "sync: {{timeout: 60s, {}}}\n{}",
      samples, sync, more);
  return resolve(job_options(), parse_yaml(text, {}));
}

std::string difference(const Tensors& actual, const Tensors& expected, double tolerance = 1e-5) {
  for (size_t i = 0; i < expected.size(); ++i) {
    if (const Mismatch mismatch = compare(actual.at(i), expected[i], tolerance)) return *mismatch;
  }
  return "";
}

void expect_the_cpus_weights(const Setting& config, double tolerance) {
  const Tensors expected = run_steps(Job(config), job(), cpu_backend());
  GpuRank gpu;
  for (const Carrier carrier : {Carrier::nccl, Carrier::mpi}) {
    const DeviceLink link = gpu.link(carrier);
    for (const cuda::Order order : kOrders) {
      gpu.driver->simulation.order = order;
      const Tensors actual = run_steps(Job(config), link.communicator(), gpu.backend);
      EXPECT_EQ(difference(actual, expected, tolerance), "") << link.description();
    }
  }
  EXPECT_GT(gpu.nccl->counts.captured, 0);
}

TEST(TwoGpus, TrainAsCpusDoInEveryOrderOfStreams) {
  expect_the_cpus_weights(config_with("compression: none", 28), 1e-5);
}

TEST(TwoGpus, TrainAsCpusDoWithFp16Compression) {
  expect_the_cpus_weights(config_with("compression: fp16"), 2e-4);
}

TEST(TwoGpus, TrainAsCpusDoWithSparseGradientsAndASearchForNans) {
  constexpr std::string_view kConfig =
      "model: {name: sequential, layers: [{name: embedding, vocabulary: 9, width: 9, sparse: "
      "true}]}\n"
      "data: {train: {format: synthetic_tokens, samples: 28, sequence_length: 3, vocabulary: 9}}\n"
      "optimizer: {name: sgd, lr: 0.5, momentum: 0.9}\n"
      "train: {steps: 6, batch_size: 8, detect_nan: true}\n";
  const Setting config = resolve(job_options(), parse_yaml(kConfig, {}));
  const Tensors expected = run_steps(Job(config), job(), cpu_backend());
  GpuRank gpu(job(), {.order = cuda::Order::needed_only});
  const DeviceLink link = gpu.link(Carrier::nccl);
  EXPECT_EQ(difference(run_steps(Job(config), link.communicator(), gpu.backend), expected), "");
}

TEST(TwoGpus, NormalizeByteImagesAsTheLoaderDoes) {
  const ScratchFolder folder;
  const auto idx_file = [&](const std::string& name, const std::string& sizes, size_t bytes,
                            size_t values) {
    std::string content = std::string("\0\0\x08", 3) + static_cast<char>(sizes.size());
    for (const char size : sizes) content += std::string(3, '\0') + size;
    for (size_t i = 0; i < bytes; ++i) content += static_cast<char>(i * 37 % values);
    return folder.write(name, content);
  };
  const std::string text = fmt::format(
      "model: {{name: mlp, hidden: [4], outputs: 3}}\n"
      "data:\n  train: {{format: idx, inputs: {}, targets: {}}}\n"
      "  transforms: [horizontal_flip, {{name: normalize, mean: [0.1, 0.5, 0.8], std: 0.3}}]\n"
      "train: {{steps: 3, batch_size: 4}}\n",
      idx_file("images", {9, 4, 5, 3}, 540, 256).string(), idx_file("labels", {9}, 9, 3).string());
  const Setting config = resolve(job_options(), parse_yaml(text, {}));
  GpuRank gpu;
  const DeviceLink link = gpu.link(Carrier::nccl, false);
  EXPECT_EQ(difference(run_steps(Job(config), link.communicator(), gpu.backend),
                       run_steps(Job(config), job(), cpu_backend())),
            "");
}

TEST(TwoGpus, TrainAndRunDecodersOnPackedChatsAsCpusDo) {
  const ScratchFolder folder;
  std::string rows;
  for (size_t i = 1; i <= 8; ++i)
    rows += fmt::format(R"({{"prompt": "{}", "completion": "{}"}})"
                        "\n",
                        std::string(i, 'q'), i * i);
  for (const char* model :
       {"name: llama, groups: 1, hidden: 8, lora: {rank: 2}", "name: gpt2, dropout: 0.2"}) {
    const std::string text = fmt::format(
        "model: {{{}, width: 8, depth: 1, heads: 2, context: 64, vocabulary: 128}}\n"
        "data: {{train: {{format: chat, path: {}, cache: {}}}}}\n"
        "train: {{steps: 2, batch_size: 4}}\n",
        model, folder.write("rows.jsonl", rows).string(), folder.path().string());
    const Setting config = resolve(job_options(), parse_yaml(text, {}));
    GpuRank gpu;
    const DeviceLink link = gpu.link(Carrier::nccl, true);
    const Job on_gpu(config);
    const Job on_cpu(config);
    EXPECT_EQ(difference(run_steps(on_gpu, link.communicator(), gpu.backend),
                         run_steps(on_cpu, job(), cpu_backend())),
              "");
    const auto written = [](const Job& trained, Backend& backend) {
      TokenIds tokens;
      generate(trained.task->model(), {{1, 2, 3}, {4}},
               {.max_tokens = 4, .sampling = {.temperature = 1}}, backend,
               [&](size_t /*prompt*/, int64_t token) { tokens.push_back(token); });
      return tokens;
    };
    EXPECT_EQ(written(on_gpu, gpu.backend), written(on_cpu, cpu_backend()));
  }
}

/// Orders its collectives against an idle stream instead of the program's.
class Careless final : public Communicator {
 public:
  enum class Flaw : uint8_t { none, starts_early, is_not_awaited };

  Careless(Communicator& inner, Backend& backend, Flaw flaw)
      : Communicator(inner.membership()),
        inner_(inner),
        idle_(backend.make_stream()),
        flaw_(flaw) {}

  void poll() override { inner_.poll(); }
  void wait(Ticket ticket, Stream& stream) override {
    inner_.wait(ticket, flaw_ == Flaw::is_not_awaited ? *idle_ : stream);
  }
  std::unique_ptr<Communicator> subgroup(const std::vector<int>& members) override {
    return inner_.subgroup(members);
  }
  int64_t bytes_sent() const override { return inner_.bytes_sent(); }
  [[noreturn]] void abort(int status) override { std::_Exit(status); }

 private:
  Ticket start_checked(const Transfer& transfer, Stream& stream) override {
    return inner_.start(transfer, flaw_ == Flaw::starts_early ? *idle_ : stream);
  }

  Communicator& inner_;
  std::unique_ptr<Stream> idle_;
  Flaw flaw_;
};

TEST(TwoGpus, ShowAPlantedMissingWait) {
  using enum Careless::Flaw;
  const Setting config = config_with("compression: none");
  const Tensors expected = run_steps(Job(config), job(), cpu_backend());
  GpuRank gpu;
  for (const Carrier carrier : {Carrier::nccl, Carrier::mpi}) {
    const DeviceLink link = gpu.link(carrier);
    for (const Careless::Flaw flaw : {none, starts_early, is_not_awaited}) {
      gpu.driver->simulation.order =
          flaw == starts_early ? cuda::Order::newest_first : cuda::Order::needed_only;
      Careless devices(link.communicator(), gpu.backend, flaw);
      const std::string found = difference(run_steps(Job(config), devices, gpu.backend), expected);
      EXPECT_EQ(found.empty(), flaw == none) << link.description() << static_cast<int>(flaw);
    }
  }
}

TEST(TwoGpus, CaptureCollectivesOnlyIfTheyRunAlike) {
  // The last batch has 7 samples, so one rank keeps its 4 and its program.
  const Setting config = config_with("compression: none", 31);
  EXPECT_FALSE(ranks_run_alike(Job(config).plan(), 2));
  EXPECT_TRUE(ranks_run_alike(Job(config_with("compression: none", 29)).plan(), 2));
  const Tensors expected = run_steps(Job(config), job(), cpu_backend());
  GpuRank gpu;
  {
    const DeviceLink link = gpu.link(Carrier::nccl, false);
    EXPECT_EQ(difference(run_steps(Job(config), link.communicator(), gpu.backend), expected), "");
    EXPECT_EQ(gpu.nccl->counts.captured, 0);
    EXPECT_GT(gpu.driver->counts().replays, 0);
  }
  EXPECT_THAT(failure_of<Error>([&] {
                const DeviceLink link = gpu.link(Carrier::nccl, true);
                run_steps(Job(config), link.communicator(), gpu.backend);
              }),
              HasSubstr("did not capture a collective alike"));
}

TEST(TwoGpus, KeepTheirCapturesWhenTheArenaOfOneGrows) {
  GpuRank gpu;
  const DeviceLink link = gpu.link(Carrier::nccl);
  const auto arena = std::make_shared<Arena>(gpu.backend);
  Compiled total(
      [&](const Tensors& x) {
        return Tensors{all_reduce(link.communicator(), x[0] * 2).wait() + 1};
      },
      arena);
  const Tensor own = Tensor::from<float>({1}, {job().rank() + 1.0F}).to(gpu.backend);
  for (int run = 0; run < 6; ++run) {
    if (run == 3 && job().rank() == 1) arena->reserve(1 << 20);
    EXPECT_EQ(total({own})[0].values()[0], 7);
  }
  EXPECT_EQ(gpu.nccl->counts.captured, 1);
}

/// The weights at the end of a whole run, with its evaluations and checkpoints.
Tensors weights_after_run(Setting config, Communicator& hosts, Communicator& devices,
                          Backend& backend) {
  const ScratchFolder scratch;
  config.set("output", Setting::from_path(broadcast(hosts, (scratch / "run").string())));
  const Job run(config);
  Reporter silence;
  Callbacks none;
  train(run, to_yaml(config),
        {hosts, devices, backend, static_cast<int64_t>(backend.free_memory().value_or(INT64_MAX))},
        silence, none);
  Tensors weights;
  if (hosts.rank() > 0) return weights;  // Rank 0's model is left as it was exported.
  for (const Variable& variable : run.task->model().state())
    weights.push_back(variable.lazy().load());
  return weights;
}

TEST(TwoGpus, FinishAWholeRunInEachWayToSynchronise) {
  // In any other order, one simulated GPU might block in a streamed exchange while the other stands
  // still, since its host is not waiting for it.
  GpuRank gpu(job(), {.order = cuda::Order::needed_only});
  for (const char* sync :
       {"mode: full", "group: 2", "mode: partial, parts: 2, delay: 1",
        "compression: topk, ratio: 0.1", "compression: 2bit",
        "mode: local, period: 4, compression: threshold",
        "mode: diloco, period: 4, delay: 2, compression: powersgd, rank: 1",
        "compression: bf16, shard_optimizer: true, batch_norm: true", "shard_parameters: true",
        "shard_parameters: true, group: 2, mode: local, period: 4"}) {
    const Setting config = config_with(sync, 28, "checkpoint: {every: 5}");
    const Tensors expected = weights_after_run(config, job(), job(), cpu_backend());
    for (const Carrier carrier : {Carrier::nccl, Carrier::mpi}) {
      const DeviceLink link = gpu.link(carrier, ranks_run_alike(Job(config).plan(), 2));
      const Tensors actual = weights_after_run(config, job(), link.communicator(), gpu.backend);
      EXPECT_EQ(difference(actual, expected), "") << sync << ": " << link.description();
    }
  }
}

TEST(TwoGpus, GatherShardsInEveryOrderOfStreams) {
  // The last batch of an epoch leaves one rank without a sample.
  const Setting config = config_with("shard_parameters: true", 25);
  const Tensors expected =
      weights_after_run(config_with("mode: full", 25), job(), job(), cpu_backend());
  GpuRank gpu;
  const DeviceLink link = gpu.link(Carrier::nccl, /*ranks_run_alike=*/false);
  for (const cuda::Order order : kOrders) {
    gpu.driver->simulation.order = order;
    EXPECT_EQ(
        difference(weights_after_run(config, job(), link.communicator(), gpu.backend), expected),
        "");
  }
}

TEST(GpuMemory, TooLittleGivesTheAccumulationThatFits) {
  const std::unique_ptr<Communicator> alone = single_process();
  const auto outcome = [&](size_t memory, int accumulate) {
    const std::string text = fmt::format(
        "model: {{name: mlp, hidden: [512]}}\n"
        "data: {{train: {{format: synthetic, samples: 1024, shape: [4]}}}}\n"
        "train: {{steps: 1, batch_size: 1024, accumulate: {}}}\n",
        accumulate);
    GpuRank gpu(*alone, {.memory_bytes = memory});
    return failure_of<JobError>([&] {
      weights_after_run(resolve(job_options(), parse_yaml(text, {})), *alone, *alone, gpu.backend);
    });
  };
  const std::string message = outcome(1 << 20, 1);
  ASSERT_THAT(
      message,
      testing::ContainsRegex(
          "needs [0-9.]+ MiB, and there is room for 1.0 MiB; train.accumulate=[0-9]+ would"));
  const int advised = std::stoi(message.substr(message.find('=') + 1));
  EXPECT_EQ(outcome(1 << 20, advised), "nothing was thrown");
  EXPECT_THAT(outcome(1 << 20, advised / 2), HasSubstr("too little memory"));
  EXPECT_THAT(outcome(1 << 14, 1),
              HasSubstr("no train.accumulate, train.recompute or sharding would fit"));
}

}  // namespace
}  // namespace tutti
