#include "io/files/tensor_file.h"

#include <fcntl.h>

#include "core/base/error.h"

namespace tutti {

// Without O_NONBLOCK, opening a pipe would wait for its writer.
TensorFile::TensorFile(const std::filesystem::path& path)
    : file_(std::make_shared<File>(path, O_RDONLY | O_NONBLOCK)),
      written_(last_write_time(file_->lasting_path())) {}

LazyTensor TensorFile::tensor_at(int64_t offset, const TensorType& type) const {
  const auto width = static_cast<int64_t>(size_of(type.dtype));
  return {type, [*this, offset, width](int64_t first, int64_t count, std::byte* out) {
            file_->read_at(offset + (first * width), {out, out + (count * width)});
            if (last_write_time(file_->lasting_path()) == written_) return;
            throw InputError(shown(file_->path()) +
                             " was changed while it was being read; run the same command again");
          }};
}

void write_elements(const LazyTensor& tensor, const Sink& sink) {
  tensor.for_each_chunk([&](int64_t /*first*/, const Tensor& chunk) {
    sink({reinterpret_cast<const char*>(chunk.data()), chunk.type().bytes()});
  });
}

}  // namespace tutti
