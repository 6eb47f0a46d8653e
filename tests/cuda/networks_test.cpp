// The networks on the simulated GPU.

#include <gtest/gtest.h>

#include "autograd/grad.h"
#include "core/compile/mixed_precision.h"
#include "core/graph/context.h"
#include "models/networks/generative.h"
#include "tests/cuda/workloads.h"
#include "tests/models/small_networks.h"

namespace tutti::cuda {
namespace {

/// A result that every parameter has a part in.
Tensor through_all(Module& network, const Tensor& x) {
  if (const auto* gan = dynamic_cast<GanModel*>(&network))
    return gan->discriminator()(
        gan->generate(normal({DType::float32, {x.size(0), gan->latent_size()}})));
  if (const auto* vae = dynamic_cast<VariationalAutoencoder*>(&network)) {
    const auto [centre, log_variance] = vae->encode(x);
    return vae->decode(centre + (exp(log_variance) * normal(centre.type())));
  }
  return network(x);
}

/// A training step's gradients, as one vector.
Function gradients_of(Module& network, DType precision) {
  Function exact = [&network](const Tensors& x) {
    const TrainingMode training;
    const RandomKey key(1);
    const Variables weights = network.parameters();
    Tensors flat =
        grad(mean(sin(through_all(network, x[0]) + 1)), {weights.begin(), weights.end()});
    for (Tensor& part : flat) part = flatten(part);
    return Tensors{concat(flat)};
  };
  if (precision == DType::float32) return exact;
  return [=](const Tensors& x) { return with_lower_precision(precision, exact, x); };
}

TEST(CudaNetworks, AllCompileInFullAndMixedPrecision) {
  SimulatedGpu gpu;
  const TensorType image{DType::float32, {1, 16, 16}};
  std::vector<SmallNetwork> all = small_networks();
  all.push_back({"dcgan", "{name: dcgan, latent: 3, width: 2}", image});
  all.push_back({"vae", "{name: vae, latent: 2, channels: [2], hidden: [4]}", image});
  for (const SmallNetwork& each : all) {
    const auto network = each.make();
    for (const DType precision : {DType::float32, DType::bfloat16}) {
      const Graph graph = trace(gradients_of(*network, precision), {each.batch(2).type()});
      EXPECT_GT(Program(graph, gpu.usual).kernel_count(), 0) << each.name;
    }
  }
}

TEST(CudaNetworks, GptGivesTheCpusGradientsWithCudnnsAttentionAndWithout) {
  const SmallNetwork gpt{"gpt2",
                         "{name: gpt2, vocabulary: 11, context: 8, width: 16, depth: 1, heads: 2}",
                         {DType::int64, {6}}};
  const auto network = gpt.make();
  network->initialize(0);
  for (const Variable& weight : network->parameters()) weight.assign(normal(weight.type(), 0, 0.3));
  const Tensors batch{gpt.batch(2)};
  const Tensor expected = Compiled(gradients_of(*network, DType::float32))(batch)[0];

  SimulatedGpu gpu;
  gpu.both_ways([&](Backend& backend) {
    network->move_to(backend);
    Compiled step(gradients_of(*network, DType::float16), backend);
    const Tensor error = step({batch[0].to(backend)})[0].to(cpu_backend()) - expected;
    EXPECT_LT(sqrt(sum(square(error)) / sum(square(expected))).item().real(), 5e-3);
    const auto fused =
        std::ranges::count_if(step.program_for(batch).graph().nodes,
                              [](const Node& node) { return is_composite(node.op); });
    EXPECT_EQ(fused, &backend == &gpu.usual ? 2 : 0);
    network->move_to(cpu_backend());
  });
}

}  // namespace
}  // namespace tutti::cuda
