// onnx_examples FOLDER: exports models into FOLDER/NAME/model.onnx, and beside each writes inputs
// with tutti's own outputs for them, one safetensors file for each batch size.

#include <fmt/core.h>

#include "autograd/cases/op_cases.h"
#include "autograd/grad.h"
#include "core/backends/cpu/simd/threads.h"
#include "core/base/error.h"
#include "core/graph/context.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"
#include "io/checkpoint/safetensors.h"
#include "io/onnx/export.h"
#include "tests/io/onnx/function_module.h"
#include "tests/models/small_networks.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

void write_tensors(const fs::path& folder, Module& module, const Tensors& inputs) {
  const Graph graph = trace([&](const Tensors& x) { return module.call(x); }, types_of(inputs));
  const Tensors outputs = Program(graph, reference_backend()).run(inputs);
  LazyTensors tensors;
  for (size_t i = 0; i < inputs.size(); ++i) tensors[module.input_names()[i]] = inputs[i];
  for (size_t i = 0; i < outputs.size(); ++i) tensors[module.output_names()[i]] = outputs[i];
  replace_safetensors(folder / fmt::format("{}.safetensors", inputs[0].size(0)), tensors);
}

/// For a module of one float32 input.
void write_example(const fs::path& folder, Module& module, const Shape& sample) {
  fs::create_directories(folder);
  export_onnx(module, {{DType::float32, sample}}, {{"classes", "cat, café"}},
              folder / "model.onnx");
  for (const int64_t batch : {1, 7, 64}) {
    Shape shape = sample;
    shape.insert(shape.begin(), batch);
    write_tensors(folder, module, {normal({DType::float32, shape})});
  }
}

class Convnet : public Module {
  Variable random(const std::string& name, Shape shape) {
    return parameter(name, std::move(shape), [](const TensorType& t) { return uniform(t, -1, 1); });
  }

  Tensor forward(const Tensor& x) override {
    Tensor y = conv(x, conv_weight_, conv_bias_, {.padding = {1}});
    y = max_pool(relu(batch_norm(y, scale_, shift_, mean_, variance_)), {.size = {2}});
    return linear(dropout(flatten(y, 1), 0.5), head_weight_, head_bias_);
  }

  Variable conv_weight_ = random("conv_weight", {4, 2, 3, 3});
  Variable conv_bias_ = random("conv_bias", {4});
  Variable scale_ = random("scale", {4});
  Variable shift_ = random("shift", {4});
  Variable mean_ = random("mean", {4});
  Variable variance_ = buffer("variance", {DType::float32, {4}}, ones, Sharing::averaged);
  Variable head_weight_ = random("head_weight", {5, 36});
  Variable head_bias_ = random("head_bias", {5});
};

/// Functions of x [batch, 6] in which the batch size turns up in other places than the first axis.
Tensors batch_everywhere(const Tensors& inputs) {
  const Tensor& x = inputs[0];
  const int64_t batch = x.size(0);
  return {reshape(x, {2, batch * 3}),
          reshape(matmul(x, transpose(x)), {batch, 1, batch}),
          flatten(matmul(x, transpose(x))),
          x - mean(x, {0}),
          moments(x, {0}).variance,
          cast(iota(2 * batch + 1), DType::float32),
          flip(x, 0),
          select(x, 0, -1),
          slice(concat({x, x}), 0, 1, batch + 1),
          pad(x, 0, batch, 2, 9),
          broadcast_to(sum(x, {0}, KeepAxes::yes), x.shape()),
          broadcast_to(select(x, 0, 0), x.shape()) + 1};
}

/// Sizes that equal a batch size at which the exporter traces, and must stay as they are.
Tensors coincidence(const Tensors& x) {
  return {reshape(pad(x[0], 1, 0, 4), {x[0].size(0), 1, 1013}) * 1018};
}

/// Outputs that are an input, each other, or a constant, and one that another is computed from.
Tensors plain_outputs(const Tensors& x) {
  const Tensor y = exp(x[0]);
  return {x[0], y, y, y + 1, Tensor::from<float>({2}, {1, 2})};
}

/// A product with two readers must survive its bias, and a bias along the last axis is not Conv's.
Tensors near_idioms(const Tensors& x) {
  const Tensor ramp = cast(iota(4), DType::float32);
  const Tensor weight = reshape(cast(iota(16), DType::float32), {4, 4, 1}) / 16;
  const Tensor product = matmul(select(x[0], 1, 0), squeeze(weight, 2));
  return {product + ramp, product, conv(x[0], weight) + ramp,
          conv(x[0], weight) + reshape(ramp, {1, 1, 4}), linear(x[0], squeeze(weight, 2), ramp)};
}

/// Types that many of ONNX's operators do not take.
Tensors half_types(const Tensors& x) {
  const Tensor bytes = cast(abs(x[0]) * 50, DType::uint8);
  const Tensor brain = cast(x[0], DType::bfloat16);
  return {bytes * bytes - 3,
          -bytes,
          max(bytes, {1}),
          (x[0] > 0) < (x[0] > 1),
          where(x[0] > 0, x[0] > 1, x[0] < -1),
          cast(softplus(brain), DType::float32)};
}

