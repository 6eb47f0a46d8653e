# The part of the CUDA module that calls NCCL. It needs only the header: the library is loaded later.
if(NOT TUTTI_HAS_CUDA)
  tutti_omit(absent.cpp nvidia.cpp)
  return()
endif()

find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(NCCL_INCLUDE_DIR)
  target_sources(tutti_cuda PRIVATE nvidia.cpp)
  target_include_directories(tutti_cuda SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  tutti_omit(absent.cpp)
else()
  message(NOTICE "No NCCL: nccl.h was not found, so MPI will carry the GPUs' data. "
                 "Install NCCL, or pass -DNCCL_INCLUDE_DIR=PATH.")
  target_sources(tutti_cuda PRIVATE absent.cpp)
  tutti_omit(nvidia.cpp)
endif()
