# A project of its own, which adds one layer to tutti. Copy this folder to start yours.
cmake_minimum_required(VERSION 3.25)
project(snake LANGUAGES CXX)

set(TUTTI_GIT_URL "" CACHE STRING "Where to fetch tutti from. Without it, an installed one is used.")
set(TUTTI_GIT_TAG main CACHE STRING "The branch, tag or commit to fetch.")
if(TUTTI_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(tutti GIT_REPOSITORY ${TUTTI_GIT_URL} GIT_TAG ${TUTTI_GIT_TAG})
  FetchContent_MakeAvailable(tutti)
else()
  find_package(tutti 0.1 REQUIRED)
endif()

add_executable(snake main.cpp)
target_link_libraries(snake PRIVATE tutti::tutti)
