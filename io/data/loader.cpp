#include "io/data/loader.h"

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <exception>
#include <map>
#include <mutex>
#include <thread>

#include "core/base/profile.h"

namespace tutti {
namespace {

/// The batch that the caller got last, and the one before it.
constexpr int64_t kHeld = 2;

TensorType batched(TensorType type, int64_t size) {
  type.shape.insert(type.shape.begin(), size);
  return type;
}

Tensor view(const TensorType& sample, int64_t size, const Memory& memory) {
  const TensorType type = batched(sample, size);
  return Tensor::wrap(type, row_major(type.shape), memory);
}

/// Buffers for one micro-batch.
class Buffer {
 public:
  Buffer(const Pipeline& pipeline, int64_t capacity, const Dealer* dealer, Backend& backend)
      : pipeline_(pipeline),
        weights_(backend.allocate_staging(capacity * sizeof(float))),
        rows_(pipeline.fields().size()),
        scratch_(pipeline.make_scratch()) {
    for (const Field& field : pipeline.fields()) {
      memories_.push_back(backend.allocate_staging(
          field.is_packed ? dealer->room_for(field.type.count()) * sizeof(int64_t)
                          : batched(field.type, capacity).bytes()));
    }
  }

  // A sample is always loaded with all its padding. What the batch has no use for spills into the
  // next row, which is loaded after it.
  void fill(const Sampler& sampler, int64_t step, Slice slice) {
    const int64_t epoch = sampler.epoch_of(step);
    slice_ = slice;
    length_ = sampler.padded_length(step).value_or(0);
    for (int64_t i = 0; i < slice.size; ++i) {
      for (size_t field = 0; field < rows_.size(); ++field)
        rows_[field] = memories_[field].get() + (i * row_bytes(pipeline_.fields()[field]));
      reinterpret_cast<float*>(weights_.get())[i] =
          pipeline_.load(sampler.sample(step, slice.first + i), epoch, rows_, scratch_);
      for (size_t field = 0; field < rows_.size(); ++field) {
        const Field& own = pipeline_.fields()[field];
        if (own.pads_in_front)
          std::memmove(rows_[field], rows_[field] + own.type.bytes() - row_bytes(own),
                       row_bytes(own));
      }
    }
  }

  void pack(const Dealer& dealer, const Dealer::Hand& hand, int64_t epoch) {
    slice_ = {0, dealer.most_samples()};
    length_ = hand.length;
    const std::span weights(reinterpret_cast<float*>(weights_.get()), slice_.size);
    std::ranges::fill(weights, 0);
    int64_t filled = 0;
    const auto move_on = [&](int64_t tokens) {
      filled += tokens;
      for (size_t field = 0; field < rows_.size(); ++field)
        rows_[field] = memories_[field].get() + (filled * sizeof(int64_t));
    };
    move_on(0);
    for (size_t taken = 0; const int64_t sample : hand.samples) {
      if (pipeline_.load(sample, epoch, rows_, scratch_) == 0) continue;
      weights[taken++] = 1;
      move_on(pipeline_.dataset().token_count(sample));
    }
    write_packed_padding(rows_, length_ - filled);
  }

  const Batch& batch() {
    const auto [found, is_new] = views_.try_emplace({slice_.size, length_});
    if (is_new) found->second = make_views(slice_.size);
    found->second.first_sample = slice_.first;
    return found->second;
  }

 private:
  bool is_cut(const Field& field) const { return field.is_padded && length_ > 0; }
  size_t row_bytes(const Field& field) const {
    return is_cut(field) ? field.type.bytes() / field.type.shape[0] * length_ : field.type.bytes();
  }

  Batch make_views(int64_t size) const {
    Batch batch = {.weights = view({DType::float32, {}}, size, weights_), .size = size};
    for (size_t i = 0; i < memories_.size(); ++i) {
      const Field& field = pipeline_.fields()[i];
      TensorType type = field.type;
      if (is_cut(field) || field.is_packed) type.shape[0] = length_;
      (field.role == Field::Role::input ? batch.inputs : batch.targets)
          .push_back(view(type, field.is_packed ? 1 : size, memories_[i]));
    }
    return batch;
  }

