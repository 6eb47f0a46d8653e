cmake_minimum_required(VERSION 3.25)
project(tutti VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Distributed data-parallel training")

option(TUTTI_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TUTTI_CUDA "Build the CUDA module if its toolkit and libraries are found" ON)
option(TUTTI_WARNINGS_AS_ERRORS "Stop at the first compiler warning" OFF)
option(TUTTI_INSTALL "Let cmake --install install tutti" ${PROJECT_IS_TOP_LEVEL})
set(TUTTI_SANITIZE_THREADS "" CACHE STRING "A pattern for the sources that ThreadSanitizer watches")

# Where the scripts keep what Debian lacks.
set(TUTTI_USER_CACHE "$ENV{XDG_CACHE_HOME}/tutti")
if(NOT "$ENV{XDG_CACHE_HOME}" MATCHES ".")
  set(TUTTI_USER_CACHE "$ENV{HOME}/.cache/tutti")
endif()

include(cmake/Targets.cmake)
include(cmake/Cuda.cmake)

add_library(tutti SHARED)
add_library(tutti::tutti ALIAS tutti)
target_compile_features(tutti PUBLIC cxx_std_20)
# Programs keep compiling against later versions, but each minor one may change the binary layout.
set_target_properties(tutti PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
include(cmake/PublicHeaders.cmake)
target_link_options(tutti PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
set_target_properties(tutti PROPERTIES LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/exports.map)

# The same objects as an archive, through which tests and benchmarks reach what libtutti hides.
add_library(tutti_internal STATIC EXCLUDE_FROM_ALL)

find_package(fmt REQUIRED)
# Only its own package knows that a current protobuf needs Abseil. Debian 12's has no such package.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf REQUIRED)
endif()
find_package(nlohmann_json REQUIRED)

add_subdirectory(core)
add_subdirectory(core/backends/cuda)
add_subdirectory(autograd)
add_subdirectory(dist)
add_subdirectory(models)
add_subdirectory(io)
add_subdirectory(train)
add_subdirectory(launch)

if(TUTTI_INSTALL)
  include(cmake/Install.cmake)
endif()

if(TUTTI_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
  add_subdirectory(examples)
endif()
