#pragma once

// What exporters note in a file about where its parts came from.

#include "io/onnx/import/model.h"

namespace tutti::onnx_import {

enum class Origin : uint8_t {
  parameter,
  buffer,  ///< Or another tensor that the model held and did not train.
  folded,  ///< Computed by the exporter, from no parameter.
};

struct Provenance {
  bool is_from_pytorch = false;
  /// Of initialisers. Only PyTorch's newer exporter tells any.
  std::map<std::string, Origin> origins;
};

Provenance provenance_of(const OnnxModel& model);

}  // namespace tutti::onnx_import
