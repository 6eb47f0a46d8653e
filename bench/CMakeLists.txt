find_package(MPI REQUIRED COMPONENTS C)

add_executable(bench_all_reduce all_reduce.cpp)
tutti_target(bench_all_reduce)
target_compile_definitions(bench_all_reduce PRIVATE OMPI_SKIP_MPICXX)
target_link_libraries(bench_all_reduce PRIVATE tutti_internal MPI::MPI_C)

add_executable(bench_convolutions EXCLUDE_FROM_ALL convolutions.cpp)
tutti_target(bench_convolutions)
target_link_libraries(bench_convolutions PRIVATE tutti_internal)

add_executable(bench_loader loader.cpp)
tutti_target(bench_loader)
target_link_libraries(bench_loader PRIVATE tutti_internal)

find_package(hwy REQUIRED)
add_executable(bench_matmuls EXCLUDE_FROM_ALL matmuls.cpp)
tutti_target(bench_matmuls)
target_link_libraries(bench_matmuls PRIVATE tutti_internal hwy::hwy)
