#include "core/runtime/program.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/base/error.h"
#include "core/compile/bind_kernels.h"
#include "core/compile/capture_segments.h"
#include "core/compile/gather_order.h"
#include "core/compile/passes.h"
#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/runtime/describe.h"

namespace tutti {
namespace {

std::vector<std::span<const Step>> phases_of(const Graph& graph, std::span<const Step> steps) {
  std::vector<std::span<const Step>> phases;
  auto first = steps.begin();
  bool has_started = false;
  for (auto step = steps.begin(); step != steps.end(); ++step) {
    if (step->node < 0) continue;
    const Op& op = graph.nodes[step->node].op;
    if (is<op::Await>(op) && std::exchange(has_started, false))
      phases.emplace_back(std::exchange(first, step), step);
    if (is<op::CallOut>(op)) has_started = true;
  }
  phases.emplace_back(first, steps.end());
  return phases;
}

bool has_types(const Tensors& tensors, const TensorTypes& types) {
  return std::ranges::equal(tensors, types, {}, &Tensor::type);
}

std::string listed(const TensorTypes& types) {
  std::vector<std::string> names;
  for (const TensorType& type : types) names.push_back(to_string(type));
  return fmt::format("({})", fmt::join(names, ", "));
}

}  // namespace

void Arena::reserve(size_t bytes) {
  if (bytes <= size_) return;
  release();
  size_ = bytes;
}

void Arena::release() {
  if (memory_) backend_->stream().synchronize();
  memory_.reset();
}

std::byte* Arena::data() {
  if (!memory_) memory_ = backend_->allocate(size_);
  return memory_.get();
}

class Program::Body {
 public:
  Body(Graph source, std::shared_ptr<Arena> arena, const CompileOptions& options)
      : graph(optimise(std::move(source), arena->backend(), options)),
        executable(bind_kernels(graph, arena->backend(), options)),
        arena_(std::move(arena)),
        stored_(graph.nodes.size()),
        stored_addresses_(graph.nodes.size()),
        update_addresses_(graph.updates.size()) {
    arena_->reserve(executable.arena_bytes);
    for (const Value output : graph.outputs)
      outputs.push_back(Tensor::empty(graph.type(output), backend()));
    for (int n = 0; n < graph.size(); ++n) {
      const Op& op = graph.nodes[n].op;
      if (const auto* constant = std::get_if<op::Constant>(&op))
        stored_[n] = constant->data.to(backend());
      if (is_stored(op)) stored_nodes_.push_back(n);
    }
    size_t operands = 0;
    for (const Step& step : executable.steps) {
      operands = std::max(operands, step.inputs.size() + step.outputs.size());
    }
    operands_.resize(operands);
  }

  void run(const Tensors& inputs) {
    if (!has_types(inputs, graph.input_types)) {
      throw Error(fmt::format("a program for {} was given {}", listed(graph.input_types),
                              listed(types_of(inputs))));
    }
    locate_blocks(inputs);
    // The first run is a plain one, in which libraries load their kernels and allocate.
    const bool replays_captures = runs_++ > 0 && backend().captures() && !is_profiling();
    const Replays* replays = replays_captures ? replays_for_blocks() : nullptr;
    if (replays == nullptr) {
      launch_and_poll(executable.steps);
      return;
    }
    for (size_t i = 0; i < segments_.size(); ++i) {
      if (const std::function<void()>& replay = (*replays)[i]) {
        replay();
        poll_after(segments_[i].steps.back());
      } else {
        launch_and_poll(segments_[i].steps);
      }
    }
  }

  void run_phase(int phase) {
    if (phase == 0) locate_blocks({});
    launch_and_poll(phases[phase]);
  }

  Graph graph;
  Executable executable;
  Tensors outputs;
  std::vector<std::span<const Step>> phases = phases_of(graph, executable.steps);

 private:
  /// For each segment its capture, or nothing.
  using Replays = std::vector<std::function<void()>>;
  struct Capture {
    Replays replays;
    int64_t last_run;
  };
  // Arguments that keep moving are not worth a capture each. So there are only a few, and one is
  // evicted only when it has been unused for a while.
  static constexpr size_t kMaxCaptures = 8;
  static constexpr int64_t kIdleRuns = 32;

  Backend& backend() const { return arena_->backend(); }

  bool is_here(const Tensor& tensor) const {
    return &tensor.backend() == &backend() || (tensor.backend().is_host() && backend().is_host());
  }

  std::byte* address_of(const Variable& variable) const {
    if (!is_here(variable.data())) {
      throw Error(fmt::format("'{}' is on {}, but the program runs on {}", variable.name(),
                              variable.data().backend().name(), backend().name()));
    }
    return variable.data().data();
  }

