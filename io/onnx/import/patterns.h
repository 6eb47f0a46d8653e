#pragma once

// Pattern matching on imported graphs, so that decomposed layers run on fused kernels again.

#include "io/onnx/import/interpreter.h"

namespace tutti::onnx_import {

/// If a node that has just run ends a layer norm, a standard deviation, a GELU, a bounded logarithm
/// or an attention that an exporter wrote out in steps, traces that again as a whole, and returns
/// it. Otherwise the result is undefined.
///
/// The steps stay in the trace for whatever else reads them, and the compiler drops the rest.
Tensor recognise(const OnnxNode& node, const Scope& scope, ConstantFolder& folder);

}  // namespace tutti::onnx_import
