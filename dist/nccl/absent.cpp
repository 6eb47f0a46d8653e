// Takes the place of nvidia.cpp in a CUDA module that is built without NCCL's header.

#include "core/base/error.h"
#include "dist/nccl/library.h"

namespace tutti {

extern "C" Nccl* tutti_load_nccl(int /*device*/) {
  throw Error("this build has no NCCL; build tutti where nccl.h is");
}

}  // namespace tutti
