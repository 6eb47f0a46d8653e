#include "dist/collectives.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>
#include <span>
#include <utility>

#include "core/graph/context.h"
#include "core/graph/routine.h"
#include "core/graph/trace.h"

namespace tutti {
namespace {

void require_commit(const Communicator& communicator) {
  if (Consensus* consensus = communicator.consensus(); consensus != nullptr && !consensus->commit())
    throw RanksLost();
}

void run_on_host(Communicator& communicator, Transfer transfer) {
  Stream& stream = cpu_backend().stream();
  transfer.purpose = ModulePath::current();
  communicator.wait(communicator.start(transfer, stream), stream);
  require_commit(communicator);
}

/// One call of a collective in a graph.
class CollectiveRoutine : public Routine {
 public:
  CollectiveRoutine(Communicator& communicator, Collective collective, int root)
      : communicator_(communicator), collective_(collective), root_(root) {}

  std::string name() const override { return std::string(name_of(collective_)); }

  TensorTypes result_types(const TensorTypes& operands) const override {
    TensorType type = operands.at(0);
    const int ranks = communicator_.size();
    if (!tutti::works_in_place(collective_) && type.shape.empty()) {
      refuse(name(), "a scalar has no rows to join or split");
    }
    if (collective_ == Collective::all_gather) {
      type.shape[0] *= ranks;
    } else if (!tutti::works_in_place(collective_) && type.shape[0] % ranks != 0) {
      refuse(name(), fmt::format("{} ranks cannot split the rows of {} equally", ranks,
                                 to_string(type.shape)));
    } else if (collective_ == Collective::reduce_scatter) {
      type.shape[0] /= ranks;
    }
    communicator_.check(transfer(operands[0]));
    return {type};
  }

  Kernel bind(const Call& call, Backend& /*backend*/) const override {
    return {[this, type = call.inputs[0].type](const Launch& launch) {
      start(type, launch.inputs[0], launch.outputs[0], *launch.stream);
    }};
  }

  std::optional<Tensors> backward(const Tensors& /*operands*/, const Tensors& /*results*/,
                                  const Tensors& gradients) const override {
    if (collective_ != Collective::all_reduce) return std::nullopt;
    return Tensors{all_reduce(communicator_, gradients[0]).wait()};
  }

  bool works_in_place() const override { return tutti::works_in_place(collective_); }
  bool can_be_captured() const override { return communicator_.can_be_captured(); }
  bool is_asynchronous() const override { return true; }
  void poll() const override { communicator_.poll(); }
  void await(Stream& stream) const override { communicator_.wait(ticket_, stream); }

  void start(const TensorType& type, const std::byte* input, std::byte* output,
             Stream& stream) const {
    ticket_ = communicator_.start(transfer(type, input, output), stream);
  }

  const Communicator& communicator() const { return communicator_; }
  int64_t bytes_to_send(const TensorType& type) const {
    return communicator_.bytes_to_send(transfer(type));
  }

 private:
  Transfer transfer(const TensorType& type, const std::byte* input = nullptr,
                    std::byte* output = nullptr) const {
    return {collective_, type.dtype, type.count(), input, output, root_, path_};
  }

  Communicator& communicator_;
  Collective collective_;
  int root_;
  std::string path_ = ModulePath::current();
  mutable Communicator::Ticket ticket_{};
};

/// A call-out that sends nothing and only polls the communicator. Its one result is empty.
class Polling : public Routine {
 public:
  explicit Polling(Communicator& communicator) : communicator_(communicator) {}

  std::string name() const override { return "poll"; }
  TensorTypes result_types(const TensorTypes& /*operands*/) const override {
    return {{DType::uint8, {0}}};
  }
  Kernel bind(const Call& /*call*/, Backend& /*backend*/) const override {
    return {[](const Launch&) {}};
  }
  bool can_be_captured() const override { return communicator_.can_be_captured(); }
  bool is_asynchronous() const override { return true; }
  void poll() const override { communicator_.poll(); }

 private:
  Communicator& communicator_;
};

/// Its operands only hold it back until they have been awaited.
class CommitRoutine : public Routine {
 public:
  explicit CommitRoutine(Consensus& consensus) : consensus_(consensus) {}

  std::string name() const override { return "commit"; }
  TensorTypes result_types(const TensorTypes& /*operands*/) const override {
    return {{DType::boolean, {}}};
  }
  Kernel bind(const Call& /*call*/, Backend& /*backend*/) const override {
    return {[this](const Launch& launch) {
      static constexpr std::array kAnswers{false, true};
      launch.stream->synchronize();
      launch.stream->copy(launch.outputs[0], &kAnswers[consensus_.commit() ? 1 : 0], sizeof(bool));
    }};
  }