  /// As when a result of the last run is passed back in.
  bool overwrites(const Tensor& argument) const {
    const auto holds = [first = argument.data()](const Tensor& own) {
      return std::less_equal{}(own.data(), first) &&
             std::less{}(first, own.data() + own.type().bytes());
    };
    return std::ranges::any_of(outputs, holds) ||
           std::ranges::any_of(graph.updates,
                               [&](const Update& update) { return holds(update.variable.data()); });
  }

  /// An argument that is on another device, about to be overwritten, or not laid out as the kernels
  /// expect, is copied.
  std::byte* address_of(const op::Input& input, const Tensor& argument, Tensor& copy) const {
    const auto size = static_cast<int64_t>(size_of(input.type.dtype));
    if (is_here(argument) && !overwrites(argument) &&
        same_strides(input.type.shape, input.layout.strides, argument.layout().strides)) {
      std::byte* block = argument.data() - (input.layout.offset * size);
      if (backend().is_host() || reinterpret_cast<uintptr_t>(block) % kOperandAlignment == 0)
        return block;
    }
    if (input.layout != row_major(input.type.shape)) {
      throw Error(fmt::format("argument {} lacks the layout that it was traced with", input.index));
    }
    if (!copy.defined()) copy = Tensor::empty(input.type, backend());
    copy.copy_from(argument);
    return copy.data();
  }

  void locate_blocks(const Tensors& inputs) {
    arena_address_ = kept_arena_ ? kept_arena_->data() : arena_->data();
    for (const int n : stored_nodes_) {
      const Op& op = graph.nodes[n].op;
      if (const auto* input = std::get_if<op::Input>(&op)) {
        stored_addresses_[n] = address_of(*input, inputs[input->index], stored_[n]);
      } else if (const auto* state = std::get_if<op::State>(&op)) {
        stored_addresses_[n] = address_of(state->variable);
      } else {
        stored_addresses_[n] = stored_[n].data();
      }
    }
    for (size_t i = 0; i < graph.updates.size(); ++i) {
      update_addresses_[i] = address_of(graph.updates[i].variable);
    }
  }

  std::byte* address_of(const Place& place) const {
    switch (place.block) {
      case Place::Block::arena: return arena_address_ + place.offset;
      case Place::Block::stored: return stored_addresses_[place.index] + place.offset;
      case Place::Block::output: return outputs[place.index].data() + place.offset;
      case Place::Block::update: return update_addresses_[place.index] + place.offset;
    }
    return nullptr;
  }

  /// A capture holds addresses, so each placement of the blocks has its own.
  const Replays* replays_for_blocks() {
    blocks_.assign(1, arena_address_);
    for (const int n : stored_nodes_) blocks_.push_back(stored_addresses_[n]);
    blocks_.insert(blocks_.end(), update_addresses_.begin(), update_addresses_.end());
    if (const auto found = captures_.find(blocks_); found != captures_.end()) {
      found->second.last_run = runs_;
      return &found->second.replays;
    }
    std::erase_if(captures_, [this](const auto& entry) {
      const bool is_idle = runs_ - entry.second.last_run > kIdleRuns;
      return entry.first[0] != arena_address_ || (captures_.size() == kMaxCaptures && is_idle);
    });
    if (captures_.size() == kMaxCaptures) return nullptr;

    if (segments_.empty()) segments_ = capture_segments(graph, executable.steps);
    // NCCL needs all ranks to capture at the same runs, but an arena may grow on one rank alone. So
    // a program that captures collectives stays in the memory that it first captured them in.
    if (!kept_arena_ && captures_call_outs()) kept_arena_ = *arena_;
    Replays replays;
    for (const CaptureSegment& segment : segments_) {
      const auto enqueue = [this, steps = segment.steps] {
        for (const Step& step : steps) launch(step, backend().stream());
      };
      replays.push_back(segment.can_be_captured ? backend().capture(enqueue) : nullptr);
    }
    return &(captures_[blocks_] = {std::move(replays), runs_}).replays;
  }

  bool captures_call_outs() const {
    const auto awaits = [this](const Step& step) {
      return step.node >= 0 && is<op::Await>(graph.nodes[step.node].op);
    };
    return std::ranges::any_of(segments_, [&](const CaptureSegment& segment) {
      return segment.can_be_captured && std::ranges::any_of(segment.steps, awaits);
    });
  }

  static void poll_after(const Step& step) {
    if (step.in_flight != nullptr) step.in_flight->poll();
  }

  void launch_and_poll(std::span<const Step> steps) {
    Stream& stream = backend().stream();
    if (is_profiling()) {
      for (const Step& step : steps) launch_timed(step, stream);
      return;
    }
    for (const Step& step : steps) {
      launch(step, stream);
      poll_after(step);
    }
  }

