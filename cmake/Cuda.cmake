# Sets TUTTI_HAS_CUDA if everything that the CUDA module needs is here, and then defines the targets
# CUDA::cudart, CUDA::nvrtc, CUDA::cublasLt and tutti::cudnn. No file is compiled with nvcc.

# tutti_omit(file...)
# Tells scripts/tidy of sources that this build cannot compile.
file(WRITE ${PROJECT_BINARY_DIR}/omitted_sources.txt "")
function(tutti_omit)
  foreach(source ${ARGN})
    file(APPEND ${PROJECT_BINARY_DIR}/omitted_sources.txt "${CMAKE_CURRENT_SOURCE_DIR}/${source}\n")
  endforeach()
endfunction()

set(TUTTI_HAS_CUDA OFF)
if(NOT TUTTI_CUDA)
  return()
endif()

# 12.8 is the first runtime that can load a cubin.
find_package(CUDAToolkit 12.8 QUIET)
if(NOT CUDAToolkit_FOUND)
  message(STATUS "No CUDA module: there is no CUDA toolkit of version 12.8 or later")
  return()
endif()

find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(CUDNN_LIBRARY libcudnn.so.9 HINTS ${CUDAToolkit_LIBRARY_DIR})
find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h HINTS ${TUTTI_USER_CACHE}/cudnn-frontend)
foreach(part CUDNN_INCLUDE_DIR CUDNN_LIBRARY CUDNN_FRONTEND_INCLUDE_DIR)
  if(NOT ${part})
    message(NOTICE "No CUDA module: ${part} was not found. Install cuDNN 9, run "
                   "scripts/setup-cuda for cudnn-frontend, or pass -D${part}=PATH.")
    return()
  endif()
endforeach()

add_library(tutti::cudnn SHARED IMPORTED)
set_target_properties(tutti::cudnn PROPERTIES
  IMPORTED_LOCATION ${CUDNN_LIBRARY}
  INTERFACE_INCLUDE_DIRECTORIES "${CUDNN_INCLUDE_DIR};${CUDNN_FRONTEND_INCLUDE_DIR}")
set(TUTTI_HAS_CUDA ON)
