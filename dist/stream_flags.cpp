#include "dist/stream_flags.h"

#include "core/runtime/transfer.h"

namespace tutti {

StreamFlags::StreamFlags(int count, Backend& backend)
    : values_(Tensor::from<int32_t>({2}, {lowered, raised}).to(backend)),
      staged_(staging_tensor({DType::int32, {count}}, backend)),
      words_(staged_.elements<int32_t>()) {
  std::ranges::fill(words_, lowered);
}

void StreamFlags::set(int index, Value value, Stream& stream) const {
  stream.copy(&words_[index], values_.data() + (value * sizeof(int32_t)), sizeof(int32_t));
}

}  // namespace tutti
