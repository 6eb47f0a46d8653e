find_package(MPI REQUIRED COMPONENTS C)

set(mpirun ${MPIEXEC_EXECUTABLE} --bind-to none)
execute_process(COMMAND ${MPIEXEC_EXECUTABLE} --version OUTPUT_VARIABLE launcher)
if(NOT launcher MATCHES HYDRA)
  list(APPEND mpirun --allow-run-as-root --oversubscribe)
endif()

tutti_tests(dist
  SOURCES
    buckets_test.cpp
    elastic_test.cpp
    failure_detector_test.cpp
    launcher_test.cpp)

# Every rank of a real job runs all of these.
add_executable(dist_rank_tests
  codec_test.cpp
  collectives_test.cpp
  communicator_test.cpp
  job.cpp)
tutti_target(dist_rank_tests)
target_compile_definitions(dist_rank_tests PRIVATE MPICH_SKIP_MPICXX OMPI_SKIP_MPICXX)
target_compile_options(dist_rank_tests PRIVATE -O0)
target_link_libraries(dist_rank_tests PRIVATE tutti_internal GTest::gmock MPI::MPI_C)

foreach(ranks 1 2 3 4 9 19)
  if(ranks GREATER 4)
    set(only --gtest_filter=ManyRanks.*)
  endif()
  add_test(NAME Ranks.${ranks}
           COMMAND ${mpirun} -n ${ranks} $<TARGET_FILE:dist_rank_tests> ${only})
  # Open MPI leaves memory of its own behind, which LeakSanitizer would report.
  set_tests_properties(Ranks.${ranks} PROPERTIES
    PROCESSORS ${ranks} TIMEOUT 300 ENVIRONMENT "OMP_NUM_THREADS=1;LSAN_OPTIONS=detect_leaks=0")
endforeach()

add_subdirectory(devices)