 private:
  Consensus& consensus_;
};

Pending begin(Communicator& communicator, Collective collective, const Tensor& x, int root = 0) {
  const auto routine = std::make_shared<CollectiveRoutine>(communicator, collective, root);
  // A single rank gets the same checks as several, so that a mistake shows before the job is scaled
  // up.
  const TensorType type = routine->result_types({x.type()})[0];
  if (communicator.size() == 1) return Pending(x);
  if (Trace::current() != nullptr) return Pending(perform(op::CallOut{routine}, {x})[0], routine);

  Backend& backend = x.backend();
  const Tensor input = x.to(backend);
  const Tensor output = Tensor::empty(type, backend);
  routine->start(x.type(), input.data(), output.data(), backend.stream());
  routine->await(backend.stream());
  require_commit(communicator);
  return Pending(output);
}

template <typename Container>
std::byte* bytes_of(Container& container) {
  return std::as_writable_bytes(std::span(container)).data();
}

/// Every rank's number, in rank order.
std::vector<int64_t> all_gather_number(Communicator& communicator, int64_t number) {
  std::vector<int64_t> numbers(communicator.size());
  run_on_host(communicator, {Collective::all_gather, DType::int64, 1,
                             reinterpret_cast<const std::byte*>(&number), bytes_of(numbers)});
  return numbers;
}

}  // namespace

Pending::Pending(Tensor result, std::shared_ptr<const Routine> routine)
    : result_(std::move(result)), routine_(std::move(routine)) {}

Tensor Pending::wait() {
  if (routine_) result_ = perform(op::Await{std::exchange(routine_, nullptr)}, {result_})[0];
  return result_;
}

Pending broadcast(Communicator& communicator, const Tensor& x, int root) {
  return begin(communicator, Collective::broadcast, x, root);
}

Pending all_reduce(Communicator& communicator, const Tensor& x) {
  return begin(communicator, Collective::all_reduce, x);
}

Pending all_to_all(Communicator& communicator, const Tensor& x) {
  return begin(communicator, Collective::all_to_all, x);
}

Pending all_gather(Communicator& communicator, const Tensor& x) {
  return begin(communicator, Collective::all_gather, x);
}

Pending reduce_scatter(Communicator& communicator, const Tensor& x) {
  return begin(communicator, Collective::reduce_scatter, x);
}

Pending keep_polling(Communicator& communicator) {
  const auto routine = std::make_shared<Polling>(communicator);
  return Pending(perform(op::CallOut{routine}, {})[0], routine);
}

namespace {

const CollectiveRoutine* collective_in(const Node& node) {
  const auto* call = op_cast<op::CallOut>(node.op);
  return call != nullptr ? dynamic_cast<const CollectiveRoutine*>(call->routine.get()) : nullptr;
}

}  // namespace

const Communicator* communicator_of(const Node& node) {
  return collective_in(node) != nullptr ? &collective_in(node)->communicator() : nullptr;
}

// It comes after every collective that may fail. It also blocks the host, so it comes after the
// last of the group's own, for which the other ranks may need this one.
Tensor commit(Consensus& consensus) {
  const Trace& trace = *Trace::current();
  const Graph& graph = trace.graph();
  Tensors results;
  std::set<int> passed_on;  // Call-outs keep their order, so those have been awaited already.
  std::set<const Communicator*> seen;
  for (int n = graph.size() - 1; n >= 0; --n) {
    const Node& node = graph.nodes[n];
    if (communicator_of(node) != nullptr) passed_on.insert(node.inputs[0].node);
    const Communicator* ranks =
        is<op::Await>(node.op) ? communicator_of(graph.producer(node.inputs[0])) : nullptr;
    if (ranks == nullptr || passed_on.contains(n)) continue;
    if (seen.insert(ranks).second || ranks->consensus() != nullptr)
      results.push_back(trace.tensor({n, 0}));
  }
  return perform(op::CallOut{std::make_shared<CommitRoutine>(consensus)}, results)[0];
}

int64_t bytes_to_send(const Graph& graph, const Node& node) {
  const CollectiveRoutine* collective = collective_in(node);
  return collective != nullptr ? collective->bytes_to_send(graph.type(node.inputs[0])) : 0;
}

int64_t bytes_to_send(const Graph& graph) {
  int64_t bytes = 0;
  for (const Node& node : graph.nodes) bytes += bytes_to_send(graph, node);
  return bytes;
}

void barrier(Communicator& communicator) { all_gather_number(communicator, 0); }

std::string broadcast(Communicator& communicator, std::string_view text, int root) {
  int64_t length = std::ssize(text);
  auto* length_bytes = reinterpret_cast<std::byte*>(&length);
  run_on_host(communicator,
              {Collective::broadcast, DType::int64, 1, length_bytes, length_bytes, root});
  std::string result(text);
  result.resize(length);
  run_on_host(communicator, {Collective::broadcast, DType::uint8, length, bytes_of(result),
                             bytes_of(result), root});
  return result;
}

std::vector<std::string> all_gather(Communicator& communicator, std::string_view text) {
  const std::vector<int64_t> lengths = all_gather_number(communicator, std::ssize(text));
  const int64_t longest = std::ranges::max(lengths);
  std::string padded(text);
  padded.resize(longest);
  std::string joined(longest * lengths.size(), '\0');
  run_on_host(communicator,
              {Collective::all_gather, DType::uint8, longest, bytes_of(padded), bytes_of(joined)});

  std::vector<std::string> texts;
  for (size_t rank = 0; rank < lengths.size(); ++rank) {
    texts.push_back(joined.substr(rank * longest, lengths[rank]));
  }
  return texts;
}

}  // namespace tutti
