#pragma once

// ONNX export of a module, with dynamic batch and sequence axes. Its stages are in export/.

#include <filesystem>
#include <map>
#include <string>

#include "autograd/module.h"

#pragma GCC visibility push(default)
namespace tutti {

/// Writes what a module computes in inference as an ONNX model of opset 17. The file appears whole
/// or not at all.
///
/// `samples` holds each input's type without its first axis, which in the file is "batch" and
/// takes any size. If the module has a `longest_sequence` of 4 or more, the next axis is "sequence"
/// and takes any length up to that. Inputs, outputs and initialisers keep the module's names.
/// Throws an `Error` that names the op and its module if ONNX cannot express it, or if the module's
/// graph changes with those axes in more than its sizes.
void export_onnx(Module& module, const TensorTypes& samples,
                 const std::map<std::string, std::string>& metadata,
                 const std::filesystem::path& path);

/// Throws what `export_onnx` would for the module itself, but reads no weights and writes nothing.
void dry_run_onnx_export(Module& module, const TensorTypes& samples);

}  // namespace tutti
#pragma GCC visibility pop