/// Ops that no op case has going forwards: a transposed convolution, a pad with a step, and an
/// average with dilation.
Tensors rare_ops(const Tensors& x) {
  const Tensor weight = reshape(cast(iota(12), DType::float32), {4, 1, 3}) / 12;
  const auto gradient = [&](const Tensor& y) { return grad(sum(square(y)), x)[0]; };
  return {gradient(conv(x[0], weight, {}, {.stride = {3}, .padding = {1}, .groups = 2})),
          gradient(slice(x[0], 2, 1, 8, 3)), gradient(flip(x[0], 0)),
          average_pool(x[0], {.size = {3}, .stride = {1}, .padding = {1}, .dilation = {2}})};
}

void write_function(const fs::path& folder, const Function& function, const Shape& sample) {
  TensorType type = {DType::float32, sample};
  type.shape.insert(type.shape.begin(), 2);
  FunctionModule module(function, 1, trace(function, {type}).outputs.size());
  write_example(folder, module, sample);
}

/// At sizes that neither the network was built for nor the exporter traces at.
void write_network(const fs::path& folder, const SmallNetwork& small) {
  const std::unique_ptr<Module> network = small.make();
  // Fresh running statistics would let a deep network's signal fade below the tolerance.
  Compiled observe([&](const Tensors& x) {
    const TrainingMode training;
    const RandomKey key(0);
    return network->call(x);
  });
  for (int step = 0; step < 40 && !network->buffers().empty(); ++step) observe({small.batch(16)});
  fs::create_directories(folder);
  export_onnx(*network, {small.sample}, {}, folder / "model.onnx");
  for (const auto& [batch, length] : {std::pair{1, 1}, {2, 13}, {5, 4}}) {
    const bool has_sequence = network->longest_sequence().has_value();
    write_tensors(folder, *network,
                  {has_sequence ? small.batch(batch, length) : small.batch(batch)});
  }
}

/// The same rows over and over.
Tensor with_batch(const Tensor& x, int64_t batch) {
  const Tensor rows = iota(batch);
  return take(x, 0, rows - rows / x.size(0) * x.size(0));
}

/// Exports a function of inputs whose first axis is the batch, with outputs at their own batch
/// size and at a larger one. Returns false if the function refuses the larger inputs.
bool write_at_two_sizes(const fs::path& folder, const Function& function, const Tensors& inputs) {
  FunctionModule module(function, inputs.size());
  Tensors larger;
  TensorTypes samples;
  for (const Tensor& input : inputs) {
    larger.push_back(with_batch(input, input.size(0) + 5));
    samples.push_back({input.dtype(), {input.shape().begin() + 1, input.shape().end()}});
  }
  try {
    Program(trace(function, types_of(larger)), reference_backend()).run(larger);
  } catch (const Error&) {
    return false;
  }
  fs::create_directories(folder);
  export_onnx(module, samples, {}, folder / "model.onnx");
  write_tensors(folder, module, inputs);
  write_tensors(folder, module, larger);
  return true;
}

/// An op case does not say which of its axes is a batch, so each choice that works is an example.
void write_op_case(const fs::path& folder, const OpCase& row) {
  const Tensors arguments = row.make_arguments(DType::float32);
  const auto path = [&](std::string_view choice) {
    return folder / fmt::format("{} ({})", row.name, choice);
  };

  // Any case can take its arguments from the first sample of a batch. The last is a spare, so that
  // a case without arguments has an input too.
  Tensors wrapped;
  for (const Tensor& argument : arguments) wrapped.push_back(unsqueeze(argument, 0));
  wrapped.push_back(zeros({DType::float32, {1}}));
  const auto of_first_sample = [&](const Tensors& x) {
    Tensors firsts;
    for (size_t i = 0; i < arguments.size(); ++i) firsts.push_back(select(x[i], 0, 0));
    return Tensors{row.op(firsts)};
  };
  if (!write_at_two_sizes(path("no batch"), of_first_sample, wrapped)) {
    throw Error(row.name + " cannot be traced");
  }

  // The first few arguments have a batch axis, and the rest are constants.
  Tensors batched;
  for (const Tensor& argument : arguments) {
    if (argument.rank() == 0 || argument.size(0) == 0) break;
    if (argument.size(0) != arguments[0].size(0)) break;
    batched.push_back(argument);
    const auto with_constants = [&](Tensors x) {
      x.insert(x.end(), arguments.begin() + x.size(), arguments.end());
      return Tensors{row.op(x)};
    };
    write_at_two_sizes(path(fmt::format("{} batched", batched.size())), with_constants, batched);
  }
}

}  // namespace
}  // namespace tutti

int main(int argc, char** argv) {
  using namespace tutti;
  if (argc != 2) return 2;
  const std::filesystem::path folder = argv[1];
  set_thread_count(1);
  Convnet convnet;
  write_example(folder / "convnet", convnet, {2, 6, 6});
  write_function(folder / "batch_everywhere", batch_everywhere, {6});
  write_function(folder / "coincidence", coincidence, {1009});
  write_function(folder / "plain_outputs", plain_outputs, {3});
  write_function(folder / "near_idioms", near_idioms, {4, 4});
  write_function(folder / "half_types", half_types, {5});
  write_function(folder / "rare_ops", rare_ops, {2, 9});
  for (const SmallNetwork& small : small_networks())
    write_network(folder / ("network " + small.name), small);
  for (const OpCase& row : op_cases()) {
    if (row.use != OpCase::Use::training) write_op_case(folder, row);
  }
}
