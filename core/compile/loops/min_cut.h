#pragma once

// The minimum cut of a small flow network, by Edmonds and Karp's algorithm.

#include <cstdint>
#include <vector>

namespace tutti::fusion {

class FlowNetwork {
 public:
  static constexpr int kSource = 0;
  static constexpr int kSink = 1;
  static constexpr int64_t kUnbounded = INT64_MAX / 2;

  int add_vertex();
  void add_edge(int from, int to, int64_t capacity);
  /// For each vertex, whether it is on the sink's side of the minimum cut that is nearest the sink.
  /// Some cut must be bounded.
  std::vector<bool> sink_side() &&;

 private:
  struct Edge {
    int to;
    int64_t room;
  };

  /// For each vertex that can still reach the sink, the first edge of a shortest way there, or -1.
  std::vector<int> ways_to_sink() const;

  std::vector<Edge> edges_;  ///< Edge e ^ 1 is the reverse of e.
  std::vector<std::vector<int>> leaving_ = {{}, {}};
};

}  // namespace tutti::fusion
