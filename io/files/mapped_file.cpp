#include "io/files/mapped_file.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <csignal>
#include <mutex>
#include <vector>

#include <algorithm>
#include "core/base/error.h"

namespace tutti {
namespace {

/// A signal handler can take no lock, so mappings are a list that only grows. Its nodes are reused.
struct Mapping {
  std::atomic<const char*> start = nullptr;
  std::atomic<size_t> size = 0;  ///< 0 while the node is free.
  std::atomic<bool> is_cut = false;
  Mapping* next = nullptr;
};

class Mappings {
 public:
  /// It is never destroyed, since a thread may read to the very end.
  static Mappings& all() {
    static Mappings& mappings = *new Mappings;
    return mappings;
  }

  Mapping* add(std::string_view bytes) {
    const std::scoped_lock lock(mutex_);
    if (free_.empty()) free_.push_back(first_ = new Mapping{.next = first_});
    Mapping* mapping = free_.back();
    free_.pop_back();
    mapping->is_cut = false;
    mapping->start = bytes.data();
    mapping->size = bytes.size();
    // Each time, since a program may have put its own handler in the place of this one.
    struct sigaction action{};
    sigaction(SIGBUS, nullptr, &action);
    if (action.sa_sigaction == on_bus_error) return mapping;
    earlier_ = action;
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGBUS, &action, nullptr);
    return mapping;
  }

  void remove(Mapping* mapping) {
    const std::scoped_lock lock(mutex_);
    mapping->size = 0;
    free_.push_back(mapping);
  }

 private:
  static void on_bus_error(int signal, siginfo_t* cause, void* /*context*/) {
    const auto address = reinterpret_cast<uintptr_t>(cause->si_addr);
    for (Mapping* mapping = all().first_; mapping != nullptr; mapping = mapping->next) {
      const size_t size = mapping->size;
      const char* start = mapping->start;
      if (cause->si_code != BUS_ADRERR || address - reinterpret_cast<uintptr_t>(start) >= size)
        continue;
      mapping->is_cut = true;
      // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): mmap takes the address as void*.
      if (mmap(const_cast<char*>(start), size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
               -1, 0) != MAP_FAILED)
        return;
    }
    sigaction(signal, &all().earlier_, nullptr);
    std::ignore = std::raise(signal);
  }

  std::mutex mutex_;
  std::atomic<Mapping*> first_ = nullptr;
  std::vector<Mapping*> free_;
  struct sigaction earlier_{};
};

}  // namespace

void MappedFile::throw_cut() const {
  throw InputError(
      fmt::format("{} was cut short while it was being read, or its disk has failed; restore it, "
                  "and run the same command again",
                  path.string()));
}

void MappedFile::release(size_t offset, size_t size) const {
  // A fault may map as much as a huge page.
  constexpr size_t kReach = size_t{2} << 20;
  if (is_cut == nullptr) return;
  const size_t first = offset / kReach * kReach;
  const size_t end = std::min(bytes.size, (((offset + size) / kReach) + 1) * kReach);
  madvise(const_cast<char*>(bytes.memory.get()) + first, end - first, MADV_DONTNEED);
}

MappedFile map_data_file(const std::filesystem::path& path) {
  const SharedBytes bytes = map_file(path);
  if (bytes.size == 0) return {path};
  // The deleter holds the bytes, so they are unmapped only after the handler has forgotten them.
  const std::shared_ptr<Mapping> mapping(Mappings::all().add(bytes.view()),
                                         [bytes](Mapping* own) { Mappings::all().remove(own); });
  return {path, {{mapping, bytes.memory.get()}, bytes.size}, {mapping, &mapping->is_cut}};
}

}  // namespace tutti
