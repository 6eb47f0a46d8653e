// The tutti program, with components that let a test see into a job or upset it.

#include <atomic>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <thread>
#include <utility>

#include "tutti.h"

namespace tutti {
namespace {

constexpr int64_t kClasses = 3;

/// Adds up the samples that its rank has seen.
class Tally final : public Module {
 public:
  explicit Tally(int64_t width)
      : head_(add<Linear>("head", width, kClasses)),
        seen_(buffer("seen", {DType::float32, {width}}, init::constant(0), Sharing::averaged)) {}

 private:
  Tensor forward(const Tensor& x) override {
    if (TrainingMode::active()) seen_.assign(seen_ + sum(x, {0}));
    return head_(x);
  }

  Linear& head_;
  Variable seen_;
};

/// Has a parameter that its output does not depend on.
class Spare final : public Sequential {
 public:
  explicit Spare(int64_t width) {
    append<Linear>(width, kClasses);
    parameter("unused", {2}, init::constant(1));
  }
};

/// A network that starts from the weights which record_pytorch.py gives its own.
class Formula final : public Module {
 public:
  explicit Formula(std::unique_ptr<Module> network)
      : network_(add("network", std::move(network))) {}

 private:
  // A job initialises its model, and then traces it once before anything reads the weights.
  Tensor forward(const Tensor& x) override {
    if (!std::exchange(has_weights_, true)) set_weights();
    return network_(x);
  }

  void set_weights() const {
    double phase = 0;
    for (const Variable& parameter : parameters()) {
      const Tensor& weights = parameter.data();
      const double scale = std::sqrt(weights.count() / weights.size(0));
      double index = 0;
      for (float& weight : weights.elements<float>()) {
        weight = static_cast<float>(std::sin((index * index * 0.37) + phase) / scale);
        ++index;
      }
      ++phase;
    }
  }

  Module& network_;
  bool has_weights_ = false;
};

/// Changes nothing, until it meets the training sample whose number, from 1, a variable gives.
class Trap final : public Transform {
 public:
  using Transform::Transform;

  void apply(const std::byte* in, std::byte* out,
             const std::optional<RandomStream>& random) const override {
    std::memcpy(out, in, output().type.bytes());
    if (!random) return;
    const std::string number = std::to_string(++samples_);
    const auto is_named_by = [&](const char* variable) {
      const char* value = std::getenv(variable);
      return value != nullptr && number == value;
    };
    if (is_named_by("KILL_AT_SAMPLE")) {
      const char* file = std::getenv("KILL_ONCE_THERE");
      while (file != nullptr && !std::filesystem::exists(file))
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      std::raise(SIGKILL);
    }
    if (is_named_by("THROW_AT_SAMPLE")) throw Error("the trap has sprung");
    if (is_named_by("CRASH_AT_SAMPLE")) std::raise(SIGSEGV);
    if (is_named_by("HANG_AT_SAMPLE")) std::this_thread::sleep_for(std::chrono::minutes(5));
    if (is_named_by("NAP_AT_SAMPLE")) std::this_thread::sleep_for(std::chrono::seconds(4));
  }

 private:
  mutable std::atomic<int64_t> samples_ = 0;
};

/// Changes nothing, but takes 5 ms over each sample on one rank.
class Dawdle final : public Transform {
 public:
  Dawdle(const Setting& settings, const Field& field) : Transform(field) {
    const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
    if (rank == nullptr) rank = std::getenv("PMI_RANK");
    is_slow_ = rank != nullptr && settings["rank"].is(rank);
  }

  void apply(const std::byte* in, std::byte* out,
             const std::optional<RandomStream>& /*random*/) const override {
    std::memcpy(out, in, output().type.bytes());
    if (is_slow_) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }

 private:
  bool is_slow_;
};

/// Gives every parameter to two objectives.
class Greedy final : public Task {
 public:
  Greedy(const Setting& /*settings*/, Parts& parts) : Task(parts) {}

  std::vector<Objective> objectives() const override {
    return {{"first", model().parameters()}, {"second", model().parameters()}};
  }
  Assessment assess(size_t /*objective*/, const Tensors& arguments,
                    const Tensors& /*memory*/) const override {
    return {{weighted(sum(model()(arguments[0]), {1}), sample_weights(arguments))}};
  }
  Product product() const override { return {model(), input_types(fields())}; }
};

/// Keeps a slot that it has not named.
struct Hoarder final : Optimizer {
  explicit Hoarder(const Setting& /*settings*/) {}

  std::vector<std::string> slot_names() const override { return {}; }
  Tensor update(const Tensor& weight, const Tensor& gradient, Tensors& slots,
                const Progress& /*progress*/) const override {
    slots.push_back(gradient);
    return weight;
  }
};

/// Doubles its input in a raw kernel, and prints it.
class Raw final : public Module {
 public:
  Raw(const Setting& /*settings*/, const TensorType& /*sample*/) {}

 private:
  static Tensors twice(const Tensors& x) {
    return host_call("Twice", x, types_of(x), [](const Tensors& operands, const Tensors& results) {
      results[0].copy_from(operands[0] * 2);
    });
  }

  Tensor forward(const Tensor& x) override {
    print("raw", x);
    const auto backward = [](const Tensors&, const Tensors&, const Tensors& dy) {
      return twice(dy);
    };
    return CustomFunction{"twice", twice, backward}({x})[0];
  }
};

template <typename Network>
std::unique_ptr<Module> for_width(const Setting& /*settings*/, const TensorTypes& samples) {
  return std::make_unique<Network>(samples[0].count());
}

void add_probes() {
  optimizers().add({"hoarder", "Adds a slot.", {option::real("lr", "Unused.")}},
                   construct<Hoarder>);
  tasks().add({"greedy", "Shares its parameters."}, construct<Greedy>);
  layers().add({"raw", "Has a raw kernel."}, construct<Raw>);
  networks().add({"tally", "Adds up its samples."}, for_width<Tally>);
  networks().add({"spare", "Has an unused parameter."}, for_width<Spare>);
  networks().add(
      {"formula",
       "Starts from known weights.",
       {option::component("network", "What has them.", networks())}},
      [](const Setting& settings, const TensorTypes& samples) {
        return std::make_unique<Formula>(networks().create(settings["network"], samples));
      });
  transforms().add({"dawdle", "Slows one rank.", {option::integer("rank", "Which.")}},
                   [](const Setting& settings, const Field& field) {
                     return std::make_unique<Dawdle>(settings, field);
                   });
  transforms().add({"trap", "Fails on cue."}, [](const Setting&, const Field& field) {
    return std::make_unique<Trap>(field);
  });
}

}  // namespace
}  // namespace tutti

int main(int argc, char** argv) {
  tutti::add_probes();
  return tutti::run_command_line(argc, argv);
}
