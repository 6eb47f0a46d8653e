#pragma once

// Leads a node's inputs back to the arguments of the ATen call that the dynamo exporter noted on
// it.

#include "io/onnx/import/restore/restorer.h"

namespace tutti::onnx_import {

inline constexpr std::string_view kExportUnoptimised = "export with optimize=False";

bool is_batch_norm(const AtenCall& call);

/// The argument of its call that an input is, as written there. Empty if that is not known.
std::string argument_for(const OnnxNode& node, size_t input, const AtenCall& call);

/// The values among a call's arguments, those in lists too, each with its '%'.
Names values_in(const Names& arguments);

}  // namespace tutti::onnx_import
