#include "launch/commands/selftest_checks.h"

#include <fmt/core.h>

#include <chrono>

#include "autograd/cases/op_cases.h"
#include "dist/collectives.h"
#include "launch/config/yaml.h"
#include "train/job_options.h"
#include "train/step/train_step.h"

namespace tutti {
namespace {

/// Small whole numbers, so that sums are exact in any order.
int64_t element(int rank, int64_t index) { return ((index * 7) + (int64_t{rank} * 131)) % 251; }

int64_t expected_element(const Transfer& transfer, int rank, int ranks, int64_t index) {
  const int64_t shard_size = transfer.count / ranks;
  const auto total = [&](int64_t position) {
    int64_t sum = 0;
    for (int giver = 0; giver < ranks; ++giver) sum += element(giver, position);
    return sum;
  };
  switch (transfer.collective) {
    case Collective::broadcast: return element(transfer.root, index);
    case Collective::all_reduce: return total(index);
    case Collective::all_to_all:
      return element(static_cast<int>(index / shard_size),
                     (rank * shard_size) + (index % shard_size));
    case Collective::all_gather:
      return element(static_cast<int>(index / transfer.count), index % transfer.count);
    case Collective::reduce_scatter: return total((rank * shard_size) + index);
  }
  return 0;
}

Tensor filled(const TensorType& type, const std::function<int64_t(int64_t)>& value) {
  Tensor tensor = Tensor::empty(type);
  for (int64_t i = 0; i < type.count(); ++i)
    Scalar(value(i)).store(type.dtype, tensor.data() + (i * size_of(type.dtype)));
  return tensor;
}

/// A collective with buffers of its own on a device.
class Trial {
 public:
  Trial(Collective collective, DType dtype, int64_t shard_size, Communicator& devices,
        Backend& backend)
      : devices_(devices),
        stream_(backend.stream()),
        transfer_{collective, dtype, shard_size * devices.size(), {}, {}, devices.size() - 1} {
    const auto count =
        static_cast<int64_t>(transfer_.output_bytes(devices.size()) / size_of(dtype));
    input_ = filled({dtype, {transfer_.count}}, [&](int64_t i) {
               return element(devices.rank(), i);
             }).to(backend);
    output_ = filled({dtype, {count}}, [](int64_t) { return -1; }).to(backend);
    transfer_.input = input_.data();
    transfer_.output = output_.data();
  }

  const Transfer& transfer() const { return transfer_; }

  void run(int times) const {
    for (int i = 0; i < times; ++i) devices_.wait(devices_.start(transfer_, stream_), stream_);
    stream_.synchronize();
    devices_.poll();
  }

  Mismatch check() const {
    const auto expected = [this](int64_t i) {
      return expected_element(transfer_, devices_.rank(), devices_.size(), i);
    };
    return compare(output_, filled(output_.type(), expected), 0);
  }

