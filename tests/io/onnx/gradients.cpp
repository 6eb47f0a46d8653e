// onnx_gradients MODEL.onnx INPUTS.npy LABELS.npy FOLDER
//
// Writes the mean cross-entropy of one batch in training mode as FOLDER/loss.npy, and each
// parameter's gradient under its name. It computes in float64, which training does not offer.

#include <cstring>

#include "autograd/grad.h"
#include "core/graph/context.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"
#include "io/data/sources/npy.h"
#include "io/onnx/imported_model.h"
#include "train/loading/model_factory.h"

namespace {

tutti::Tensor load(const char* path) {
  const tutti::StoredArray array = tutti::read_npy(path);
  tutti::Tensor tensor = tutti::Tensor::empty(array.type);
  std::memcpy(tensor.data(), array.bytes.view().data(), array.bytes.size);
  return tensor;
}

}  // namespace

int main(int argc, char** argv) {
  using namespace tutti;
  if (argc != 5) return 2;
  onnx_import::ImportedModel model(settings_for_onnx(argv[1]), {});
  model.initialize(0);
  const Variables parameters = model.parameters();
  const TrainingMode training;
  Compiled step([&](const Tensors& batch) {
    const Tensor loss = mean(cross_entropy(model.run({batch[0]}, DType::float64)[0], batch[1]));
    Tensors results = grad(loss, {parameters.begin(), parameters.end()});
    results.push_back(loss);
    return results;
  });
  const Tensors& results = step({load(argv[2]), load(argv[3])});
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string name = i < parameters.size() ? parameters[i].name() : "loss";
    write_npy(std::filesystem::path(argv[4]) / (name + ".npy"), results[i]);
  }
}
