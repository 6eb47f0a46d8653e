#include "core/backends/cuda/backend.h"

#include <fmt/core.h>

#include <array>
#include <atomic>

#include <algorithm>
#include "core/backends/cuda/kernels/kernels.h"
#include "core/backends/cuda/kernels/loop_plan.h"
#include "core/base/error.h"
#include "core/graph/context.h"

namespace tutti::cuda {

/// As in the prelude. A kernel cannot throw, so it records the fault in the host's memory.
struct Fault {
  int64_t index = 0;
  int64_t size = 0;
  std::atomic<int64_t> is_set = 0;
};

namespace {

void throw_if_set(Fault& fault) {
  if (fault.is_set.exchange(0) == 0) return;
  throw Error(fmt::format("gather or scatter: index {} is outside an axis of size {}", fault.index,
                          fault.size));
}

struct CudaEvent final : Event {
  CudaEvent(std::shared_ptr<Driver> owner, std::shared_ptr<Fault> note)
      : driver(std::move(owner)), fault(std::move(note)), handle(driver->make_event()) {}

  void synchronize() override {
    driver->synchronize_event(handle.get());
    throw_if_set(*fault);
  }

  std::shared_ptr<Driver> driver;
  std::shared_ptr<Fault> fault;
  Handle handle;
};

struct CudaStream final : Stream {
  CudaStream(std::shared_ptr<Driver> owner, std::shared_ptr<Fault> note, bool is_urgent)
      : driver(std::move(owner)), fault(std::move(note)), handle(driver->make_stream(is_urgent)) {}

  void copy(void* to, const void* from, size_t bytes) override {
    if (bytes > 0 && to != from) driver->copy(to, from, bytes, handle.get());
  }
  void record(Event& event) override {
    driver->record(dynamic_cast<CudaEvent&>(event).handle.get(), handle.get());
  }
  void wait(Event& event) override {
    if (const auto* own = dynamic_cast<CudaEvent*>(&event)) {
      driver->wait(own->handle.get(), handle.get());
    } else {
      event.synchronize();
    }
  }
  void synchronize() override {
    driver->synchronize_stream(handle.get());
    throw_if_set(*fault);
  }

