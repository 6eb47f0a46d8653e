// libFuzzer's entry point: any bytes must either import and differentiate, or be refused.

#include "autograd/grad.h"
#include "core/base/error.h"
#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"
#include "io/onnx/import/edits.h"
#include "io/onnx/imported_model.h"
#include "train/loading/model_factory.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tutti;
  static const Setting settings = settings_for_onnx("fuzzed.onnx");
  try {
    const std::string_view bytes(reinterpret_cast<const char*>(data), size);
    onnx_import::ImportedModel model(onnx_import::parse_model(bytes, "fuzzed.onnx"), settings, {});
    Trace trace;
    const RandomKey key(0);
    const TrainingMode training;
    Tensors inputs;
    for (const TensorType& type : onnx_import::probe_types(model.edited().graph, {}, 2)) {
      inputs.push_back(trace.input(type));
    }
    const Tensor output = model.call(inputs)[0];
    if (output.is_traced()) grad(sum(cast(output, DType::float32)), inputs);
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
