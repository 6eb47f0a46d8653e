#pragma once

// The dynamo exporter's optimiser computes what follows from parameters alone, and notes which
// values went into each result. This gives such a result back to its parameter, keeps it as a part
// of that which trains alike, or finds that it would not.

#include <map>
#include <set>

#include "io/onnx/import/restore/restorer.h"

namespace tutti::onnx_import {

/// How one input came from parameters.
struct Folding {
  Names parameters;    ///< As the notes list them.
  std::string source;  ///< The one that this input's value is of.
  Names steps;         ///< The results of the calls on the way, which are named after their ops.
  std::string result;  ///< What the last of them is called.
  std::string module;  ///< That reads it.
  bool is_shared = false;  ///< Whether other inputs read the same result, or an equal one.
  bool is_read_transposed = false;
};

class FoldedParameters {
 public:
  explicit FoldedParameters(Restorer& restorer) : restorer_(restorer) {}

  void restore(const Edge& edge, const Folding& folding);
  /// Once all inputs are bound: a part would drift from a parameter that is also read whole.
  void find_parts_of_whole_ones() const;
  /// Of equal results only one is kept, so a parameter that seems unused may have given another.
  void find_merged_ones(const Names& unplaced) const;

 private:
  bool restore_view(const Edge& edge, const std::string& name, bool is_transposed) const;
  std::string name_of_part(const LazyTensor& data, const Folding& folding, bool is_whole);
  bool overlaps_other_part(const std::string& source, const std::string& part);
  void obstruct(const std::string& part, const Names& parameters) const;

  struct SharedResult {
    std::string source;
    std::string reader;  ///< The result of the node that reads it.
  };

  Restorer& restorer_;
  std::map<std::string, SharedResult> shared_;          ///< By the modules that hold or read one.
  std::map<std::string, std::set<std::string>> parts_;  ///< That train, by their parameter.
};

}  // namespace tutti::onnx_import
