# Two ranks of a real job, each with a simulated GPU.
add_executable(gpu_rank_tests
  ../job.cpp
  elastic_test.cpp
  link_test.cpp
  simulated_nccl.cpp
  training_test.cpp)
tutti_target(gpu_rank_tests)
target_compile_options(gpu_rank_tests PRIVATE -O0)
target_link_libraries(gpu_rank_tests PRIVATE cuda_simulator GTest::gmock)

add_test(NAME GpuRanks
         COMMAND ${mpirun} -n 2 $<TARGET_FILE:gpu_rank_tests>)
set_tests_properties(GpuRanks PROPERTIES
  PROCESSORS 2 TIMEOUT 600 ENVIRONMENT "OMP_NUM_THREADS=1;LSAN_OPTIONS=detect_leaks=0")

add_executable(print_nccl print_nccl.cpp)
tutti_target(print_nccl)
target_link_libraries(print_nccl PRIVATE tutti)
if(TUTTI_HAS_CUDA AND NCCL_INCLUDE_DIR)
  add_test(NAME Nccl.HasEveryFunctionThatIsCalled COMMAND print_nccl)
  set_tests_properties(Nccl.HasEveryFunctionThatIsCalled PROPERTIES
    PASS_REGULAR_EXPRESSION "^NCCL 2\\.[0-9]+\\.[0-9]+\n"
    ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:$<TARGET_FILE_DIR:fake_libcuda>)
endif()
