add_executable(tutti_with_probes faulty_disk.cpp probes.cpp)
tutti_target(tutti_with_probes)
target_compile_options(tutti_with_probes PRIVATE -O0)
target_link_libraries(tutti_with_probes PRIVATE tutti)

add_executable(network_probe network_probe.cpp)
tutti_target(network_probe)
target_compile_options(network_probe PRIVATE -O0)
target_link_libraries(network_probe PRIVATE tutti_internal)

add_executable(data_probe data_probe.cpp)
tutti_target(data_probe)
target_compile_options(data_probe PRIVATE -O0)
target_link_libraries(data_probe PRIVATE tutti_internal)

add_executable(jinja_probe jinja_probe.cpp)
tutti_target(jinja_probe)
target_compile_options(jinja_probe PRIVATE -O0)
target_link_libraries(jinja_probe PRIVATE nlohmann_json::nlohmann_json tutti_internal)
