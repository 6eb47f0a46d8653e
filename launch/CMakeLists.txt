# The first names a crash's source lines, and the second only its functions.
find_package(Boost 1.81 CONFIG REQUIRED OPTIONAL_COMPONENTS stacktrace_backtrace stacktrace_basic)
set(stacktrace Boost::stacktrace_$<IF:$<TARGET_EXISTS:Boost::stacktrace_backtrace>,backtrace,basic>)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_path(HWLOC_INCLUDE_DIR hwloc.h REQUIRED)
find_library(HWLOC_LIBRARY hwloc REQUIRED)
find_package(yaml-cpp REQUIRED)
# The target has a namespace from yaml-cpp 0.8 on.
if(NOT TARGET yaml-cpp::yaml-cpp)
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()

tutti_folder(launch
  SOURCES
    child_process.cpp
    command_line.cpp
    commands/check.cpp
    commands/check_data.cpp
    commands/check_onnx.cpp
    commands/eval.cpp
    commands/export.cpp
    commands/infer.cpp
    commands/init.cpp
    commands/launch.cpp
    commands/predict.cpp
    commands/report.cpp
    commands/selftest.cpp
    commands/status.cpp
    commands/sweep.cpp
    commands/train.cpp
    completion.cpp
    config_file.cpp
    config_options.cpp
    console.cpp
    data_survey.cpp
    device.cpp
    environment.cpp
    invocation.cpp
    processors.cpp
    report/chart.cpp
    report/comparison.cpp
    report/page.cpp
    report/run_view.cpp
    run_status.cpp
    schema.cpp
    secrets.cpp
    selftest.cpp
    signals.cpp
    slurm.cpp
    starter_config.cpp
    supervisor/attempt.cpp
    supervisor/host_file.cpp
    supervisor/probe.cpp
    supervisor/supervisor.cpp
    sweep/local_sweep.cpp
    sweep/sweep_folder.cpp
    sweep/sweep_plan.cpp
    upgrade.cpp
    watch.cpp
    yaml.cpp
  LIBRARIES
    ${stacktrace} CLI11::CLI11 nlohmann_json::nlohmann_json ${HWLOC_LIBRARY}
    yaml-cpp::yaml-cpp ${CMAKE_DL_LIBS})
target_include_directories(tutti_launch SYSTEM PRIVATE ${HWLOC_INCLUDE_DIR})

# It runs once, and optimising CLI11's templates would take longer than any other file.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(signals.cpp PROPERTIES COMPILE_DEFINITIONS BOOST_STACKTRACE_LINK)

add_executable(tutti_program main.cpp)
tutti_target(tutti_program)
target_link_libraries(tutti_program PRIVATE tutti)
set_target_properties(tutti_program PROPERTIES OUTPUT_NAME tutti EXPORT_NAME program)
add_executable(tutti::program ALIAS tutti_program)
