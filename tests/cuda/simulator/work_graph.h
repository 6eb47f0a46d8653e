#pragma once

#include <functional>
#include <memory>
#include <random>
#include <vector>

namespace tutti::cuda {

/// Which of the pieces of work that may run goes next. A correct program gives one result in all.
enum class Order : uint8_t {
  oldest_first,
  newest_first,
  needed_only,  ///< What the host is not waiting for is left undone as long as possible.
  shuffled,
};

struct Work {
  std::function<void()> run;
  /// Holds the work back beyond its stream's order, as a collective waits for its peers.
  std::function<bool()> is_ready;
};

/// Streams, events and captures, with CUDA's rules and no more order than those promise. Nothing
/// runs until `step` is called. A breach of the rules throws.
class WorkGraph {
 public:
  struct Node;
  using NodePointer = std::shared_ptr<Node>;
  struct Capture;

  struct Queue {
    NodePointer last;
    NodePointer last_before_capture;
    std::shared_ptr<Capture> capture;
  };
  struct Mark {
    NodePointer node;
  };

  void enqueue(Queue& stream, Work work, NodePointer also_after = nullptr);
  void record(Mark& event, Queue& stream);
  void wait(const Mark& event, Queue& stream);

  static void begin_capture(Queue& stream);
  static std::shared_ptr<Capture> end_capture(Queue& stream);
  void replay(const Capture& graph, Queue& stream);

  static bool is_done(const NodePointer& node);
  /// Runs one piece of work, while the host waits for `goal`. False if none can run.
  bool step(Order order, const NodePointer& goal);

 private:
  std::vector<NodePointer> pending_;  ///< Oldest first.
  std::mt19937 random_;
};

}  // namespace tutti::cuda
