#include "core/runtime/transfer.h"

#include "core/base/error.h"

namespace tutti {

Tensor staging_tensor(const TensorType& type, Backend& backend) {
  return Tensor::wrap(type, row_major(type.shape), backend.allocate_staging(type.bytes()));
}

Uploader::Uploader(Backend& backend) : backend_(&backend), stream_(backend.make_stream()) {
  for (Slot& slot : slots_) {
    slot.filled = backend.make_event();
    slot.consumed = backend.make_event();
  }
}

const Tensors& Uploader::upload(const Tensors& staged) {
  if (backend_->is_host()) return staged;
  const Slot& previous = slots_[turn_];
  turn_ = 1 - turn_;
  Slot& slot = slots_[turn_];
  backend_->stream().record(*previous.consumed);

  Tensors& buffers = slot.buffers[types_of(staged)];
  stream_->wait(*slot.consumed);
  for (size_t i = 0; i < staged.size(); ++i) {
    if (i == buffers.size()) buffers.push_back(Tensor::empty(staged[i].type(), *backend_));
    stream_->copy(buffers[i].data(), staged[i].data(), staged[i].type().bytes());
  }
  stream_->record(*slot.filled);
  backend_->stream().wait(*slot.filled);
  previous.filled->synchronize();
  return buffers;
}

Readback::Readback(const TensorType& type, Backend& backend) : backend_(&backend) {
  for (Tensor& copy : copies_) copy = staging_tensor(type, backend);
  for (std::unique_ptr<Event>& event : arrived_) event = backend.make_event();
}

void Readback::post(const Tensor& tensor) {
  const size_t slot = posted_ % kCapacity;
  if (size() == kCapacity || tensor.type() != copies_[slot].type()) {
    throw Error("a read-back was posted to a full queue, or with another type");
  }
  backend_->stream().copy(copies_[slot].data(), tensor.data(), tensor.type().bytes());
  backend_->stream().record(*arrived_[slot]);
  ++posted_;
}

const Tensor& Readback::take() {
  if (size() == 0) throw Error("no read-back is in flight");
  const size_t slot = taken_++ % kCapacity;
  arrived_[slot]->synchronize();
  return copies_[slot];
}

}  // namespace tutti
