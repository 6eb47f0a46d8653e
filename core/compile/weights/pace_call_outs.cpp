// The exchanges of gradients are traced after backward, each as a start, a wait and what follows
// it. This cuts that tail before each wait, and moves each piece up to where its operands exist. So
// one bucket is in flight while backward fills the next, and no whole gradient outlives that.

#include <algorithm>
#include <set>

#include <utility>
#include "core/compile/passes.h"
#include "core/compile/rewrite.h"

namespace tutti {

Graph pace_call_outs(Graph graph) {
  int tail = graph.size();
  while (tail > 0 && graph.nodes[tail - 1].site.phase == Phase::forward) --tail;

  std::vector<int> order;
  std::vector<bool> is_placed(graph.nodes.size());
  const auto place = [&](int n) {
    if (!is_placed[n]) order.push_back(n);
    is_placed[n] = true;
  };
  int head_placed = 0;
  const auto place_with_operands = [&](std::vector<int> open) {
    std::set<int> needed(open.begin(), open.end());
    while (!open.empty()) {
      const Node& node = graph.nodes[open.back()];
      open.pop_back();
      for (const Value input : node.inputs) {
        if (input.node < tail) {
          while (head_placed <= input.node) place(head_placed++);
        } else if (!is_placed[input.node] && needed.insert(input.node).second) {
          open.push_back(input.node);
        }
      }
    }
    std::ranges::for_each(needed, place);
  };

  std::vector<int> piece;
  bool has_started = false;
  for (int n = tail; n < graph.size(); ++n) {
    const Op& op = graph.nodes[n].op;
    if (is<op::Await>(op) && std::exchange(has_started, false))
      place_with_operands(std::exchange(piece, {}));
    has_started |= is<op::CallOut>(op);
    // What comes before the first call-out, such as casts of all gradients, waits for its reader.
    if (!piece.empty() || is<op::CallOut, op::Await>(op)) piece.push_back(n);
  }
  for (int n = 0; n < graph.size(); ++n) place(n);
  return reordered(std::move(graph), order);
}

}  // namespace tutti
