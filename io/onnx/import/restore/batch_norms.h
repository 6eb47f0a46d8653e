#pragma once

// Exporters fold a batch norm into the layer before it. One that was never trained has known
// weights and statistics, so it can be put back. A trained one's are lost in the product.

#include "io/onnx/import/restore/restorer.h"

namespace tutti::onnx_import {

/// The nodes that an exporter has folded a batch norm into.
Names folded_batch_norms(const OnnxModel& model);

void unfold_fresh_batch_norms(Restorer& restorer, const Provenance& provenance);

}  // namespace tutti::onnx_import
