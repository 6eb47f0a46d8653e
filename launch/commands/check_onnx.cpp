// `tutti check MODEL.onnx`: what a file holds and what of it would train, without any data.

#include <fmt/format.h>

#include <algorithm>

#include "autograd/grad.h"
#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"
#include "dist/agreement.h"
#include "io/onnx/import/edits.h"
#include "io/onnx/imported_model.h"
#include "launch/commands/commands.h"
#include "launch/config/config_file.h"
#include "train/loading/model_factory.h"

namespace tutti {
namespace {

using onnx_import::ImportedModel;
using onnx_import::Port;
using onnx_import::Role;

void print_graph(const onnx_import::OnnxModel& model) {
  fmt::print("graph of opset {}\n", model.opset);
  for (const Port& port : model.graph.inputs)
    fmt::print("  input {}: {}\n", port.name, to_string(port));
  for (const Port& port : model.graph.outputs)
    fmt::print("  output {}: {}\n", port.name, to_string(port));
  std::map<std::string, int> counts;
  for (const onnx_import::OnnxNode& node : model.graph.nodes) ++counts[node.type];
  std::vector<std::string> entries;
  for (const auto& [type, count] : counts) entries.push_back(fmt::format("{} {}", count, type));
  fmt::print("  nodes: {}\n", fmt::join(entries, ", "));
}

/// The parameters that are not frozen, and yet that no gradient reaches.
std::vector<std::string> unreached(Module& model, const TensorTypes& types) {
  Trace trace;
  const RandomKey key(0);
  const TrainingMode training;
  Tensors inputs;
  for (const TensorType& type : types) inputs.push_back(trace.input(type));
  Variables parameters = model.parameters();
  std::erase_if(parameters, std::mem_fn(&Variable::is_frozen));
  const Tensors weights(parameters.begin(), parameters.end());
  Tensor total = zeros({DType::float32, {}}) + 0;
  for (const Tensor& output : model.call(inputs)) total = total + sum(cast(output, DType::float32));
  const Tensors gradients = grad(total, weights);
  std::vector<std::string> names;
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i].defined()) names.push_back(parameters[i].name());
  }
  return names;
}

void print_what_stays(const ImportedModel& model) {
  std::map<Role::Kind, std::vector<std::string>> names;
  for (const Role& role : model.roles()) names[role.kind].push_back(role.name);
  if (const size_t count = names[Role::Kind::statistic].size(); count > 0) {
    fmt::print("  running statistics: {} tensors\n", count);
  }
  for (const auto& [kind, word] : {std::pair{Role::Kind::scalar, "scalars"},
                                   {Role::Kind::mask, "masks"},
                                   {Role::Kind::setting, "buffers and settings of operators"}}) {
    if (names[kind].empty()) continue;
    fmt::print("  {}, which stay constant unless model.train names them: {}\n", word,
               fmt::join(names[kind], ", "));
  }
}

}  // namespace

Setting onnx_settings_with(const std::filesystem::path& file,
                           const std::vector<std::string>& overrides) {
  const Option keys = option::section({}, {}, {option::component("model", {}, models())});
  return with_overrides(keys, Setting::map({{"model", settings_for_onnx(file)}}),
                        overrides)["model"];
}

void check_onnx_command(const Invocation& invocation, const ConfigArguments& arguments) {
  together(invocation.communicator, [&] {
    if (invocation.communicator.rank() > 0) return;
    const Setting settings = onnx_settings_with(arguments.file, arguments.overrides);
    auto owned = std::make_unique<ImportedModel>(settings, TensorTypes());
    const ImportedModel& file = *owned;
    const std::unique_ptr<Module> model = ready_to_fine_tune(std::move(owned), settings, {});
    print_graph(file.edited());
    print_parameters(*model, "onnx");
    print_what_stays(file);
    for (const std::string& warning : file.warnings()) invocation.reporter.warn(warning);
    const std::vector<std::string> names =
        unreached(*model, onnx_import::probe_types(file.edited().graph, {}, 2));
    if (!names.empty()) {
      invocation.reporter.warn(
          fmt::format("no output depends on '{}', which will not train", fmt::join(names, "', '")));
    }
    require_trainable(*model, settings);
  });
}

}  // namespace tutti
