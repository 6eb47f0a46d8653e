#pragma once

// The dynamo exporter's optimiser drops a call that changes nothing, as a product with a parameter
// that is 1 does. It also keeps only one of all calls that compute the same, as two fresh layer
// norms of one tensor do. The lost calls' parameters then look like unused ones, but the calls that
// read their results still name those.

#include "io/onnx/import/restore/gradient_rules.h"

namespace tutti::onnx_import {

class LostParameters {
 public:
  /// Of the graph as the exporter wrote it. All three must outlive this.
  LostParameters(const OnnxGraph& graph, const NotedGraph& noted, const Provenance& provenance);

  /// `unplaced` names the parameters that nothing in the graph reads.
  std::vector<Obstacle> find(const Names& unplaced) const;

 private:
  /// A call's use of a value.
  struct Reading {
    std::string name;  ///< Of the result that the call was given.
    const OnnxNode* node;
    bool is_lost;
  };
  using Readings = std::vector<Reading>;

  void note_readings(const std::vector<const OnnxNode*>& nodes);
  std::optional<std::string> find_dropped(const std::string& value, const Readings& readings,
                                          const Names& unplaced) const;
  std::optional<std::string> find_merged(const OnnxNode& maker, const Readings& readings,
                                         const Names& unplaced) const;

  const AtenCall& call_of(const OnnxNode* node) const;
  bool is_lost(const std::string& argument) const;
  Names parameters_of(const OnnxNode& node) const;
  /// The layers that a node's result depends on, the nearest first: all, or each path's last.
  std::vector<const OnnxNode*> layers_before(const OnnxNode& last, bool takes_all) const;
  /// Whether the numbers of a layer's kind of call leave room for a lost one before a node.
  bool may_have_twin(const OnnxNode& layer, const OnnxNode* before) const;

  const OnnxGraph& graph_;
  NotedGraph noted_;
  std::map<std::string, const Attached*> attached_;  ///< By "%placeholder".
  std::set<std::string> varying_;             ///< The values that samples or parameters decide.
  std::map<std::string, Readings> readings_;  ///< Of those.
};

}  // namespace tutti::onnx_import
