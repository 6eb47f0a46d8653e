add_executable(tutti_with_probes probes.cpp)
tutti_target(tutti_with_probes)
target_compile_options(tutti_with_probes PRIVATE -O0)
target_link_libraries(tutti_with_probes PRIVATE tutti)