  std::shared_ptr<Driver> driver;
  std::shared_ptr<Fault> fault;
  Handle handle;
};

std::shared_ptr<Fault> make_fault(const Memory& pinned) {
  return {pinned, new (pinned.get()) Fault};
}

template <typename Problem>
std::optional<LibraryKernel> cached(std::map<Problem, std::optional<LibraryKernel>>& plans,
                                    const Problem& problem, auto& binder, const auto&... more) {
  auto found = plans.find(problem);
  if (found == plans.end()) found = plans.emplace(problem, binder.bind(problem, more...)).first;
  return found->second;
}

}  // namespace

void* native_stream(Stream& stream) { return dynamic_cast<CudaStream&>(stream).handle.get(); }

CudaBackend::CudaBackend(std::shared_ptr<Driver> driver, const CudaOptions& options,
                         DiskCache plans)
    : driver_(std::move(driver)),
      options_(options),
      fault_(make_fault(driver_->allocate_pinned(sizeof(Fault)))),
      stream_(std::make_unique<CudaStream>(driver_, fault_, false)),
      tuner_(*driver_, std::move(plans)) {}

std::string CudaBackend::name() const { return fmt::format("cuda:{}", options_.device); }

Memory CudaBackend::allocate(size_t bytes) {
  if (Memory memory = driver_->allocate(std::max<size_t>(bytes, 1))) return memory;
  const size_t free = driver_->free_memory();
  throw OutOfMemoryError(
      fmt::format("{} is out of memory: {} MiB are needed and {} MiB are free", name(),
                  ceil_div(static_cast<int64_t>(bytes), 1 << 20), free >> 20),
      bytes, free);
}

Memory CudaBackend::allocate_staging(size_t bytes) {
  return driver_->allocate_pinned(std::max<size_t>(bytes, 1));
}

std::unique_ptr<Stream> CudaBackend::make_stream() {
  return std::make_unique<CudaStream>(driver_, fault_, true);
}

std::unique_ptr<Event> CudaBackend::make_event() {
  return std::make_unique<CudaEvent>(driver_, fault_);
}

/// Ops that a vendor's library computes. Any other primitive gets a generated kernel, and any other
/// composite is decomposed.
struct CudaBackend::LibraryEntry {
  bool (*applies)(const Call&);
  void (*choose_layouts)(const CudaBackend&, Call&);
  /// Nothing, if the library has no plan for the call.
  std::optional<LibraryKernel> (*bind)(const CudaBackend&, const Call&);
};

const CudaBackend::LibraryEntry* CudaBackend::library_entry(const Call& call) {
  using Self = const CudaBackend&;
  static constexpr std::array<LibraryEntry, 3> kEntries{
      {{is_gemm, [](Self, Call& own) { choose_gemm_layouts(own); },
        [](Self self, const Call& own) {
          return cached(self.gemms_, gemm_for(own), self.tuner_, own);
        }},
       {is_convolution, [](Self, Call& own) { choose_channels_last(own); },
        [](Self self, const Call& own) {
          return cached(self.convolutions_, convolution_for(own), self.tuner_, own);
        }},
       {is_lowered_attention,
        [](Self self, Call& own) { choose_attention_layouts(own, self.has_plan(own, true)); },
        [](Self self, const Call& own) {
          return cached(self.attentions_, attention_for(own), *self.driver_);
        }}}};
  const auto* found =
      std::ranges::find_if(kEntries, [&](const auto& row) { return row.applies(call); });
  return found != kEntries.end() ? found : nullptr;
}

bool CudaBackend::supports(const Call& call) const {
  // Many small updates to one element would vanish in a 16-bit sum.
  if (is<op::Scatter>(call.op)) return !is_half(call.outputs[0].type.dtype);
  if (is_attention(call)) return masking_for(call).has_value();
  return !is_composite(call.op) || is_lowered_attention(call);
}

std::optional<Masking> CudaBackend::masking_for(const Call& call) const {
  for (const Masking masking : {Masking::native, Masking::as_bias}) {
    if (std::ranges::all_of(lowered_calls(call, masking),
                            [this](const Call& own) { return has_plan(own, false); }))
      return masking;
  }
  return std::nullopt;
}

Tensors CudaBackend::lower(const Call& call, const Tensors& operands) const {
  return lower_attention(call.op, operands, masking_for(call).value());
}

bool CudaBackend::accepts_layouts(const Call& call) const {
  return may_write_views(call) && cached(attentions_, attention_for(call), *driver_).has_value();
}

bool CudaBackend::has_plan(Call call, bool keeps_views) const {
  choose_attention_layouts(call, keeps_views);
  return cached(attentions_, attention_for(call), *driver_).has_value();
}

void CudaBackend::choose_layouts(Call& call) const {
  if (const LibraryEntry* entry = library_entry(call)) return entry->choose_layouts(*this, call);
  if (is<op::Pool, op::PoolGrad>(call.op)) choose_channels_last(call);
}

Kernel CudaBackend::bind(const Call& call) {
  const LibraryEntry* entry = library_entry(call);
  std::optional<LibraryKernel> kernel = entry != nullptr ? entry->bind(*this, call) : std::nullopt;
  if (!kernel) return generated_kernel(call);
  return {[enqueue = std::move(kernel->launch)](const Launch& launch) {
            enqueue(launch, native_stream(*launch.stream));
          },
          kernel->workspace_bytes};
}

std::string CudaBackend::autotune(const std::function<void()>& compile) {
  adopt_tuning({});
  const Handle ends(nullptr, [this](void* /*nothing*/) { tuner_.timing_stream = nullptr; });
  tuner_.timing_stream = native_stream(*stream_);
  compile();
  return tuner_.choices();
}

void CudaBackend::adopt_tuning(const std::string& choices) {
  gemms_.clear();
  convolutions_.clear();
  tuner_.adopt(choices);
}

void CudaBackend::make_counters() {
  // A loop that counts has an input and a result.
  const std::vector<uint32_t> zeros(kBusyBlocks * op::FusedGroup::kMaxOperands / 2);
  counters_ = allocate(zeros.size() * sizeof(uint32_t));
  stream_->copy(counters_.get(), zeros.data(), zeros.size() * sizeof(uint32_t));
  stream_->synchronize();
}

Kernel CudaBackend::generated_kernel(const Call& call) {
  const Recipe recipe = recipe_for(call, options_.deterministic);
  if (recipe.uses_counters && !counters_) make_counters();
  std::vector<std::pair<Handle, int64_t>> stages;
  for (const Stage& stage : recipe.stages) {
    Handle& kernel = kernels_[stage.source.name];
    if (!kernel) kernel = driver_->load(stage.source);
    stages.emplace_back(kernel, stage.blocks);
  }
  return {[this, stages, copies = recipe.starts_with_copy](const Launch& launch) {
            std::array<void*, kMaxArguments> arguments;
            auto* end = std::ranges::copy(launch.inputs, arguments.data()).out;
            end = std::ranges::copy(launch.outputs, end).out;
            *end++ = launch.workspace;
            *end++ = fault_.get();
            *end++ = counters_ ? counters_.get() : launch.workspace;
            const bool is_in_place = copies && launch.inputs[0] == launch.outputs[0];
            for (const auto& [kernel, blocks] : std::span(stages).subspan(is_in_place ? 1 : 0)) {
              driver_->launch(kernel.get(), blocks, {arguments.data(), end},
                              native_stream(*launch.stream));
            }
          },
          recipe.workspace_bytes,
          {},
          std::ssize(stages)};
}

std::function<void()> CudaBackend::capture(const std::function<void()>& enqueue) {
  void* stream = native_stream(*stream_);
  driver_->begin_capture(stream);
  try {
    enqueue();
  } catch (...) {
    const std::exception_ptr cause = std::current_exception();
    try {
      driver_->end_capture(stream);
    } catch (const Error&) {
      std::rethrow_exception(cause);  // This failure is only a consequence of the earlier one.
    }
    throw;
  }
  return [this, stream, graph = driver_->end_capture(stream)] {
    driver_->replay(graph.get(), stream);
  };
}

}  // namespace tutti::cuda
