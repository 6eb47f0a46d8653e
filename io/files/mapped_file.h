#pragma once

// Files of data that are mapped for as long as a job runs. Reading a mapped page past the end of a
// file that has been truncated raises SIGBUS. Here it gives zeros instead, and marks the file, so
// that a reader pays one load to turn the crash into an error that names it.

#include <atomic>
#include <filesystem>
#include <memory>

#include "io/files/file.h"

namespace tutti {

struct MappedFile {
  std::filesystem::path path;
  SharedBytes bytes;
  std::shared_ptr<const std::atomic<bool>> is_cut;  ///< Null if the bytes are not mapped.

  /// Throws an `InputError` if any read so far has met a page that was gone. Call it after reading.
  void require_whole() const {
    if (is_cut != nullptr && is_cut->load(std::memory_order_relaxed)) throw_cut();
  }

  /// Lets go of the pages in and around a range that has been read, which would otherwise count as
  /// the process's memory. They are mapped again when they are next read.
  void release(size_t offset, size_t size) const;

 private:
  [[noreturn]] void throw_cut() const;
};

/// Throws an `IoError` if the file cannot be read.
MappedFile map_data_file(const std::filesystem::path& path);

}  // namespace tutti
