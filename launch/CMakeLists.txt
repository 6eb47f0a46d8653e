# The first names a crash's source lines, and the second only its functions.
find_package(Boost 1.81 CONFIG REQUIRED OPTIONAL_COMPONENTS stacktrace_backtrace stacktrace_basic)
set(stacktrace Boost::stacktrace_$<IF:$<TARGET_EXISTS:Boost::stacktrace_backtrace>,backtrace,basic>)
find_package(CLI11 REQUIRED)
find_package(spdlog REQUIRED)
find_path(HWLOC_INCLUDE_DIR hwloc.h REQUIRED)
find_library(HWLOC_LIBRARY hwloc REQUIRED)
find_package(yaml-cpp REQUIRED)
# The target has a namespace from yaml-cpp 0.8 on.
if(NOT TARGET yaml-cpp::yaml-cpp)
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()

tutti_folder(launch COLD
  EXCEPT "^main[.]cpp"
  LIBRARIES
    ${stacktrace} CLI11::CLI11 nlohmann_json::nlohmann_json ${HWLOC_LIBRARY}
    spdlog::spdlog yaml-cpp::yaml-cpp ${CMAKE_DL_LIBS})
target_include_directories(tutti_launch SYSTEM PRIVATE ${HWLOC_INCLUDE_DIR})

tutti_embed(experiments/page.css)
tutti_embed(experiments/page.html)
tutti_embed(experiments/page.js)

# It runs once, and optimising CLI11's templates would take longer than any other file.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(process/signals.cpp PROPERTIES COMPILE_DEFINITIONS BOOST_STACKTRACE_LINK)

add_executable(tutti_program main.cpp)
tutti_target(tutti_program)
target_link_libraries(tutti_program PRIVATE tutti)
set_target_properties(tutti_program PROPERTIES OUTPUT_NAME tutti EXPORT_NAME program)
add_executable(tutti::program ALIAS tutti_program)
