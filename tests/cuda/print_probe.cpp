// The probe runs once in a process, so each of its tests is a run of this program.

#include <fmt/core.h>

#include <fstream>
#include <iterator>

#include "core/backends/gpu.h"
#include "core/base/error.h"

int main() {
  const int count = tutti::probe_gpus().count;
  std::ifstream maps("/proc/self/maps");
  const std::string libraries{std::istreambuf_iterator<char>(maps), {}};
  fmt::print("{} GPUs, {} cuBLAS: ", count,
             libraries.find("libcublas") == std::string::npos ? "without" : "with");
  try {
    tutti::cuda_backend({.device = 2});
  } catch (const tutti::InputError& error) {
    fmt::print("{}\n", error.what());
  }
}
