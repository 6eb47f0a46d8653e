#pragma once

// Tensors inside files, read and written a range at a time. They are not mapped, since every page
// that is touched would then count as the process's memory.

#include "core/graph/lazy_tensor.h"
#include "io/files/file.h"

namespace tutti {

/// A file that stays open for as long as any of its tensors lives, so it may be deleted meanwhile.
class TensorFile {
 public:
  explicit TensorFile(const std::filesystem::path& path);

  const File& file() const { return *file_; }
  /// Reading it throws an `InputError` if the file has been written to since it was opened.
  LazyTensor tensor_at(int64_t offset, const TensorType& type) const;

 private:
  std::shared_ptr<const File> file_;
  std::filesystem::file_time_type written_;
};

/// Its elements in row-major order.
void write_elements(const LazyTensor& tensor, const Sink& sink);

}  // namespace tutti
