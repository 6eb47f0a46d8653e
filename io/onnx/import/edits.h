#pragma once

// Changes that ready an exported graph for training. They are made to the graph itself, so that
// training and the exported file see the same model.

#include "io/onnx/import/model.h"

namespace tutti::onnx_import {

/// Takes the training mode out of batch norm and dropout, which follow tutti's own.
void to_inference_form(OnnxGraph& graph);

/// Throws an `InputError` for one in training mode inside a subgraph, which no edit reaches.
void require_inner_inference_form(const OnnxGraph& graph);

/// Rewrites stochastic depth, as PyTorch's older exporter writes it, so that it follows the mode.
void stochastic_depth_to_dropout(OnnxModel& model);

/// The labels of the nodes that draw random numbers in every mode.
Names random_nodes(const OnnxGraph& graph);

/// PyTorch's older exporter stores equal weights once, and gives the others as `Identity` nodes.
/// This makes an initialiser of each again.
void separate_merged_weights(OnnxGraph& graph);

/// The types for a batch of the model's inputs. Sizes that the model leaves open come from those of
/// one sample's fields that fit, or else are usual ones.
TensorTypes probe_types(const OnnxGraph& graph, const TensorTypes& samples, int64_t batch);

/// Lets a model that was exported for one size of batch take any.
/// Throws an `InputError` with the remedy if it cannot.
void free_batch_axis(OnnxModel& model, const TensorTypes& samples);

struct Head {
  enum class Pool : uint8_t { first, mean, none };

  std::string from;
  Pool pool;
  std::string mask;  ///< An input [N, T] that tells the mean which tokens to leave out, or empty.
  bool marks_padding = false;  ///< Whether those are where the mask is not 0, rather than 0.
  int64_t outputs;
  bool finds_channels = true;
};

/// Makes a tensor the only output, and drops all that it does not need.
void cut_at(OnnxGraph& graph, const std::string& name);

/// Ends a model that is cut at `head.from` with a pool and a linear layer. Returns the names of the
/// layer's initialisers, which are zeros.
Names add_head(OnnxModel& model, const Head& head, const TensorTypes& samples);

/// Adds nodes and constants under names that are not taken.
class GraphEditor {
 public:
  explicit GraphEditor(OnnxGraph& graph) : graph_(graph) {}

  std::string store(const std::string& stem, const Tensor& data);
  std::string integers(const Shape& values);
  /// Appends a node, and returns the name of its result.
  std::string add(const std::string& type, Names inputs,
                  decltype(OnnxNode::attributes) attributes = {});

 private:
  OnnxGraph& graph_;
};

}  // namespace tutti::onnx_import