  void launch_timed(const Step& step, Stream& stream) {
    if (spans_.empty()) {
      for (const Step& each : executable.steps) spans_.push_back(describe(graph, each));
    }
    const Span& span = spans_[&step - executable.steps.data()];
    const Node* node = step.node < 0 ? nullptr : &graph.nodes[step.node];
    const auto* call_out = node == nullptr ? nullptr : std::get_if<op::CallOut>(&node->op);
    if (call_out != nullptr && call_out->routine->is_asynchronous())
      flights_.try_emplace(step.node, Span{Span::Kind::flight, span.name, span.path});
    {
      const Timed timed(span);
      backend().open_range(span.path + ": " + span.name);
      launch(step, stream);
      stream.synchronize();
      backend().close_range();
    }
    if (node != nullptr && is<op::Await>(node->op)) flights_.erase(node->inputs[0].node);
    if (step.in_flight == nullptr) return;
    const Timed timed(Span::Kind::work, "advance collectives");
    poll_after(step);
  }

  void launch(const Step& step, Stream& stream) {
    step.launch([this](const Place& place) { return address_of(place); }, operands_, stream);
  }

  std::shared_ptr<Arena> arena_;
  std::vector<int> stored_nodes_;
  Tensors stored_;  ///< By node: constants on the device, and copies of arguments.
  std::byte* arena_address_ = nullptr;
  std::vector<std::byte*> stored_addresses_;
  std::vector<std::byte*> update_addresses_;
  std::vector<std::byte*> operands_;

  std::vector<Span> spans_;       ///< Of each step, once it has been profiled.
  std::map<int, Timed> flights_;  ///< By the node of the call-out.

  int64_t runs_ = 0;
  std::optional<Arena> kept_arena_;  ///< A copy, which keeps the memory if the shared one grows.
  std::vector<CaptureSegment> segments_;
  std::vector<std::byte*> blocks_;
  std::map<std::vector<std::byte*>, Capture> captures_;
};

Program::Program(Graph graph, std::shared_ptr<Arena> arena, const CompileOptions& options) {
  const Untraced now;
  body_ = std::make_unique<Body>(std::move(graph), std::move(arena), options);
}

Program::Program(Graph graph, Backend& backend, const CompileOptions& options)
    : Program(std::move(graph), std::make_shared<Arena>(backend), options) {}

Program::Program(Program&&) noexcept = default;
Program& Program::operator=(Program&&) noexcept = default;
Program::~Program() = default;

const Tensors& Program::run(const Tensors& inputs) {
  body_->run(inputs);
  return body_->outputs;
}

int Program::phase_count() const { return static_cast<int>(body_->phases.size()); }

void Program::run_phase(int phase) {
  if (!graph().input_types.empty()) throw Error("a program with arguments cannot run in phases");
  if (phase < 0 || phase >= phase_count())
    throw Error(fmt::format("the program has no phase {}", phase));
  body_->run_phase(phase);
}

const Graph& Program::graph() const { return body_->graph; }
const Executable& Program::executable() const { return body_->executable; }
size_t Program::arena_bytes() const { return body_->executable.arena_bytes; }
size_t Program::kernel_count() const { return body_->executable.steps.size(); }

Compiled::Compiled(Function function, std::shared_ptr<Arena> arena, const CompileOptions& options)
    : function_(std::move(function)), arena_(std::move(arena)), options_(options) {
  if (!function_ || !arena_) throw Error("Compiled needs a function and an arena, and one is null");
  options_.gather_order = std::make_shared<GatherOrder>();
}

Compiled::Compiled(Function function, Backend& backend, const CompileOptions& options)
    : Compiled(std::move(function), std::make_shared<Arena>(backend), options) {}

Program& Compiled::program(const TensorTypes& arguments) {
  const std::pair key(TraceContext::current().key, arguments);
  auto found = programs_.find(key);
  if (found == programs_.end()) {
    const RandomKey outer_keys_hidden = RandomKey::missing();
    found = programs_.try_emplace(key, trace(function_, arguments), arena_, options_).first;
  }
  return found->second;
}

Program& Compiled::program_for(const Tensors& arguments) {
  if (latest_ == nullptr || latest_key_ != TraceContext::current().key ||
      !has_types(arguments, latest_->graph().input_types)) {
    latest_ = &program(types_of(arguments));
    latest_key_ = TraceContext::current().key;
  }
  return *latest_;
}

const Tensors& Compiled::operator()(const Tensors& arguments) {
  if (Trace::current() != nullptr && std::ranges::any_of(arguments, &Tensor::is_traced))
    return traced_results_ = function_(arguments);
  return program_for(arguments).run(arguments);
}

}  // namespace tutti
