#include "dist/nccl/library.h"

#include "core/backends/gpu.h"

namespace tutti {

std::shared_ptr<Nccl> load_nccl(int device) {
  const auto load = reinterpret_cast<Nccl* (*)(int)>(cuda_module_function("tutti_load_nccl"));
  return std::shared_ptr<Nccl>(load(device));
}

}  // namespace tutti
