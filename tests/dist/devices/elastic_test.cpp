// The steps of an elastic job on simulated GPUs, with Gloo between the groups.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <thread>

#include "autograd/gradient_check.h"
#include "dist/collectives.h"
#include "launch/cluster/seating.h"
#include "launch/commands/selftest_checks.h"
#include "launch/config/yaml.h"
#include "tests/dist/devices/gpu_rank.h"
#include "tests/dist/unobserved.h"
#include "train/job.h"
#include "train/job_options.h"
#include "train/step/step_cache.h"

namespace tutti {
namespace {

/// The weights after a job's steps, as `run_steps` gives them, with `ranks` as one of the groups.
Tensors train_elastically(const Job& trained, Communicator& ranks, cuda::Order order) {
  const int groups = job().size() / ranks.size();
  Coordinator::Plan plan{.contact = {{"127.0.0.1"}, 0, new_token()},
                         .silence_seconds = 60,
                         .hang_seconds = 60,
                         .start_seconds = 60};
  for (int number = 0; number < groups; ++number)
    plan.seats.push_back({number, std::vector<int>(ranks.size()), std::vector<int>(ranks.size())});
  Unobserved observer;
  Coordinator coordinator(plan, observer);
  Contact contact;
  for (int number = 0; number < groups; ++number) {
    Contact seat = coordinator.contact();
    seat.token = coordinator.reserve(number, "");
    seat = Contact::parse(broadcast(job(), seat.text()));
    if (number == job().rank() / ranks.size()) contact = seat;
  }
  const std::jthread serving([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) coordinator.serve();
  });

  GpuRank gpu(ranks, {.order = order});
  const DeviceLink link = gpu.link(Carrier::nccl, /*ranks_run_alike=*/false);
  ReplicaGroup group(ranks, contact, "", mesh_factory(), 0);
  StepCache steps(trained.plan(), 1, group, link.communicator(),
                  std::make_shared<Arena>(gpu.backend));
  const Standing standing{group.welcome().founds, true, false, INT32_MAX, INT64_MAX,
                          {{"fact", ""}}};
  steps.switch_to(group.regroup(standing, [] { return false; }));
  Loader loader = steps.step().make_loader();
  for (int64_t step = 0; step < trained.step.steps; ++step) {
    steps.step().run({step}, loader);
    steps.step().take_outcome();
  }
  steps.step().settle(ranks);
  Tensors weights;
  for (const Variable& variable : trained.task->model().state())
    weights.push_back(variable.data().to(cpu_backend()));
  barrier(job());
  return weights;
}

TEST(TwoGpus, TrainElasticallyAsCpusDoInAPlainJob) {
  try {
    mesh_factory();
  } catch (const InputError& absent) {
    GTEST_SKIP() << absent.what();
  }
  const std::unique_ptr<Communicator> alone = single_process();
  for (const char* sync : {"compression: bf16", "mode: diloco, parts: 2, period: 2, delay: 1"}) {
    for (Communicator* ranks : {alone.get(), &job()}) {
      const std::string text = fmt::format(
          "model: {{name: mlp, hidden: [8]}}\n"
          "data: {{train: {{format: synthetic, samples: 24, shape: [16]}}}}\n"
          "optimizer: {{name: sgd, lr: 0.05, momentum: 0.9}}\n"
          "train: {{steps: 6, batch_size: 8}}\n"
          "sync: {{group: {}, {}}}\n",
          ranks->size(), sync);
      const Setting config = resolve(job_options(), parse_yaml(text, {}));
      const Tensors expected = run_steps(Job(config), job(), cpu_backend());
      for (const cuda::Order order : {cuda::Order::needed_only, cuda::Order::shuffled}) {
        const Tensors actual = train_elastically(Job(config), *ranks, order);
        for (size_t i = 0; i < actual.size(); ++i)
          EXPECT_EQ(compare(actual[i], expected[i + 1], 1e-3).value_or(""), "") << text;
      }
    }
  }
}

}  // namespace
}  // namespace tutti
