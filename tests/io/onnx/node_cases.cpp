// Runs a folder of cases in the layout of ONNX's node tests, and prints a line for each:
//
//     NAME <tab> passed|refused|wrong <tab> the operators whose gradients were checked, or the
//     cause

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "autograd/gradient_check.h"
#include "core/backends/cpu/simd/threads.h"
#include "core/base/error.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"
#include "io/onnx/import/infer.h"
#include "io/onnx/import/operators.h"

namespace tutti::onnx_import {
namespace {

namespace fs = std::filesystem;

Tensors read_all(const fs::path& folder, std::string_view kind) {
  Tensors tensors;
  for (fs::path file; fs::exists(file = folder / fmt::format("{}_{}.pb", kind, tensors.size()));) {
    tensors.push_back(read_tensor(file));
  }
  return tensors;
}

/// By ONNX's own rule, which is relative, but with room for the rounding of sums near zero.
Mismatch judge(const Tensor& actual, const Tensor& expected) {
  if (actual.type() != expected.type()) {
    return fmt::format("{} is not {}", to_string(actual.type()), to_string(expected.type()));
  }
  const DType dtype = actual.dtype();
  const double relative = dtype == DType::bfloat16 ? 1e-2 : is_floating(dtype) ? 1e-3 : 0;
  const double absolute = is_half(dtype) ? 1e-3 : is_floating(dtype) ? 1e-6 : 0;
  const std::vector<double> got = actual.values();
  const std::vector<double> wanted = expected.values();
  for (size_t i = 0; i < got.size(); ++i) {
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    if (std::isfinite(wanted[i]) &&
        std::abs(got[i] - wanted[i]) <= absolute + (relative * std::abs(wanted[i])))
      continue;
    return fmt::format("element {} is {}, not {}", i, got[i], wanted[i]);
  }
  return std::nullopt;
}

void collect_types(const OnnxGraph& graph, std::set<std::string>& types) {
  for (const OnnxNode& node : graph.nodes) {
    types.insert(node.type);
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* inner = std::get_if<std::shared_ptr<const OnnxGraph>>(&attribute)) {
        collect_types(**inner, types);
      }
    }
  }
}

bool is_setting(const OnnxGraph& graph, const std::string& name) {
  return std::ranges::any_of(graph.nodes, [&](const OnnxNode& node) {
    return std::ranges::any_of(find_operator(node.type)->settings, [&](size_t input) {
      return input < node.inputs.size() && node.inputs[input] == name;
    });
  });
}

/// Holds a case's gradients to finite differences, and returns its operators. It returns none if
/// there is nothing to differentiate, or if that would take long.
std::set<std::string> check_gradients(const OnnxModel& model, const Tensors& inputs) {
  std::mt19937 random(1);
  std::vector<size_t> varied;
  Tensors arguments;
  int64_t elements = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!is_floating(inputs[i].dtype()) || is_setting(model.graph, model.graph.inputs[i].name))
      continue;
    // The cases are full of ties and whole numbers, where functions have kinks.
    std::vector<double> values = inputs[i].values();
    for (double& value : values)
      value += std::uniform_real_distribution(0.001, 0.009)(random) * (value > 0.5 ? -1 : 1);
    if (!std::ranges::all_of(values, [](double value) { return std::abs(value) < 1e3; })) return {};
    varied.push_back(i);
    arguments.push_back(Tensor::from(inputs[i].shape(), values));
    elements += inputs[i].count();
  }
  const auto function = [&](const Tensors& x) {
    Tensors all = inputs;
    for (Tensor& input : all)
      input = is_floating(input.dtype()) ? cast(input, DType::float64) : input;
    for (size_t i = 0; i < x.size(); ++i) all[varied[i]] = x[i];
    return trace_model(model, all, {.float_type = DType::float64});
  };
  constexpr int64_t kMostElements = 700;
  if (elements == 0 || elements > kMostElements) return {};
  try {
    Tensors results = Compiled(function, reference_backend())(arguments);
    std::erase_if(results, [](const Tensor& y) { return !is_floating(y.dtype()); });
    const auto is_sound = [](const Tensor& y) { return is_finite(sum(y)).item().integer() != 0; };
    if (results.empty() || !std::ranges::all_of(results, is_sound)) return {};
  } catch (const InputError&) {
    return {};  // A shape depends on one of the arguments.
  }
  if (const Mismatch mismatch = check_gradient(function, arguments, 1e-5))
    throw Error("gradient: " + *mismatch);
  std::set<std::string> types;
  collect_types(model.graph, types);
  return types;
}

std::string run_case(const fs::path& folder) {
  const OnnxModel model = read_model(folder / "model.onnx");
  require_runnable(model);
  const Tensors inputs = read_all(folder / "test_data_set_0", "input");
  const Tensors outputs = infer(model, inputs, cpu_backend());
  const Tensors expected = read_all(folder / "test_data_set_0", "output");
  if (outputs.size() != expected.size()) throw Error("the number of outputs differs");
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (const Mismatch mismatch = judge(outputs[i], expected[i]))
      throw Error(fmt::format("output {}: {}", i, *mismatch));
  }
  // An expanded case spells its operator out in others, which have cases of their own.
  if (folder.filename().string().find("_expanded") != std::string::npos) return "";
  return fmt::to_string(fmt::join(check_gradients(model, inputs), " "));
}

}  // namespace
}  // namespace tutti::onnx_import

int main(int argc, char** argv) {
  using namespace tutti;
  if (argc != 2) return 2;
  set_thread_count(1);
  const std::set<std::filesystem::path> folders{std::filesystem::directory_iterator(argv[1]), {}};
  for (const std::filesystem::path& folder : folders) {
    fmt::print("{}\t", folder.filename().string());
    std::fflush(stdout);
    std::string verdict;
    try {
      verdict = "passed\t" + onnx_import::run_case(folder);
    } catch (const InputError& refusal) {
      verdict = fmt::format("refused\t{}", refusal.what());
    } catch (const Error& mismatch) {
      verdict = fmt::format("wrong\t{}", mismatch.what());
    }
    std::ranges::replace(verdict, '\n', ' ');
    fmt::print("{}\n", verdict);
  }
}
