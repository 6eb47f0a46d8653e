find_package(dlpack REQUIRED)
find_package(dnnl REQUIRED)
find_package(hwy REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

tutti_folder(core
  SOURCES
    compile/absorb_epilogues.cpp
    compile/assign_layouts.cpp
    compile/bind_kernels.cpp
    compile/cost.cpp
    compile/decompose.cpp
    compile/describe.cpp
    compile/fuse.cpp
    compile/lower_precision.cpp
    compile/pack.cpp
    compile/plan_memory.cpp
    compile/recompute.cpp
    compile/rewrite.cpp
    compile/schedule.cpp
    compile/simplify.cpp
    compile/split_shared_factors.cpp
    compile/stretches.cpp
    composites/attention.cpp
    composites/decompose.cpp
    composites/normalization.cpp
    composites/recurrence.cpp
    ceilings.cpp
    context.cpp
    cpu/attention.cpp
    cpu/backend.cpp
    cpu/convolution.cpp
    cpu/copy.cpp
    cpu/depthwise.cpp
    cpu/gemm.cpp
    cpu/loop.cpp
    cpu/loop_code.cpp
    cpu/matmul.cpp
    cpu/microkernels.cpp
    cpu/onednn.cpp
    cpu/patches.cpp
    cpu/pooling.cpp
    cpu/pooling_plan.cpp
    cpu/random_bits.cpp
    cpu/selection.cpp
    cpu/simd.cpp
    cpu/threads.cpp
    cpu/tiling.cpp
    cpu/vector_machine.cpp
    cpu/winograd.cpp
    cpu/winograd_transforms.cpp
    dlpack.cpp
    dtype.cpp
    gpu.cpp
    graph.cpp
    host_backend.cpp
    host_call.cpp
    layout.cpp
    loop_nest.cpp
    name_pattern.cpp
    nan_check.cpp
    nvidia_libraries.cpp
    op.cpp
    ops/activations.cpp
    ops/algebra.cpp
    ops/arrangement.cpp
    ops/attention.cpp
    ops/convolution.cpp
    ops/creation.cpp
    ops/csr.cpp
    ops/elementwise.cpp
    ops/matmul.cpp
    ops/normalization.cpp
    ops/recurrence.cpp
    ops/reductions.cpp
    ops/running_statistics.cpp
    ops/sampling.cpp
    options/defining.cpp
    options/describe.cpp
    options/merge.cpp
    options/option.cpp
    options/registry.cpp
    options/resolve.cpp
    options/setting.cpp
    options/structure.cpp
    options/wording.cpp
    printing.cpp
    profile.cpp
    program.cpp
    reference/backend.cpp
    reference/kernels.cpp
    reference/window_kernels.cpp
    result_types.cpp
    scalar.cpp
    scalar_op.cpp
    shape.cpp
    tensor.cpp
    trace.cpp
    transfer.cpp
    variable.cpp
    version.cpp
    window.cpp
  HOT "^(cpu/(gemm|microkernels|patches|pooling|random_bits|selection|tiling|vector_machine|winograd)|reference/kernels|scalar)[.]cpp"
  LIBRARIES dlpack::dlpack DNNL::dnnl hwy::hwy OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

# Each instruction set costs a copy of every vector loop, so all others get the portable code. SVE is
# out too, since kernels keep arrays of vectors in registers, which needs vectors of a known length.
target_compile_definitions(tutti_core PRIVATE
  "HWY_DISABLED_TARGETS=(~(HWY_AVX2|HWY_AVX3|HWY_NEON|HWY_EMU128|HWY_SCALAR))")
set_source_files_properties(cpu/attention.cpp cpu/copy.cpp cpu/loop.cpp cpu/simd.cpp
  cpu/depthwise.cpp cpu/winograd_transforms.cpp PROPERTIES COMPILE_OPTIONS -O3)
set_source_files_properties(version.cpp PROPERTIES COMPILE_DEFINITIONS TUTTI_VERSION="${PROJECT_VERSION}")

if(TUTTI_HAS_CUDA)
  set_source_files_properties(gpu.cpp PROPERTIES COMPILE_DEFINITIONS
    "TUTTI_CUDA_MAJOR=${CUDAToolkit_VERSION_MAJOR}")
  cmake_path(GET CUDNN_LIBRARY PARENT_PATH cudnn_folder)
  set_source_files_properties(nvidia_libraries.cpp PROPERTIES COMPILE_DEFINITIONS
    "TUTTI_CUDA_FOLDERS=\"${CUDAToolkit_LIBRARY_DIR}\",\"${cudnn_folder}\"")
endif()
