#include "tests/cuda/simulator/simulated_driver.h"

#include <cstring>
#include <utility>

#include <thread>
#include "core/base/error.h"
#include "tests/cuda/simulator/host_libraries.h"

namespace tutti::cuda {
namespace {

WorkGraph::Queue& queue(void* stream) { return *static_cast<WorkGraph::Queue*>(stream); }
WorkGraph::Mark& mark(void* event) { return *static_cast<WorkGraph::Mark*>(event); }

thread_local bool is_capturing = false;

void forbid_in_capture(std::string_view action) {
  if (is_capturing) throw Error(fmt::format("a thread that captures may not {}", action));
}

}  // namespace

void SimulatedDriver::enqueue(void* stream, Work work) {
  const Lock lock(mutex_);
  work_.enqueue(queue(stream), std::move(work));
  changed_.notify_all();
}

size_t SimulatedDriver::free_memory() const {
  const Lock lock(mutex_);
  return simulation.memory_bytes - used_bytes_;
}

Memory SimulatedDriver::allocate(size_t bytes) {
  return bytes <= free_memory() ? allocate_block(bytes, bytes) : nullptr;
}

Memory SimulatedDriver::allocate_block(size_t bytes, size_t charged) {
  forbid_in_capture("allocate");
  const Lock lock(mutex_);
  used_bytes_ += charged;
  return {memory_.allocate(bytes), [self = shared_from_this(), charged](std::byte* block) {
            self->release(block, charged);
          }};
}

void SimulatedDriver::release(std::byte* block, size_t charged) noexcept {
  const Lock lock(mutex_);
  try {
    forbid_in_capture("release memory");
    while (work_.step(simulation.order, nullptr)) changed_.notify_all();
    memory_.check_guards();
  } catch (...) {
    failure_ = std::current_exception();
  }
  memory_.release(block);
  used_bytes_ -= charged;
}

void SimulatedDriver::copy(void* to, const void* from, size_t bytes, void* stream) {
  enqueue(stream, {[=, this] {
            for (const void* end : {static_cast<const void*>(to), from}) {
              if (memory_.knows(end)) memory_.require_live(end, bytes);
            }
            std::memcpy(to, from, bytes);
          }});
}

void SimulatedDriver::record(void* event, void* stream) {
  const Lock lock(mutex_);
  work_.record(mark(event), queue(stream));
}

void SimulatedDriver::wait(void* event, void* stream) {
  const Lock lock(mutex_);
  work_.wait(mark(event), queue(stream));
}

void SimulatedDriver::run_until(const WorkGraph::NodePointer& goal) {
  forbid_in_capture("wait");
  Lock lock(mutex_);
  while (!WorkGraph::is_done(goal)) {
    if (work_.step(simulation.order, goal)) {
      changed_.notify_all();
    } else if (changed_.wait_for(lock, std::chrono::seconds(10)) == std::cv_status::timeout) {
      throw Error("the host waits for work that can never run");
    }
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  memory_.check_guards();
}

void SimulatedDriver::synchronize_stream(void* stream) { run_until(queue(stream).last); }
void SimulatedDriver::synchronize_event(void* event) { run_until(mark(event).node); }

void SimulatedDriver::begin_capture(void* stream) {
  const Lock lock(mutex_);
  WorkGraph::begin_capture(queue(stream));
  is_capturing = true;
}

Handle SimulatedDriver::end_capture(void* stream) {
  const Lock lock(mutex_);
  is_capturing = false;
  ++counts_.captures;
  return WorkGraph::end_capture(queue(stream));
}

void SimulatedDriver::replay(void* graph, void* stream) {
  const Lock lock(mutex_);
  ++counts_.replays;
  work_.replay(*static_cast<WorkGraph::Capture*>(graph), queue(stream));
  changed_.notify_all();
}

Handle SimulatedDriver::load(const KernelSource& source) {
  forbid_in_capture("load a kernel");
  const Lock lock(mutex_);
  kernels_.add(source);
  return std::make_shared<std::string>(source.name);
}

void SimulatedDriver::launch(void* kernel, int64_t blocks, std::span<void*> arguments,
                             void* stream) {
  if (blocks < 1) throw Error("a launch has no blocks");
  const Lock lock(mutex_);
  ++counts_.launches;
  enqueue(stream, {[this, blocks, name = *static_cast<std::string*>(kernel),
                    pointers = std::vector(arguments.begin(), arguments.end())]() mutable {
            for (const void* pointer : pointers) memory_.require_live(pointer);
            kernels_.run(name, blocks, pointers, simulation.reverses_threads);
          }});
}

std::optional<LibraryKernel> SimulatedDriver::library_kernel(
    const std::function<void(const Launch&)>& compute, int plan) {
  if (!simulation.has_libraries || plan >= simulation.plans) return std::nullopt;
  // Scribbling on a workspace shows whether it is the kernel's alone.
  constexpr size_t kWorkspaceBytes = 512;
  const auto enqueue_call = [this, compute, plan](const Launch& launch, void* stream) {
    if (plan != simulation.fastest_plan) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    const Lock lock(mutex_);
    ++counts_.launches_of_plans[plan];
    ++counts_.launches;
    enqueue(stream, {[this, compute, workspace = launch.workspace,
                      inputs = std::vector(launch.inputs.begin(), launch.inputs.end()),
                      outputs = std::vector(launch.outputs.begin(), launch.outputs.end())] {
              for (const std::byte* input : inputs) memory_.require_live(input);
              for (const std::byte* output : outputs) memory_.require_live(output);
              memory_.require_live(workspace, kWorkspaceBytes);
              std::memset(workspace, 0xff, kWorkspaceBytes);
              compute({inputs, outputs});
            }});
  };
  return LibraryKernel{enqueue_call, kWorkspaceBytes};
}

std::optional<LibraryKernel> SimulatedDriver::bind(const Gemm& gemm, int plan) {
  return library_kernel([gemm](const Launch& launch) { run_on_host(gemm, launch); }, plan);
}

std::optional<LibraryKernel> SimulatedDriver::bind(const Convolution& convolution, int plan) {
  const Lock lock(mutex_);
  convolutions_.insert(convolution);
  return library_kernel([convolution](const Launch& launch) { run_on_host(convolution, launch); },
                        plan);
}

std::optional<LibraryKernel> SimulatedDriver::bind(const Attention& attention) {
  const Lock lock(mutex_);
  attentions_.insert(attention);
  return library_kernel([attention](const Launch& launch) { run_on_host(attention, launch); });
}

}  // namespace tutti::cuda
