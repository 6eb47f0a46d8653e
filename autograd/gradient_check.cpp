#include "autograd/gradient_check.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "autograd/grad.h"
#include "core/compile/rewrite.h"
#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"

namespace tutti {
namespace {

/// Eighths from -1.375 to 1.375 but never 0: every float type holds them exactly.
Tensor irregular_weights(const TensorType& type, size_t seed) {
  std::vector<double> weights(type.count());
  for (size_t i = 0; i < weights.size(); ++i) {
    const size_t mixed = ((i + seed + 1) * 0x9E3779B97F4A7C15) >> 40;
    weights[i] = (static_cast<double>(mixed % 12) / 4) - 1.375;
  }
  const Untraced now;
  return cast(Tensor::from(type.shape, weights), type.dtype);
}

Tensors floats_among(Tensors tensors) {
  std::erase_if(tensors, [](const Tensor& tensor) { return !is_floating(tensor.dtype()); });
  return tensors;
}

Tensors weights_for(const Tensors& results) {
  Tensors weights;
  for (const Tensor& result : results)
    weights.push_back(irregular_weights(result.type(), weights.size()));
  return weights;
}

Tensors grad_or_zeros(const Tensors& results, const Tensors& weights, const Tensors& sources) {
  Tensors gradients = grad(results, weights, sources);
  for (size_t i = 0; i < sources.size(); ++i) {
    if (!gradients[i].defined()) gradients[i] = zeros(sources[i].type());
  }
  return gradients;
}

/// Whether a host call computes in less than float64, which no graph rewrite can change.
bool has_half_kernel(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    return is<op::CallOut>(node.op) && std::ranges::any_of(node.types, [](const TensorType& type) {
             return is_floating(type.dtype) && type.dtype != DType::float64;
           });
  });
}

Tensor upcast_to_float64(const Tensor& x) {
  return is_floating(x.dtype()) ? cast(x, DType::float64) : x;
}

/// Does a graph's work in float64, on its arguments followed by the values of `variables`.
Tensors replay_upcast(const Graph& graph, const Variables& variables, const Tensors& given) {
  const std::vector<bool> live = live_nodes(graph);
  ValueMap<Tensor> wide(graph);
  for (int n = 0; n < graph.size(); ++n) {
    if (!live[n]) continue;
    const Node& node = graph.nodes[n];
    const ModulePath site(node.site);
    Op op = node.op;
    Tensors operands = wide[node.inputs];
    for (size_t i = 0; is<op::CallOut>(op) && i < operands.size(); ++i)
      operands[i] = cast(operands[i], graph.type(node.inputs[i]).dtype);
    if (auto* map = std::get_if<op::Map>(&op); map != nullptr && is_floating(map->result))
      map->result = DType::float64;

    Tensors results;
    if (const auto* input = std::get_if<op::Input>(&op)) {
      results = {given[input->index]};
    } else if (const auto* state = std::get_if<op::State>(&op)) {
      const auto found = std::ranges::find(variables, state->variable);
      results = {found == variables.end() ? state->variable.data().to(cpu_backend())
                                          : given.end()[found - variables.end()]};
    } else {
      results = perform(op, operands);
    }
    for (int i = 0; i < std::ssize(results); ++i) wide[Value{n, i}] = upcast_to_float64(results[i]);
  }
  return wide[graph.outputs];
}

/// A weighted sum of the function's float results, and then its gradient for each float argument
/// and each of the variables.
Graph sum_and_gradients(const Function& function, const TensorTypes& arguments,
                        const Variables& variables) {
  const RandomKey key(0);
  Graph graph = trace(
      [&](const Tensors& x) {
        Tensors sources = floats_among(x);
        sources.insert(sources.end(), variables.begin(), variables.end());
        const Tensors results = floats_among(function(x));
        const Tensors weights = weights_for(results);
        Tensors outputs{zeros({DType::float64, {}})};
        for (size_t i = 0; i < results.size(); ++i)
          outputs[0] += sum(upcast_to_float64(results[i]) * upcast_to_float64(weights[i]));
        for (const Tensor& gradient : grad_or_zeros(results, weights, sources))
          outputs.push_back(gradient);
        return outputs;
      },
      arguments);
  graph.updates.clear();
  return graph;
}

Mismatch check(const Function& function, const Tensors& arguments, const Variables& variables,
               double tolerance) {
  const Untraced now;
  Tensors probe;
  std::vector<std::string> names;
  for (const Tensor& argument : arguments) {
    if (is_floating(argument.dtype())) names.push_back(fmt::format("argument {}", probe.size()));
    probe.push_back(argument);
  }
  for (const Variable& variable : variables) {
    names.push_back(fmt::format("'{}'", variable.name()));
    probe.push_back(variable.data());
  }
  for (Tensor& x : probe) x = upcast_to_float64(x.to(cpu_backend())).clone();

  Graph graph = sum_and_gradients(function, types_of(arguments), variables);
  const Function wide = [&](const Tensors& x) { return replay_upcast(graph, variables, x); };
  const Tensors claimed = Compiled(wide, reference_backend())(probe);
  // With float32 inside, a small step would drown in rounding.
  const bool is_coarse = has_half_kernel(graph);
  const double step = is_coarse ? 0x1p-9 : 1e-6;
  if (is_coarse) tolerance = std::max(tolerance, 2e-3);
  graph.outputs.resize(1);
  Compiled weighted_sum(wide, reference_backend());

  const Tensors sources = floats_among(probe);
  for (size_t i = 0; i < sources.size(); ++i) {
    std::vector<double> slopes;
    for (double& element : sources[i].elements<double>()) {
      const double centre = element;
      element = centre + step;
      const double above = weighted_sum(probe)[0].item().real();
      element = centre - step;
      slopes.push_back((above - weighted_sum(probe)[0].item().real()) / (2 * step));
      element = centre;
    }
    if (const Mismatch mismatch =
            compare(claimed[i + 1], Tensor::from(sources[i].shape(), slopes), tolerance)) {
      return fmt::format("the gradient of {}: {}", names[i], *mismatch);
    }
  }
  return std::nullopt;
}

}  // namespace

Mismatch compare(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.shape() != expected.shape()) {
    return fmt::format("the shape is {}, not {}", to_string(actual.shape()),
                       to_string(expected.shape()));
  }
  const std::vector<double> got = actual.values();
  const std::vector<double> wanted = expected.values();
  for (size_t i = 0; i < got.size(); ++i) {
    const bool matches = std::isfinite(wanted[i])
                             ? std::abs(got[i] - wanted[i]) <= tolerance * (1 + std::abs(wanted[i]))
                             : got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]));
    if (!matches) {
      return fmt::format("element {} of {} is {}, not {}", i, to_string(actual.type()), got[i],
                         wanted[i]);
    }
  }
  return std::nullopt;
}

Function weighted_gradient(Function function) {
  return [function = std::move(function)](const Tensors& arguments) {
    const Tensors results = floats_among(function(arguments));
    return grad_or_zeros(results, weights_for(results), floats_among(arguments));
  };
}

Mismatch check_gradient(const Function& function, const Tensors& arguments, double tolerance) {
  return check(function, arguments, {}, tolerance);
}

Mismatch check_gradient(Module& module, const Tensors& inputs, double tolerance) {
  const Function function = [&](const Tensors& x) { return module.call(x); };
  // A module that was never called has yet to take its first weights.
  trace(function, types_of(inputs));
  return check(function, inputs, module.parameters(), tolerance);
}

}  // namespace tutti
