// The keys of `model` for an ONNX file.

#include "core/options/name_pattern.h"
#include "io/onnx/imported_model.h"

namespace tutti::onnx_import {

Catalog::Entry ImportedModel::entry() {
  using namespace option;
  const Setting none = Setting::list();
  return {
      "onnx",
      "An ONNX file; see [ONNX](onnx.md). Its key `onnx` stands for the name.",
      {option::path("onnx", "The file."),
       name_patterns(
           "train",
           "Tensors to train, though they look like buffers or constants, or `freeze` or `lora` "
           "would freeze them.")
           .defaults_to(none),
       flag(
           "verbatim",
           "Trains the initialisers as the file has them: nothing that the exporter folded, merged "
           "or dropped is restored, and whatever looks like a weight trains.")
           .defaults_to(false),
       named("padding_idx",
             "For an embedding's name, the row that gets no gradient, or `none`. PyTorch's older "
             "exporter does not record it.",
             either({}, {}, {word("none"), integer()}))
           .defaults_to(Setting::map()),
       name_patterns("reinitialize", "Weights and statistics to start afresh.").defaults_to(none),
       section(
           "head", "Replaces the outputs by a new linear layer.",
           {text("from", "The tensor to cut the model at."),
            choice("pool", "How tokens or pixels become one vector a sample.",
                   {"mean", "first", "none"})
                .defaults_to("mean"),
            flag("find_channels",
                 "Follows the last layer's channels through the graph. Without it, four axes or "
                 "more are [N, C, ...].")
                .defaults_to(true),
            text("mask",
                 "The input that is 0 for tokens to leave out of the mean; `auto` takes "
                 "`attention_mask`, or a `mask` or `input_mask` of numbers.")
                .defaults_to("auto"),
            text("padding", "Instead of `mask`, the input that is true for tokens to leave out.")
                .defaults_to(nullptr),
            integer("outputs", "The number of outputs.").at_least(1).at_most(1 << 24)})
           .defaults_to(nullptr)}};
}

}  // namespace tutti::onnx_import
