// Makes tutti_with_probes meet a cluster's file system, as its environment says.

#include <fcntl.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <thread>

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved.

/// FLOCK=absent is a file system without it, and FLOCK=local one where no other host sees it.
extern "C" int flock(int file, int operation) noexcept {
  const char* kind = std::getenv("FLOCK");
  if (kind == nullptr) return static_cast<int>(syscall(SYS_flock, file, operation));
  errno = ENOSYS;
  return std::string_view(kind) == "absent" ? -1 : 0;
}

/// NFS keeps a deleted file that is open elsewhere under such a name, and will not remove that.
extern "C" int unlinkat(int folder, const char* path, int flags) noexcept {
  if (std::string_view(path).find(".nfs") == std::string_view::npos)
    return static_cast<int>(syscall(SYS_unlinkat, folder, path, flags));
  errno = EBUSY;
  return -1;
}

extern "C" int remove(const char* path) noexcept {
  if (unlinkat(AT_FDCWD, path, 0) == 0) return 0;
  return errno == EISDIR ? rmdir(path) : -1;
}

/// The first flush after the file SLOW_ONCE appears takes longer than mpirun would wait.
extern "C" int fsync(int file) {
  if (const char* mark = std::getenv("SLOW_ONCE"); mark != nullptr && unlink(mark) == 0)
    std::this_thread::sleep_for(std::chrono::seconds(3));
  return static_cast<int>(syscall(SYS_fsync, file));
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
