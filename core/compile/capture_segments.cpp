#include "core/compile/capture_segments.h"

#include <algorithm>
#include <map>

namespace tutti {

std::vector<CaptureSegment> capture_segments(const Graph& graph, std::span<const Step> steps) {
  std::vector<bool> captured(steps.size(), true);
  std::map<int, size_t> starts;  // By node.
  std::vector<std::pair<size_t, size_t>> journeys;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].node < 0) continue;
    const Node& node = graph.nodes[steps[i].node];
    if (const auto* call_out = std::get_if<op::CallOut>(&node.op)) {
      captured[i] = call_out->routine->can_be_captured();
      starts[steps[i].node] = i;
    } else if (is<op::Await>(node.op)) {
      journeys.emplace_back(starts.at(node.inputs[0].node), i);
    }
  }

  // Leaving one start and its await uncaptured may separate another such pair.
  for (bool changed = true; changed;) {
    changed = false;
    for (const auto& [start, await] : journeys) {
      const auto end = captured.begin() + static_cast<ptrdiff_t>(await);
      const bool is_parted =
          std::find(captured.begin() + static_cast<ptrdiff_t>(start), end, false) != end;
      if (is_parted && captured[await]) {
        captured[start] = captured[await] = false;
        changed = true;
      }
    }
  }

  std::vector<CaptureSegment> segments;
  for (size_t begin = 0, end = 0; begin < steps.size(); begin = end) {
    while (end < steps.size() && captured[end] == captured[begin]) ++end;
    segments.push_back({steps.subspan(begin, end - begin), captured[begin]});
  }
  return segments;
}

}  // namespace tutti
