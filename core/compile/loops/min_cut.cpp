#include "core/compile/loops/min_cut.h"

#include <algorithm>

namespace tutti::fusion {

int FlowNetwork::add_vertex() {
  leaving_.emplace_back();
  return static_cast<int>(leaving_.size()) - 1;
}

void FlowNetwork::add_edge(int from, int to, int64_t capacity) {
  leaving_[from].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({to, capacity});
  leaving_[to].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({from, 0});
}

std::vector<int> FlowNetwork::ways_to_sink() const {
  std::vector ways(leaving_.size(), -1);
  std::vector found{kSink};
  for (size_t next = 0; next < found.size(); ++next) {
    for (const int back : leaving_[found[next]]) {
      const int from = edges_[back].to;
      if (from == kSink || ways[from] >= 0 || edges_[back ^ 1].room == 0) continue;
      ways[from] = back ^ 1;
      found.push_back(from);
    }
  }
  return ways;
}

std::vector<bool> FlowNetwork::sink_side() && {
  std::vector<int> ways;
  while ((ways = ways_to_sink())[kSource] >= 0) {
    int64_t flow = kUnbounded;
    for (int at = kSource; at != kSink; at = edges_[ways[at]].to)
      flow = std::min(flow, edges_[ways[at]].room);
    for (int at = kSource; at != kSink; at = edges_[ways[at]].to) {
      edges_[ways[at]].room -= flow;
      edges_[ways[at] ^ 1].room += flow;
    }
  }
  std::vector<bool> side;
  for (const int way : ways) side.push_back(way >= 0 || side.size() == kSink);
  return side;
}

}  // namespace tutti::fusion
