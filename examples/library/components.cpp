// Level 3: components of your own. With them added, this program is `tutti`, and every command
// knows their names.
//
//     mpirun -n 2 build/bin/example_components train examples/library/components.yaml

#include <tutti/tutti.h>

#include <cmath>
#include <numbers>

using namespace tutti;

namespace {

/// A reader: points on three spiral arms, each labelled with its arm.
class Spirals final : public Dataset {
 public:
  Spirals(const Setting& settings, const Opening& /*opening*/)
      : size_(settings["samples"].integer()) {}

  int64_t size() const override { return size_; }
  const Fields& fields() const override { return fields_; }

  void read(int64_t sample, size_t field, std::byte* out) const override {
    const int64_t arm = sample % 3;
    if (field == 1) {
      *reinterpret_cast<int64_t*>(out) = arm;
      return;
    }
    const double radius = 0.2 + (static_cast<double>(sample) / static_cast<double>(size_));
    const double angle = (4 * radius) + (static_cast<double>(arm) * 2 * std::numbers::pi / 3);
    reinterpret_cast<float*>(out)[0] = static_cast<float>(radius * std::cos(angle));
    reinterpret_cast<float*>(out)[1] = static_cast<float>(radius * std::sin(angle));
  }

  std::string fingerprint() const override { return std::to_string(size_) + " spiral points"; }
  std::string locate(int64_t sample, size_t /*field*/) const override {
    return "spiral point " + std::to_string(sample);
  }

 private:
  int64_t size_;
  Fields fields_{{"input", Field::Role::input, {DType::float32, {2}}},
                 {"target", Field::Role::target, {DType::int64, {}}}};
};

/// A transform: uniform noise, in training only.
class Shake final : public Transform {
 public:
  Shake(const Setting& settings, const Field& field)
      : Transform(field), reach_(settings["reach"].real()) {
    if (field.type.dtype != DType::float32) settings.reject("shake takes float32");
  }

  void apply(const std::byte* in, std::byte* out,
             const std::optional<RandomStream>& random) const override {
    for (int64_t i = 0; i < output().type.count(); ++i) {
      const double noise = random ? reach_ * ((random->word(i) * 0x1p-31) - 1) : 0;
      reinterpret_cast<float*>(out)[i] =
          static_cast<float>(reinterpret_cast<const float*>(in)[i] + noise);
    }
  }

 private:
  double reach_;
};

/// A model: one gated hidden layer.
class Gated final : public Module {
 public:
  Gated(const Setting& settings, const TensorTypes& samples)
      : value_(add<Linear>("value", samples[0].count(), settings["width"].integer())),
        gate_(add<Linear>("gate", samples[0].count(), settings["width"].integer())),
        head_(add<Linear>("head", settings["width"].integer(), settings["outputs"].integer())) {}

 private:
  Tensor forward(const Tensor& x) override { return head_(value_(x) * relu(gate_(x))); }

  Linear& value_;
  Linear& gate_;
  Linear& head_;
};

/// A loss: cross-entropy plus the probability of being wrong.
class PolyLoss final : public Loss {
 public:
  explicit PolyLoss(const Setting& settings) : epsilon_(settings["epsilon"].real()) {}

  LossTerms compute(const Prediction& batch) const override {
    const Tensor surprise = cross_entropy(batch.outputs.at(0), batch.targets.at(0));
    return {weighted(surprise + (epsilon_ * (1 - exp(-surprise))), batch.weights)};
  }
  std::optional<Classification> classification(const Prediction& batch) const override {
    return Classification{batch.outputs.at(0), batch.targets.at(0), batch.weights};
  }

 private:
  double epsilon_;
};

/// An optimiser: steps by the sign of the momentum.
class Signum final : public Optimizer {
 public:
  explicit Signum(const Setting& settings) : momentum_(settings["momentum"].real()) {}

  std::vector<std::string> slot_names() const override { return {"momentum"}; }
  Tensor update(const Tensor& weight, const Tensor& gradient, Tensors& slots,
                const Progress& progress) const override {
    slots[0] = (momentum_ * slots[0]) + gradient;
    return weight - (progress.learning_rate * sign(slots[0]));
  }

 private:
  double momentum_;
};

/// A codec: a byte for each number. What rounding leaves out goes with the next message.
class Int8 final : public Codec {
 public:
  explicit Int8(const Setting& /*settings*/) {}

  bool is_lossy() const override { return true; }
  Delivery exchange(Communicator& ranks, const Message& message) const override {
    const Tensor unit = reshape(maximum(max(abs(message.flat)), 1e-30) / 127, {1, 1});
    const Tensor levels = round(message.flat / unit);
    Pending bytes = all_gather(ranks, cast(levels, DType::int8));
    Pending units = all_gather(ranks, unit);
    const Tensor received = cast(bytes.wait(), DType::float32);
    return {.sum = sum(received * units.wait(), {0}),
            .unsent = message.flat - flatten(levels * unit)};
  }
};

}  // namespace

int main(int argc, char** argv) {
  using option::integer;
  using option::real;
  data_formats().add(
      {"spirals", "Three spiral arms.", {integer("samples", "How many points.").at_least(3)}},
      construct<Spirals>);
  transforms().add({"shake", "Adds noise.", {real("reach", "The most that is added.").at_least(0)}},
                   construct<Shake>);
  networks().add({"gated",
                  "One gated hidden layer.",
                  {integer("width", "Its units.").defaults_to(64).at_least(1),
                   integer("outputs", "How many classes.").at_least(1)}},
                 construct<Gated>);
  losses().add({"poly", "PolyLoss.", {real("epsilon", "The extra term's weight.").defaults_to(1)}},
               construct<PolyLoss>);
  optimizers().add({"signum",
                    "Steps by the sign of the momentum.",
                    {real("lr", "Learning rate.").defaults_to(1e-3).at_least(0),
                     real("momentum", "Its decay.").defaults_to(0.9).at_least(0).below(1)}},
                   construct<Signum>);
  codecs().add({"int8", "A byte for each number."}, construct<Int8>);
  return run_command_line(argc, argv);
}
