#pragma once

// Exporters optimise for inference: they fold transposes into weights, store equal tensors once and
// drop biases of zero. This undoes as much of that as the file records, so that each of the source
// model's parameters is again one initialiser, with its own name and orientation. The graph
// computes the same afterwards; only its gradients change.

#include "io/onnx/import/restore/buffers.h"

namespace tutti::onnx_import {

/// Something that would not train as in the source model, and that cannot be undone.
struct Obstacle {
  std::string value;  ///< It matters only while the graph reads this.
  Names tensors;      ///< If there are any, freezing or training each by name settles it.
  std::string problem;
};

struct Restoration {
  Exporter exporter = Exporter::other;
  std::map<std::string, Finding> findings;  ///< Of the initialisers whose origin is recorded.
  std::map<std::string, Names> aliases;     ///< The other names of each tied parameter.
  Names unfolded;  ///< The file's initialisers that nodes now compute from parameters.
  Names held;      ///< The keys that the source model's `state_dict` is known to have.
  Names frozen;    ///< The parameters that it is known not to have trained.
  /// Its integers that nothing reads, such as `num_batches_tracked`.
  std::map<std::string, int64_t> counters;
  /// For an input, the largest size of each axis up to which the graph is the source model's, or 0.
  std::map<std::string, Shape> largest;
  /// For each parameter of which the file has only a rearranged part, the name of that part.
  std::map<std::string, std::string> parts;
  /// The parameters that were named after a node's scope, which may not be their module's path.
  Names guessed;
  /// The rows of zeros in each embedding whose `padding_idx` the exporter does not record.
  std::map<std::string, Shape> zero_rows;
  std::vector<Obstacle> obstacles;
  Names warnings;  ///< Of layers that the source model may have had, and that the file lacks.
};

Restoration restore(OnnxModel& model);

/// Throws an `InputError` for an input that is larger than the `largest` of its name.
void require_within(const std::map<std::string, Shape>& largest, const Port& port, const Tensor& x);
/// The `Restoration::largest` that a file records.
std::map<std::string, Shape> recorded_limits(const OnnxModel& model);

/// Computes those values that `restore` unfolded, and stores them as the file did.
void fold_back(OnnxModel& model, const Names& unfolded);

}  // namespace tutti::onnx_import
