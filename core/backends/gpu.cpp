#include "core/backends/gpu.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <filesystem>
#include <map>
#include <mutex>

#include "core/backends/nvidia_libraries.h"
#include "core/base/error.h"

namespace tutti {
namespace {

#ifdef TUTTI_CUDA_MAJOR
constexpr int kCudaMajor = TUTTI_CUDA_MAJOR;
#else
constexpr int kCudaMajor = 0;
#endif

// Values of the driver's CUresult.
constexpr int kStubLibrary = 34;
constexpr int kNoDevice = 100;

template <typename... Arguments>
int call_driver(void* driver, const char* name, Arguments... arguments) {
  void* function = dlsym(driver, name);
  if (function == nullptr) throw Error(fmt::format("NVIDIA's driver is broken: it lacks {}", name));
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

int count_devices() {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == nullptr) throw Error("there is no NVIDIA driver (libcuda.so.1 cannot be loaded)");

  int count = 0;
  int status = call_driver(driver, "cuInit", 0U);
  if (status == 0) status = call_driver(driver, "cuDeviceGetCount", &count);
  if (status == kStubLibrary) {
    throw Error(
        "there is no NVIDIA driver (libcuda.so.1 is the toolkit's stub); "
        "take the folder 'stubs' out of LD_LIBRARY_PATH");
  }
  if (status != 0 && status != kNoDevice) {
    const char* reason = nullptr;
    call_driver(driver, "cuGetErrorString", status, &reason);
    throw Error(fmt::format("NVIDIA's driver does not start: {} (error {}); check nvidia-smi",
                            reason != nullptr ? reason : "no reason given", status));
  }
  if (count == 0) {
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    throw Error(visible == nullptr
                    ? "NVIDIA's driver sees no GPU"
                    : fmt::format("no GPU is visible: CUDA_VISIBLE_DEVICES is '{}'", visible));
  }

  // Kernels are compiled to machine code, which any driver of the same major version runs.
  int version = 0;
  call_driver(driver, "cuDriverGetVersion", &version);
  if (version / 1000 < kCudaMajor) {
    throw Error(fmt::format(
        "NVIDIA's driver is too old: it supports CUDA {}.{}, and this build needs CUDA {}.0; "
        "update the driver, or build tutti with an older toolkit",
        version / 1000, version % 1000 / 10, kCudaMajor));
  }
  return count;
}

/// The module is beside this library, wherever both have been moved.
std::filesystem::path module_path() {
  Dl_info self{};
  dladdr(&kCudaMajor, &self);
  return std::filesystem::path(self.dli_fname).replace_filename("libtutti_cuda.so");
}

void* load_module() {
  // The dynamic linker then finds them loaded, under the names by which the module asks for them.
  for (const char* library : {"cudart", "nvrtc", "cublasLt"}) {
    load_nvidia_library(fmt::format("lib{}.so.{}", library, kCudaMajor));
  }
  load_nvidia_library("libcudnn.so.9");
  void* module = dlopen(module_path().c_str(), RTLD_NOW);
  if (module == nullptr)
    throw Error(fmt::format("the CUDA module cannot be loaded: {}", dlerror()));
  return module;
}

struct Loaded {
  GpuProbe probe;
  void* module = nullptr;
};

const Loaded& loaded() {
  static const Loaded outcome = []() -> Loaded {
    if (kCudaMajor == 0) {
      return {
          {0, "this build has no CUDA module; build tutti where the CUDA toolkit and cuDNN are"}};
    }
    try {
      return {{count_devices()}, load_module()};
    } catch (const Error& error) {
      return {{0, error.what()}};
    }
  }();
  return outcome;
}

}  // namespace

const GpuProbe& probe_gpus() { return loaded().probe; }

void* cuda_module_function(const char* name) {
  if (loaded().module == nullptr) throw InputError(probe_gpus().problem);
  void* function = dlsym(loaded().module, name);
  if (function == nullptr) throw Error(fmt::format("the CUDA module lacks {}", name));
  return function;
}

Backend& cuda_backend(const CudaOptions& options) {
  const auto make = reinterpret_cast<Backend* (*)(const CudaOptions&)>(
      cuda_module_function("tutti_make_cuda_backend"));
  if (options.device < 0 || options.device >= probe_gpus().count) {
    throw InputError(fmt::format("there is no GPU {}: this process sees {}, numbered from 0",
                                 options.device, probe_gpus().count));
  }
  // Never destroyed: by then the CUDA runtime may have shut down.
  static auto& backends = *new std::map<CudaOptions, Backend*>;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  Backend*& backend = backends[options];
  if (backend == nullptr) backend = make(options);
  return *backend;
}

}  // namespace tutti
