find_package(dlpack REQUIRED)
find_package(dnnl REQUIRED)
find_package(hwy REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

tutti_folder(core
  EXCEPT "^backends/cuda/"
  HOT "/(gemm|grouped|microkernels|narrow_kernels|panels|patches|philox_blocks|pooling|prepacked_gemm|quantization|random_bits|selection|tiling|vector_machine|winograd|reference/kernels|scalar)[.]cpp"
  LIBRARIES dlpack::dlpack DNNL::dnnl hwy::hwy OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

# Each instruction set costs a copy of every vector loop, so all others get the portable code. SVE is
# out too, since kernels keep arrays of vectors in registers, which needs vectors of a known length.
target_compile_definitions(tutti_core PRIVATE
  "HWY_DISABLED_TARGETS=(~(HWY_AVX2|HWY_AVX3|HWY_NEON|HWY_EMU128|HWY_SCALAR))")
set_source_files_properties(
  backends/cpu/attention.cpp backends/cpu/copy.cpp backends/cpu/loop_pass.cpp backends/cpu/simd/simd.cpp
  backends/cpu/convolution/depthwise.cpp backends/cpu/convolution/winograd_transforms.cpp
  PROPERTIES COMPILE_OPTIONS -O3)
set_source_files_properties(base/version.cpp PROPERTIES COMPILE_DEFINITIONS TUTTI_VERSION="${PROJECT_VERSION}")

if(TUTTI_HAS_CUDA)
  set_source_files_properties(backends/gpu.cpp PROPERTIES COMPILE_DEFINITIONS
    "TUTTI_CUDA_MAJOR=${CUDAToolkit_VERSION_MAJOR}")
  cmake_path(GET CUDNN_LIBRARY PARENT_PATH cudnn_folder)
  set_source_files_properties(backends/nvidia_libraries.cpp PROPERTIES COMPILE_DEFINITIONS
    "TUTTI_CUDA_FOLDERS=\"${CUDAToolkit_LIBRARY_DIR}\",\"${cudnn_folder}\"")
endif()
