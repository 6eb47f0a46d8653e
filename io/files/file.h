#pragma once

// Files whose failures are exceptions that name the path and the cause.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

namespace tutti {

/// A path for a message: one that goes through `File::lasting_path` is given as it is now.
std::string shown(const std::filesystem::path& path);

/// Throws an `IoError` that reads "cannot ACTION PATH: CAUSE", with a remedy where one is known.
/// A lack of memory is no fault of the file's, and is an `OutOfMemoryError`.
[[noreturn]] void throw_io_error(std::string_view action, const std::filesystem::path& path,
                                 std::error_code cause);

/// Who may read a new file: whoever the umask lets, or its owner alone.
enum class Access : bool { usual, owner };

/// An open file or folder. It buffers nothing, and every failure is an `IoError`.
class File {
 public:
  /// Takes the flags of open(2). Child processes do not inherit the file.
  File(std::filesystem::path path, int flags, Access access = Access::usual);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  int descriptor() const { return descriptor_; }
  const std::filesystem::path& path() const { return path_; }
  /// A path that leads this process here while the file is open, even after it is moved.
  std::filesystem::path lasting_path() const;
  /// Reads up to `limit` bytes, and fewer only at the end of the file.
  std::string read(size_t limit) const;
  /// Reads exactly so many bytes from a place. Many threads may call this at once.
  std::string read_at(int64_t offset, int64_t size) const;
  void read_at(int64_t offset, std::span<std::byte> content) const;
  /// Throws unless this is a regular file.
  int64_t size() const;
  void write(std::string_view bytes) const;
  /// Returns once all that was written would survive a power cut.
  void sync() const;
  /// Throws for the system call that has just failed on this file.
  [[noreturn]] void fail(std::string_view action) const;

 private:
  std::filesystem::path path_;
  int descriptor_;
};

/// Read-only bytes that stay valid as long as any copy of this.
struct SharedBytes {
  std::shared_ptr<const char> memory;
  size_t size = 0;

  std::string_view view() const { return {memory.get(), size}; }
  SharedBytes from(size_t offset) const {
    return {.memory = {memory, memory.get() + offset}, .size = size - offset};
  }
};

/// New bytes, which are not set until `fill` writes them.
SharedBytes make_bytes(size_t size, const std::function<void(char*)>& fill);

/// Maps a whole file into memory. Pages are read on first use, and shared between processes.
SharedBytes map_file(const std::filesystem::path& path);

/// Whether a name ends so, such as in ".onnx", ignoring case.
bool has_extension(const std::filesystem::path& path, const char* extension);

/// A text that changes when a file or folder is moved or written to, or comes or goes.
std::string file_stamp(const std::filesystem::path& path);

/// The content of a file or pipe, or its first `limit` bytes.
std::string read_file(const std::filesystem::path& path, size_t limit = SIZE_MAX);

/// Removes the first line from a text and returns it. A line ends with LF, CR LF or CR.
std::string_view take_line(std::string_view& text);

/// Takes the next bytes of a file that is being written.
using Sink = std::function<void(std::string_view)>;
/// Makes the content of a file, a piece at a time.
using Content = std::function<void(const Sink&)>;

/// Writes the pieces one after another, and waits until they are on the disk.
void write_file(const std::filesystem::path& path, std::span<const std::string_view> pieces,
                Access access = Access::usual);

/// Gives a file or folder the owner, mode and access control list of one that it is to replace, if
/// that exists. So it does for the files that both folders have.
void keep_permissions(const std::filesystem::path& from, const std::filesystem::path& to);

/// Creates or replaces a file so that a reader, a crash or a full disk finds either the old
/// content or the whole new one. A file that is replaced keeps its permissions.
void write_file_atomically(const std::filesystem::path& path, std::string_view content,
                           Access access = Access::usual);
void write_file_atomically(const std::filesystem::path& path, const Content& content,
                           Access access = Access::usual);

/// Deletes what killed calls of `write_file_atomically` left in a folder that nobody else writes.
void remove_partial_files(const std::filesystem::path& folder);

/// Waits until the names that were added to or removed from a folder are on the disk.
void sync_folder(const std::filesystem::path& folder);

}  // namespace tutti
