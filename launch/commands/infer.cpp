#include "io/onnx/import/infer.h"

#include <fmt/core.h>

#include <cstring>

#include "core/ops/elementwise.h"
#include "dist/agreement.h"
#include "io/data/sources/npy.h"
#include "io/onnx/import/restore/restore.h"
#include "launch/commands/commands.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

Tensor read_input(const fs::path& file) {
  if (has_extension(file, ".pb")) return onnx_import::read_tensor(file);
  try {
    const StoredArray array = read_npy(file);
    Tensor tensor = Tensor::empty(array.type);
    std::memcpy(tensor.data(), array.bytes.view().data(), array.bytes.size);
    return tensor;
  } catch (const Error& fault) {
    throw InputError(fmt::format("{}: {}", file.string(), fault.what()));
  }
}

}  // namespace

void infer_command(const Invocation& invocation, const InferArguments& arguments) {
  Setting wanted(arguments.device);
  wanted.set_name("--device");
  const Device device(wanted, {}, invocation.communicator, invocation.reporter);
  together(invocation.communicator, [&] {
    if (invocation.communicator.rank() > 0) return;
    const onnx_import::OnnxModel model = onnx_import::read_model(arguments.model);
    onnx_import::require_runnable(model);
    Tensors inputs;
    for (const fs::path& file : arguments.inputs) inputs.push_back(read_input(file));
    const auto largest = onnx_import::recorded_limits(model);
    for (size_t i = 0; i < inputs.size() && i < model.graph.inputs.size(); ++i)
      onnx_import::require_within(largest, model.graph.inputs[i], inputs[i]);
    const Tensors outputs = onnx_import::infer(model, inputs, device.backend());

    std::error_code error;
    fs::create_directories(arguments.folder, error);
    if (error) {
      throw InputError(
          fmt::format("cannot make the folder {}: {}", arguments.folder.string(), error.message()));
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      const fs::path file = arguments.folder / fmt::format("output_{}.npy", i);
      // NumPy has no bfloat16.
      const Tensor output =
          outputs[i].dtype() == DType::bfloat16 ? cast(outputs[i], DType::float32) : outputs[i];
      write_npy(file, output);
      invocation.reporter.say(fmt::format("{}: {} {}", file.string(), model.graph.outputs[i].name,
                                          to_string(output.type())));
    }
  });
}

}  // namespace tutti