 private:
  Communicator& devices_;
  Stream& stream_;
  Transfer transfer_;
  Tensor input_;
  Tensor output_;
};

/// A device compiles the kernels that are bound when it first runs one, and many together take far
/// less time than one by one.
void bind_op_cases(Backend& backend, DType float_type) {
  for (const OpCase& row : op_cases()) {
    const TensorTypes types = types_of(row.make_arguments(float_type));
    try {
      const Program forward(trace(row.function(), types), backend);
      if (!row.has_gradient()) continue;
      const Program backward(trace(weighted_gradient(row.function()), types), backend);
    } catch (const Error&) {
      continue;  // Its check meets the same error, and reports it.
    }
  }
}

}  // namespace

Faults check_op_cases(Backend& backend, DType float_type) {
  if (!backend.is_host()) bind_op_cases(backend, float_type);
  Faults faults;
  for (const OpCase& row : op_cases()) {
    Mismatch mismatch;
    try {
      mismatch = check_values(row, backend, float_type);
      if (!mismatch && row.has_gradient()) mismatch = check_backward(row, backend, float_type);
    } catch (const Error& error) {
      mismatch = error.what();
    }
    if (mismatch) faults.push_back(fmt::format("{}: {}", row.name, *mismatch));
  }
  return faults;
}

Faults check_collective(Collective collective, Communicator& devices, Backend& backend) {
  Faults faults;
  for (const DType dtype : {DType::float32, DType::float64, DType::int32, DType::int64}) {
    // Libraries change their protocol with the size.
    for (const int64_t shard_size : {1, 1001, (1 << 19) / devices.size()}) {
      const Trial trial(collective, dtype, shard_size, devices, backend);
      trial.run(1);
      if (const Mismatch mismatch = trial.check()) {
        faults.push_back(
            fmt::format("{} of {}: {}", trial.transfer().count, name_of(dtype), *mismatch));
      }
    }
  }
  return faults;
}

double measure_collective(Collective collective, Communicator& devices, Backend& backend) {
  constexpr int64_t kElements = 1 << 22;  // Of the larger buffer.
  constexpr int kRepeats = 10;
  const int64_t count = kElements / (collective == Collective::all_gather ? devices.size() : 1);
  const Trial trial(collective, DType::float32, ceil_div(count, devices.size()), devices, backend);
  trial.run(1);
  const auto start = std::chrono::steady_clock::now();
  trial.run(kRepeats);
  const Communicator::Seconds taken = std::chrono::steady_clock::now() - start;
  // In a broadcast, the root sends all, and the others next to nothing.
  const auto bytes = collective == Collective::broadcast
                         ? static_cast<int64_t>(trial.transfer().input_bytes())
                         : devices.bytes_to_send(trial.transfer());
  return static_cast<double>(bytes * kRepeats) / taken.count();
}

Setting brief_training(std::string_view model, int ranks) {
  const std::string text = fmt::format(
      "model: {{name: {}, hidden: [32]{}}}\n"
      "data: {{train: {{format: synthetic, samples: {}, shape: [1, 8, 8]}}}}\n"
      "optimizer: {{name: sgd, lr: 0.02, momentum: 0.9}}\n"
      "schedule: cosine\n"
      "train: {{steps: 6, batch_size: {}}}\n",
      model, model == "cnn" ? ", channels: [8, 16]" : "", 48 * ranks, 8 * ranks);
  return resolve(job_options(), parse_yaml(text, {.source = "selftest"}));
}

Tensors run_steps(const Job& job, Communicator& devices, Backend& backend) {
  const Topology topology(devices, job.group_labels(std::vector<int>(devices.size())));
  TrainStep step(job.plan(), topology, std::make_shared<Arena>(backend));
  Loader loader = step.make_loader();
  std::vector<double> losses;
  for (int64_t enqueued = 0; std::ssize(losses) < job.step.steps;) {
    if (enqueued < job.step.steps && step.pending() < Readback::kCapacity) {
      step.run({.step = enqueued++}, loader);
    } else {
      losses.push_back(step.take_outcome().losses[0].mean());
    }
  }
  step.settle(devices);
  Tensors results{Tensor::from({job.step.steps}, losses)};
  for (const Variable& variable : job.task->model().state())
    results.push_back(variable.data().to(cpu_backend()));
  devices.poll();
  return results;
}

Faults check_training(const Setting& config, Communicator& hosts, Communicator& devices,
                      Backend& backend) {
  constexpr double kTolerance = 5e-4;
  const Job job(config);
  const Tensors actual = run_steps(job, devices, backend);
  const Tensors expected = run_steps(Job(config), hosts, reference_backend());
  const Variables state = job.task->model().state();
  Faults faults;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (const Mismatch mismatch = compare(actual[i], expected[i], kTolerance)) {
      faults.push_back(fmt::format("{}: {}", i == 0 ? "losses" : state[i - 1].name(), *mismatch));
    }
  }
  return faults;
}

}  // namespace tutti
