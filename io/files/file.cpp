#include "io/files/file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "core/base/error.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPartial = ".partial";
constexpr std::string_view kOpenFiles = "/proc/self/fd/";

std::error_code last_error() { return {errno, std::generic_category()}; }

/// Gives a new file the owner, mode and access control list of the one that it is to replace. If
/// the group or the list cannot be kept, the mode's bits for them would let other people in.
void copy_permissions(const fs::path& from, const struct stat& old, const File& to) {
  constexpr const char* kAcl = "system.posix_acl_access";
  bool keeps_group = ::fchown(to.descriptor(), old.st_uid, old.st_gid) == 0 ||
                     ::fchown(to.descriptor(), static_cast<uid_t>(-1), old.st_gid) == 0;
  std::string acl(std::max<ssize_t>(::getxattr(from.c_str(), kAcl, nullptr, 0), 0), '\0');
  if (acl.empty()) {
    ::fremovexattr(to.descriptor(), kAcl);  // It may have inherited its folder's.
  } else {
    keeps_group &= ::getxattr(from.c_str(), kAcl, acl.data(), acl.size()) == std::ssize(acl) &&
                   ::fsetxattr(to.descriptor(), kAcl, acl.data(), acl.size(), 0) == 0;
  }
  const mode_t kept = S_ISDIR(old.st_mode) ? 07777 : 0777;
  ::fchmod(to.descriptor(), old.st_mode & (keeps_group ? kept : kept & 0707));
}

}  // namespace

std::string shown(const fs::path& path) {
  const std::string& text = path.native();
  if (!text.starts_with(kOpenFiles)) return text;
  const auto next_slash = [&](size_t from) { return std::min(text.find('/', from), text.size()); };
  size_t end = next_slash(kOpenFiles.size());
  std::error_code closed;
  const fs::path target = fs::read_symlink(text.substr(0, end), closed);
  if (closed) return text;
  // A link from the folder to itself, such as a fence, adds nothing.
  if (fs::read_symlink(text.substr(0, next_slash(end + 1)), closed) == ".")
    end = next_slash(end + 1);
  return target.native() + text.substr(end);
}

void throw_io_error(std::string_view action, const fs::path& path, std::error_code cause) {
  const std::string message = fmt::format("cannot {} {}: {}", action, shown(path), cause.message());
  if (cause.value() == ENOMEM) throw OutOfMemoryError(message, 0, 0);
  const bool is_full = cause.value() == ENOSPC || cause.value() == EDQUOT;
  throw IoError(message + (is_full ? "; free some space and run the command again" : ""));
}

File::File(fs::path path, int flags, Access access)
    : path_(std::move(path)),
      descriptor_(::open(path_.c_str(), flags | O_CLOEXEC, access == Access::owner ? 0600 : 0666)) {
  if (descriptor_ < 0) fail("open");
}

File::~File() { ::close(descriptor_); }

fs::path File::lasting_path() const { return fmt::format("{}{}", kOpenFiles, descriptor_); }

std::string File::read(size_t limit) const {
  std::string content;
  std::array<char, 16384> buffer{};
  while (content.size() < limit) {
    const ssize_t count =
        ::read(descriptor_, buffer.data(), std::min(buffer.size(), limit - content.size()));
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail("read");
    if (count > 0) content.append(buffer.data(), count);
  }
  return content;
}

std::string File::read_at(int64_t offset, int64_t size) const {
  std::string content(size, '\0');
  read_at(offset, std::as_writable_bytes(std::span(content)));
  return content;
}

void File::read_at(int64_t offset, std::span<std::byte> content) const {
  for (int64_t done = 0; done < std::ssize(content);) {
    const ssize_t count =
        ::pread(descriptor_, &content[done], content.size() - done, offset + done);
    if (count == 0)
      throw IoError(fmt::format("cannot read {}: it has become shorter", shown(path_)));
    if (count < 0 && errno != EINTR) fail("read");
    if (count > 0) done += count;
  }
}

int64_t File::size() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) fail("read");
  if (!S_ISREG(status.st_mode))
    throw IoError(fmt::format("cannot read {}: it is not a regular file", path_.string()));
  return status.st_size;
}

void File::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail("write");
    if (count > 0) bytes.remove_prefix(count);
  }
}

