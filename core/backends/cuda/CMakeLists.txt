# The part of the back end above the driver. It needs nothing of NVIDIA's, so it is tested anywhere.
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)
tutti_folder(cuda_backend EXCEPT "^nvidia/" LIBRARIES ${XXHASH_LIBRARY})
target_include_directories(tutti_cuda_backend SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})

tutti_embed(kernels/prelude.cuh)

set(library_sources nvidia/cublas.cpp nvidia/cudnn.cpp nvidia/nvrtc.cpp)
if(NOT TUTTI_HAS_CUDA)
  tutti_omit(${library_sources} nvidia/driver.cpp)
  return()
endif()

add_library(tutti_cuda_libraries STATIC ${library_sources})
tutti_target(tutti_cuda_libraries)
tutti_optimise_only(tutti_cuda_libraries "")
target_link_libraries(tutti_cuda_libraries
  PUBLIC CUDA::cudart
  PRIVATE CUDA::cublasLt CUDA::nvrtc tutti::cudnn)
# The frontend only builds plans, and is slow to compile.
set_source_files_properties(nvidia/cudnn.cpp PROPERTIES
  COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS CUDNN_FRONTEND_SKIP_JSON_LIB)

# libtutti_cuda.so, which core/backends/gpu.cpp loads.
add_library(tutti_cuda MODULE nvidia/driver.cpp)
tutti_target(tutti_cuda)
target_link_libraries(tutti_cuda PRIVATE tutti_cuda_libraries tutti)
target_link_options(tutti_cuda PRIVATE LINKER:--no-undefined LINKER:--as-needed)