  const Pipeline& pipeline_;
  Memory weights_;
  std::vector<Memory> memories_;
  std::vector<std::byte*> rows_;
  Pipeline::Scratch scratch_;
  Slice slice_;
  int64_t length_ = 0;
  std::map<std::pair<int64_t, int64_t>, Batch> views_;  ///< By size and length.
};

}  // namespace

/// Micro-batches are numbered from 0 by tickets, and ticket t is loaded into slot t % slots. There
/// is a slot for each worker and for each batch that the caller may still hold.
class Loader::Ring {
 public:
  Ring(Pipeline pipeline, const Sampler& sampler, const Plan& plan, Backend& backend)
      : pipeline_(std::move(pipeline)), sampler_(sampler), plan_(plan) {
    const int64_t largest = plan.dealer
                                ? plan.dealer->most_samples()
                                : micro_batch_slice(sampler.batch_size(0), plan.shard, 0).size;
    for (int i = 0; i < kHeld + plan.workers; ++i) {
      slots_.push_back(
          {.buffer = Buffer(pipeline_, std::max<int64_t>(largest, 1), plan.dealer.get(), backend)});
    }
    for (int i = 0; i < plan.workers; ++i) {
      workers_.emplace_back([this](const std::stop_token& stop) { work(stop); });
    }
  }

  const Batch& next() {
    // A step's only micro-batch is still at hand for its later passes. Several are loaded again.
    if (plan_.shard.micro_batches > 1 || calls_++ % plan_.passes == 0) latest_ = &take();
    return *latest_;
  }

 private:
  const Batch& take() {
    std::unique_lock lock(mutex_);
    const int64_t ticket = handed_out_++;
    Slot& slot = slot_of(ticket);
    if (workers_.empty()) {
      load(ticket);
    } else {
      freed_.notify_one();
      loaded_.wait(lock, [&] { return slot.loaded_ticket == ticket; });
    }
    if (slot.failure) std::rethrow_exception(slot.failure);
    return slot.buffer.batch();
  }

  struct Slot {
    Buffer buffer;
    std::exception_ptr failure;
    int64_t loaded_ticket = -1;
  };

  Slot& slot_of(int64_t ticket) { return slots_[ticket % slots_.size()]; }

  void load(int64_t ticket) {
    const BatchShard& shard = plan_.shard;
    const int loads_per_step = shard.micro_batches == 1 ? 1 : shard.micro_batches * plan_.passes;
    const int64_t step = plan_.first_step + (ticket / loads_per_step);
    const auto micro_batch = static_cast<int>(ticket % shard.micro_batches);
    Slot& slot = slot_of(ticket);
    slot.failure = nullptr;
    try {
      if (const Dealer* dealer = plan_.dealer.get())
        return slot.buffer.pack(*dealer, dealer->deal(step, shard.rank, micro_batch),
                                sampler_.epoch_of(step));
      slot.buffer.fill(sampler_, step,
                       micro_batch_slice(sampler_.batch_size(step), shard, micro_batch));
    } catch (...) {
      slot.failure = std::current_exception();
    }
  }

  void work(const std::stop_token& stop) {
    const auto has_free_slot = [&] { return claimed_ < handed_out_ + plan_.workers; };
    std::unique_lock lock(mutex_);
    while (freed_.wait(lock, stop, has_free_slot) && !stop.stop_requested()) {
      const int64_t ticket = claimed_++;
      lock.unlock();
      {
        const Timed loading(Span::Kind::loading, "load a batch");
        load(ticket);
      }
      lock.lock();
      slot_of(ticket).loaded_ticket = ticket;
      loaded_.notify_one();
    }
  }

  const Pipeline pipeline_;
  const Sampler sampler_;
  const Plan plan_;
  std::vector<Slot> slots_;
  const Batch* latest_ = nullptr;
  int64_t calls_ = 0;

  std::mutex mutex_;
  std::condition_variable_any freed_;
  std::condition_variable loaded_;
  int64_t claimed_ = 0;
  int64_t handed_out_ = 0;
  std::vector<std::jthread> workers_;  ///< Last, so that they stop before the rest is destroyed.
};

Loader::Loader(Pipeline pipeline, const Sampler& sampler, const Plan& plan, Backend& backend)
    : ring_(std::make_unique<Ring>(std::move(pipeline), sampler, plan, backend)) {}

Loader::~Loader() = default;
Loader::Loader(Loader&&) noexcept = default;
Loader& Loader::operator=(Loader&&) noexcept = default;

const Batch& Loader::next() { return ring_->next(); }

}  // namespace tutti
