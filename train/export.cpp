#include "train/export.h"

#include "io/onnx/export.h"

namespace tutti {

void export_model(Module& model, const TensorTypes& samples, const Setting& config, int64_t step,
                  const std::filesystem::path& path) {
  const Setting& data = config["data"];
  const Setting& transforms =
      data[data["eval_transforms"].is_null() ? "transforms" : "eval_transforms"];
  export_onnx(model, samples,
              {{"tutti.data_format", data["train"]["format"].text()},
               {"tutti.transforms", to_string(transforms)},
               {"tutti.step", std::to_string(step)}},
              path);
}

}  // namespace tutti
