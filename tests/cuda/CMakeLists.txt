find_package(Boost 1.81 CONFIG REQUIRED COMPONENTS context)
find_library(BLAS_LIBRARY NAMES openblas blas REQUIRED)

# A simulated GPU, for any test of code that runs on the CUDA back end.
add_library(cuda_simulator STATIC
  simulator/guarded_memory.cpp
  simulator/host_kernels.cpp
  simulator/host_libraries.cpp
  simulator/simulated_driver.cpp
  simulator/work_graph.cpp
  workloads.cpp)
tutti_target(cuda_simulator)
set_source_files_properties(workloads.cpp PROPERTIES COMPILE_OPTIONS -O0)
target_link_libraries(cuda_simulator PUBLIC tutti_internal
                      PRIVATE Boost::context ${BLAS_LIBRARY} ${CMAKE_DL_LIBS})
target_compile_definitions(cuda_simulator
  PUBLIC TUTTI_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
         TUTTI_KERNEL_CACHE="${CMAKE_CURRENT_BINARY_DIR}/kernels"
  PRIVATE TUTTI_COMPILER="${CMAKE_CXX_COMPILER}")

add_library(fake_libcuda MODULE fake_libcuda.cpp)
set_target_properties(fake_libcuda PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fake)

tutti_tests(cuda
  SOURCES
    backend_test.cpp
    disk_cache_test.cpp
    kernels_test.cpp
    networks_test.cpp
    nvidia_libraries_test.cpp
  LIBRARIES cuda_simulator)
add_dependencies(cuda_tests fake_libcuda)
set_source_files_properties(nvidia_libraries_test.cpp PROPERTIES COMPILE_DEFINITIONS
  TUTTI_FAKE_DRIVER="${CMAKE_CURRENT_BINARY_DIR}/fake/libcuda.so.1")

add_executable(print_probe print_probe.cpp)
tutti_target(print_probe)
target_link_libraries(print_probe PRIVATE tutti)

# probe_test(NAME OUTPUT [VARIABLE=VALUE...])
function(probe_test name output)
  add_test(NAME GpuProbe.${name} COMMAND print_probe)
  set_tests_properties(GpuProbe.${name} PROPERTIES PASS_REGULAR_EXPRESSION ${output}
    ENVIRONMENT "${ARGN}"
    ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:$<TARGET_FILE_DIR:fake_libcuda>)
endfunction()

if(NOT TUTTI_HAS_CUDA)
  tutti_omit(cublas_test.cpp nvidia_test.cpp)
  probe_test(SaysThatNoModuleWasBuilt "0 GPUs, without cuBLAS: this build has no CUDA module")
  return()
endif()

probe_test(LoadsTheModule "2 GPUs, with cuBLAS: there is no GPU 2: this process sees 2")
probe_test(GivesBothVersionsOfAnOldDriver
  "0 GPUs, without cuBLAS: .* supports CUDA 11.4, and this build needs CUDA ${CUDAToolkit_VERSION_MAJOR}"
  FAKE_VERSION=11040)
probe_test(NamesTheVariableThatHidesDevices "0 GPUs, without cuBLAS: .*CUDA_VISIBLE_DEVICES is '9'"
  FAKE_STATUS=100 CUDA_VISIBLE_DEVICES=9)
probe_test(KnowsTheStub "0 GPUs, without cuBLAS: .*the toolkit's stub" FAKE_STATUS=34)
probe_test(PassesOnTheDriversReason "0 GPUs, without cuBLAS: .*out of order .error 803" FAKE_STATUS=803)

tutti_tests(nvidia
  SOURCES
    cublas_test.cpp
    nvidia_test.cpp
  LIBRARIES tutti_cuda_libraries cuda_simulator CUDA::cublasLt)
set_source_files_properties(nvidia_test.cpp PROPERTIES COMPILE_DEFINITIONS
  TUTTI_DRIVER_STUB="${CUDA_cuda_driver_LIBRARY}")
