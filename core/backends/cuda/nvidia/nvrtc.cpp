#include "core/backends/cuda/nvidia/nvrtc.h"

#include <fmt/format.h>
#include <nvrtc.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <future>

#include "core/base/error.h"

namespace tutti::cuda {
namespace {

void check(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) throw Error(fmt::format("NVRTC: {}", nvrtcGetErrorString(result)));
}

std::string compile(const std::string& source, std::span<const char* const> options) {
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program,
                                                                            nvrtcDestroyProgram);
  size_t size = 0;
  if (nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data()) !=
      NVRTC_SUCCESS) {
    check(nvrtcGetProgramLogSize(program, &size));
    std::string log(size, '\0');
    check(nvrtcGetProgramLog(program, log.data()));
    throw Error(fmt::format("NVRTC cannot compile a kernel with {}:\n{}", fmt::join(options, " "),
                            log.c_str()));
  }
  check(nvrtcGetCUBINSize(program, &size));
  std::string cubin(size, '\0');
  check(nvrtcGetCUBIN(program, cubin.data()));
  return cubin;
}

std::string version() {
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor));
  return fmt::format("{}.{}", major, minor);
}

}  // namespace

void require_architecture(int architecture, std::string_view gpu) {
  int count = 0;
  check(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  check(nvrtcGetSupportedArchs(known.data()));
  if (std::ranges::binary_search(known, architecture)) return;
  throw InputError(fmt::format(
      "CUDA {} cannot compile for {}; build and run tutti with {} toolkit, or set device to cpu",
      version(), gpu, architecture < known.front() ? "an older" : "a newer"));
}

std::string compile_cubin(const std::string& kernels, int architecture, const DiskCache& cache) {
  const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture);
  // A fused multiply-add (FMA) does not round its product. A value would then depend on which loop
  // it lands in: two ranks could update one weight differently, and x * s - max(x * s) could exceed
  // 0.
  const std::array options{target.c_str(), "--std=c++17", "--fmad=false",
                           "--device-as-default-execution-space", "--disable-warnings"};
  const std::string source = prelude() + kernels;
  return cache.fetch(fmt::format("NVRTC {} {}\n{}", version(), fmt::join(options, " "), source),
                     [&] { return compile(source, options); });
}

std::vector<std::string> compile_in_batches(std::span<const KernelSource> kernels, int architecture,
                                            const DiskCache& cache) {
  std::vector<std::string> batches((kernels.size() + kKernelsInABatch - 1) / kKernelsInABatch);
  for (size_t i = 0; i < kernels.size(); ++i) batches[i / kKernelsInABatch] += kernels[i].text;
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < batches.size(); i = next++)
      batches[i] = compile_cubin(batches[i], architecture, cache);
  };
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof cores, &cores);
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min<size_t>(CPU_COUNT(&cores), batches.size()))
    helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
  return batches;
}

}  // namespace tutti::cuda
