#include "train/logging/peak_memory.h"

#include <malloc.h>
#include <algorithm>
#include <fstream>
#include "dist/collectives.h"

namespace tutti {
namespace {

int64_t process_status(std::string_view key) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != key) {
  }
  int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

}  // namespace

int64_t resident_memory() {
  malloc_trim(0);
  return process_status("VmRSS:");
}

// Not getrusage's figure, which starts at the size of the process that started this one.
int64_t peak_memory() { return process_status("VmHWM:"); }

int64_t peak_memory_of_any_rank(Communicator& communicator) {
  const Tensor own = Tensor::from<int64_t>({1}, {peak_memory()});
  const Tensor all = all_gather(communicator, own).wait();
  return std::ranges::max(all.elements<int64_t>());
}

}  // namespace tutti
