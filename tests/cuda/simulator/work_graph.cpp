#include "tests/cuda/simulator/work_graph.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "core/base/error.h"

namespace tutti::cuda {

struct WorkGraph::Node {
  Work work;
  std::vector<NodePointer> after;
  bool is_captured = false;
  std::weak_ptr<Capture> capture;
  bool is_done = false;
};

struct WorkGraph::Capture {
  std::vector<NodePointer> nodes;
  std::vector<Queue*> streams;  ///< The first began it. Empty once it has ended.
};

namespace {

using Node = WorkGraph::Node;

std::set<const Node*> with_ancestors(const Node* node) {
  std::set<const Node*> found;
  for (std::vector open{node}; !open.empty();) {
    const Node* next = open.back();
    open.pop_back();
    if (next == nullptr || !found.insert(next).second) continue;
    for (const auto& earlier : next->after) open.push_back(earlier.get());
  }
  return found;
}

void join(WorkGraph::Queue& stream, const std::shared_ptr<WorkGraph::Capture>& capture) {
  if (stream.capture) throw Error("a stream is in two captures");
  stream.capture = capture;
  stream.last_before_capture = std::exchange(stream.last, nullptr);
  capture->streams.push_back(&stream);
}

}  // namespace

void WorkGraph::enqueue(Queue& stream, Work work, NodePointer also_after) {
  stream.last = std::make_shared<Node>(Node{std::move(work),
                                            {stream.last, std::move(also_after)},
                                            stream.capture != nullptr,
                                            stream.capture});
  (stream.capture ? stream.capture->nodes : pending_).push_back(stream.last);
}

void WorkGraph::record(Mark& event, Queue& stream) {
  enqueue(stream, {});
  event.node = stream.last;
}

void WorkGraph::wait(const Mark& event, Queue& stream) {
  if (!event.node) return;
  if (event.node->is_captured) {
    const std::shared_ptr<Capture> capture = event.node->capture.lock();
    if (!capture || capture->streams.empty())
      throw Error("a wait for an event of an ended capture");
    if (stream.capture != capture) join(stream, capture);
  } else if (stream.capture) {
    throw Error("a capture waits for an event from outside it");
  }
  enqueue(stream, {}, event.node);
}

void WorkGraph::begin_capture(Queue& stream) { join(stream, std::make_shared<Capture>()); }

std::shared_ptr<WorkGraph::Capture> WorkGraph::end_capture(Queue& stream) {
  std::shared_ptr<Capture> capture = stream.capture;
  if (!capture || capture->streams[0] != &stream) throw Error("this stream began no capture");
  const std::set<const Node*> joined = with_ancestors(stream.last.get());
  for (Queue* member : std::exchange(capture->streams, {})) {
    *member = {member->last_before_capture};
  }
  for (const NodePointer& node : capture->nodes) {
    if (node->work.run && !joined.contains(node.get())) {
      throw Error("a capture ended with work on a stream that had not rejoined it");
    }
  }
  return capture;
}

void WorkGraph::replay(const Capture& graph, Queue& stream) {
  if (stream.capture) throw Error("a graph was launched inside a capture");
  std::map<NodePointer, NodePointer> copies{{nullptr, stream.last}};
  const auto end = std::make_shared<Node>(Node{{}, {stream.last}});
  for (const NodePointer& node : graph.nodes) {
    const auto copy = std::make_shared<Node>(Node{node->work});
    for (const NodePointer& earlier : node->after) copy->after.push_back(copies.at(earlier));
    pending_.push_back(copies[node] = copy);
    end->after.push_back(copy);
  }
  pending_.push_back(stream.last = end);
}

bool WorkGraph::is_done(const NodePointer& node) {
  if (node && node->is_captured) throw Error("the host waits for captured work");
  return !node || node->is_done;
}

bool WorkGraph::step(Order order, const NodePointer& goal) {
  std::vector<NodePointer> ready;
  std::ranges::copy_if(pending_, std::back_inserter(ready), [](const NodePointer& node) {
    return std::ranges::all_of(node->after, is_done) &&
           (!node->work.is_ready || node->work.is_ready());
  });
  if (ready.empty()) return false;

  NodePointer next = order == Order::newest_first ? ready.back() : ready.front();
  if (order == Order::shuffled) next = ready[random_() % ready.size()];
  if (order == Order::needed_only && ready.size() > 1) {
    const std::set<const Node*> needed = with_ancestors(goal.get());
    const auto found = std::ranges::find_if(
        ready, [&](const NodePointer& node) { return needed.contains(node.get()); });
    if (found != ready.end()) next = *found;
  }
  std::erase(pending_, next);
  next->is_done = true;
  next->after.clear();
  if (const Work work = std::exchange(next->work, {}); work.run) work.run();
  return true;
}

}  // namespace tutti::cuda
