// Level 2: a training loop of your own. It learns sin(3 a) b, and writes model.onnx.
//
//     mpirun -n 2 build/bin/example_own_loop

#include <tutti/tutti.h>

#include <iostream>

using namespace tutti;

namespace {

constexpr int64_t kBatch = 96;  // Over all ranks.
constexpr int64_t kSteps = 1500;

class Network : public Module {
  Linear& first_ = add<Linear>("first", 2, 32);
  Linear& second_ = add<Linear>("second", 32, 32);
  Linear& head_ = add<Linear>("head", 32, 1);

  Tensor forward(const Tensor& x) override { return head_(tanh(second_(tanh(first_(x))))); }
};

Tensor integer(int64_t value) { return Tensor::scalar(value, DType::int64); }

void train(Communicator& ranks) {
  Network model;
  model.initialize(0);  // The same weights on every rank.
  const Variables weights = model.parameters();

  // An optimiser is a pure rule. Its state is ours to keep.
  const auto adam = optimizers().create("adam");
  std::map<Variable, Variables> states;
  for (const Variable& weight : weights) {
    for (const std::string& slot : adam->slot_names())
      states[weight].emplace_back(slot + "." + weight.name(), weight.type());
  }

  // One program holds forward, backward, the exchange and the update. The compiler starts each
  // collective as soon as its gradient is ready.
  const int64_t first = kBatch * ranks.rank() / ranks.size();
  const int64_t samples = (kBatch * (ranks.rank() + 1) / ranks.size()) - first;
  Compiled step([&](const Tensors& arguments) {
    const Tensor& number = arguments[0];
    const RandomKey key(integer(1), number, integer(first), samples);
    const Tensor x = uniform({DType::float32, {samples, 2}}, -1, 1);
    const Tensor y = sin(3 * select(x, 1, 0)) * select(x, 1, 1);
    const Tensor loss = sum(square(flatten(model(x)) - y)) / kBatch;

    const Tensors gradients = grad(loss, weights);
    const Optimizer::Progress progress{
        .learning_rate = 0.02 * (1 - (cast(number, DType::float32) / kSteps)),
        .update_number = cast(number, DType::float64)};
    for (size_t i = 0; i < weights.size(); ++i) {
      const Variables& state = states[weights[i]];
      Tensors slots(state.begin(), state.end());
      const Tensor total = all_reduce(ranks, gradients[i]).wait();
      weights[i].assign(adam->update(weights[i], total, slots, progress));
      for (size_t slot = 0; slot < state.size(); ++slot) state[slot].assign(slots[slot]);
    }
    return Tensors{all_reduce(ranks, loss).wait()};
  });

  for (int64_t number = 1; number <= kSteps; ++number) {
    const Tensor loss = step({integer(number)})[0];
    if (ranks.rank() == 0 && (number == 10 || number % 500 == 0))
      std::cout << "step " << number << ", loss " << loss.item().real() << '\n';
  }
  if (ranks.rank() == 0) export_onnx(model, {{DType::float32, {2}}}, {}, "model.onnx");
}

}  // namespace

int main() {
  const std::unique_ptr<Communicator> ranks = join_job();
  try {
    train(*ranks);
  } catch (const Error& error) {
    std::cerr << error.what() << '\n';
    ranks->abort(1);  // Or the others would wait for this one.
  }
}
