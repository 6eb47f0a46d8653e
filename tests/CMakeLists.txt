find_package(GTest REQUIRED)
include(GoogleTest)

# tutti_tests(NAME SOURCES file... [LIBRARIES library...])
# One program of unit tests for each folder of the library.
function(tutti_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 tests "" "" "SOURCES;LIBRARIES")
  add_executable(${name}_tests ${tests_SOURCES})
  tutti_target(${name}_tests)
  # Test code is run once and compiled often.
  target_compile_options(${name}_tests PRIVATE -O0)
  target_link_libraries(${name}_tests PRIVATE tutti_internal GTest::gmock_main ${tests_LIBRARIES})
  # The limit only ends a test that hangs. Under the sanitizers, the longest takes minutes.
  gtest_discover_tests(${name}_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES TIMEOUT 900)
endfunction()

# A module is loaded from beside the code that asks for it, which for a test is the test itself.
file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
foreach(module libtutti_gloo.so libtutti_parquet.so libtutti_sentencepiece.so)
  file(CREATE_LINK ../lib/${module} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${module} SYMBOLIC)
endforeach()

add_subdirectory(core)
add_subdirectory(cuda)
add_subdirectory(dist)
add_subdirectory(io/onnx)
add_subdirectory(autograd)
add_subdirectory(io)
add_subdirectory(launch)
add_subdirectory(models)
add_subdirectory(jobs)