void File::sync() const {
  // EINVAL comes from a file system that has nothing to wait for, as some say of folders.
  if (::fsync(descriptor_) != 0 && errno != EINVAL) fail("write");
}

void File::fail(std::string_view action) const { throw_io_error(action, path_, last_error()); }

SharedBytes make_bytes(size_t size, const std::function<void(char*)>& fill) {
  const std::shared_ptr<char[]> memory = std::make_unique_for_overwrite<char[]>(size);
  fill(memory.get());
  return {.memory = {memory, memory.get()}, .size = size};
}

SharedBytes map_file(const fs::path& path) {
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  const File file(path, O_RDONLY | O_NONBLOCK);
  const auto size = static_cast<size_t>(file.size());
  if (size == 0) return {};
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (start == MAP_FAILED) file.fail("map");
  const auto unmap = [start, size](const char*) { ::munmap(start, size); };
  return {.memory = {static_cast<const char*>(start), unmap}, .size = size};
}

std::string file_stamp(const fs::path& path) {
  std::error_code missing;
  return fmt::format("{} {}\n", path.string(),
                     fs::last_write_time(path, missing).time_since_epoch().count());
}

std::string read_file(const fs::path& path, size_t limit) {
  return File(path, O_RDONLY).read(limit);
}

bool has_extension(const fs::path& path, const char* extension) {
  return ::strcasecmp(path.extension().c_str(), extension) == 0;
}

std::string_view take_line(std::string_view& text) {
  const auto* end = std::ranges::find_if(text, [](char c) { return c == '\n' || c == '\r'; });
  const std::string_view line(text.begin(), end);
  text.remove_prefix(line.size());
  if (text.starts_with('\r')) text.remove_prefix(1);
  if (text.starts_with('\n')) text.remove_prefix(1);
  return line;
}

void write_file(const fs::path& path, std::span<const std::string_view> pieces, Access access) {
  const File file(path, O_WRONLY | O_CREAT | O_TRUNC, access);
  for (const std::string_view piece : pieces) file.write(piece);
  file.sync();
}

void keep_permissions(const fs::path& from, const fs::path& to) {
  struct stat old{};
  if (::stat(from.c_str(), &old) != 0) return;
  copy_permissions(from, old, File(to, O_RDONLY));
  if (!fs::is_directory(to)) return;
  for (const fs::path& file : fs::directory_iterator(to))
    keep_permissions(from / file.filename(), file);
}

void write_file_atomically(const fs::path& path, std::string_view content, Access access) {
  write_file_atomically(path, [content](const Sink& sink) { sink(content); }, access);
}

void write_file_atomically(const fs::path& path, const Content& content, Access access) {
  std::error_code error;
  const fs::path folder = fs::absolute(path).parent_path();
  if (!fs::is_directory(folder, error)) {
    throw IoError(
        fmt::format("cannot write {}: there is no folder {}", shown(path), shown(folder)));
  }
  // Renaming would put a file in the place of a device, such as /dev/null.
  struct stat old{};
  const bool replaces = ::stat(path.c_str(), &old) == 0;
  if (replaces && !S_ISREG(old.st_mode))
    throw IoError(fmt::format("cannot write {}: it is not a regular file", shown(path)));
  const fs::path partial =
      folder / fmt::format(".{}.{}{}", path.filename().string(), ::getpid(), kPartial);
  try {
    const File file(partial, O_WRONLY | O_CREAT | O_TRUNC, replaces ? Access::owner : access);
    content([&](std::string_view bytes) { file.write(bytes); });
    file.sync();
    if (replaces && access == Access::usual) copy_permissions(path, old, file);
    if (::rename(partial.c_str(), path.c_str()) != 0) throw_io_error("replace", path, last_error());
  } catch (const std::exception&) {
    fs::remove(partial, error);
    throw;
  }
  sync_folder(folder);
}

void remove_partial_files(const fs::path& folder) {
  std::error_code ignored;  // What stays costs only space.
  for (const fs::path& path : fs::directory_iterator(folder, ignored)) {
    if (path.filename().string().starts_with('.') && path.extension() == kPartial) {
      fs::remove(path, ignored);
    }
  }
}

void sync_folder(const fs::path& folder) { File(folder, O_RDONLY | O_DIRECTORY).sync(); }

}  // namespace tutti
