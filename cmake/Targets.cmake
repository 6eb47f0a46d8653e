# How every target of the project is compiled.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
elseif(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
# Without a build type CMake does not optimise, and nobody wants to train like that.
add_compile_options($<$<CONFIG:>:-O2>)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Relative paths in the cache keys let every clone share one cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER
      ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
endif()

if(TUTTI_SANITIZE_THREADS)
  add_link_options(-fsanitize=thread)
endif()

function(tutti_warnings target)
  # Current releases have moved fmt::format out of core.h, and fmt::join out of format.h.
  if(fmt_VERSION VERSION_GREATER_EQUAL 11)
    target_compile_options(${target} PRIVATE "SHELL:-include fmt/format.h" "SHELL:-include fmt/ranges.h")
  endif()
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wshadow -Wnon-virtual-dtor -Wno-missing-field-initializers
    # g++ 12 reports overlaps and overflows that are not there inside std::string and std::vector.
    $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-maybe-uninitialized>
    -fno-semantic-interposition
    $<$<BOOL:${TUTTI_WARNINGS_AS_ERRORS}>:-Werror>)
endfunction()

# In a unity build, a target's sources are compiled as one file, so they parse and instantiate the
# standard library once. Their private names must differ. CMake leaves out any source that has flags
# of its own.
function(tutti_unity_group target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "[.]cpp$")
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP all)
endfunction()

# Gives a target the project's warnings, include root and formatting library.
function(tutti_target target)
  tutti_unity_group(${target})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE fmt::fmt)
  tutti_warnings(${target})
  if(TUTTI_SANITIZE_THREADS)
    get_target_property(watched ${target} SOURCES)
    list(TRANSFORM watched PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
    list(FILTER watched INCLUDE REGEX "${TUTTI_SANITIZE_THREADS}")
    set_property(SOURCE ${watched} APPEND PROPERTY COMPILE_OPTIONS -fsanitize=thread -Wno-tsan -g1)
  endif()
endfunction()

# Optimises a target only lightly, but for its sources that match the pattern `hot`. Most code runs
# once, to trace and compile a step, and this builds it a third faster.
function(tutti_optimise_only target hot)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  if(hot)
    get_target_property(sources ${target} SOURCES)
    list(FILTER sources INCLUDE REGEX "${hot}")
    set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS
                 $<$<CONFIG:Release>:-O2> $<$<CONFIG:Debug>:-Og>)
  endif()
endfunction()

# tutti_folder(NAME [EXCEPT pattern] [GENERATED file...] [HOT pattern | ALL_HOT | COLD]
#              [LIBRARIES library...])
# Makes all sources in this folder and below it an object library, and that a part of libtutti.
# A COLD folder only describes work that others do, so it is built for the speed of the build.
function(tutti_folder name)
  cmake_parse_arguments(PARSE_ARGV 1 folder "ALL_HOT;COLD" "EXCEPT;HOT" "GENERATED;LIBRARIES")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
  if(folder_EXCEPT)
    list(FILTER sources EXCLUDE REGEX "${folder_EXCEPT}")
  endif()
  add_library(tutti_${name} OBJECT ${sources} ${folder_GENERATED})
  tutti_target(tutti_${name})
  if(folder_ALL_HOT)
    target_compile_options(tutti_${name} PRIVATE -fopenmp-simd
                           $<$<CONFIG:Release>:-O2> $<$<CONFIG:Debug>:-Og>)
  elseif(folder_COLD)
    target_compile_options(tutti_${name} PRIVATE $<$<CONFIG:Release>:-Og>)
  else()
    tutti_optimise_only(tutti_${name} "${folder_HOT}")
  endif()
  set_target_properties(tutti_${name} PROPERTIES
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_include_directories(tutti_${name} SYSTEM PRIVATE ${PROJECT_BINARY_DIR})
  target_link_libraries(tutti_${name} PRIVATE ${folder_LIBRARIES})
  target_link_libraries(tutti PRIVATE tutti_${name})
  target_link_libraries(tutti_internal PRIVATE tutti_${name})
endfunction()

# Makes FILE.inc under the build folder, a string literal of a file of this folder.
function(tutti_embed file)
  file(READ ${file} text)
  file(CONFIGURE OUTPUT ${file}.inc CONTENT "R\"embedded(@text@)embedded\"\n" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endfunction()

# Compiles a .proto file of this folder, and sets `source` to the C++ file. Its header lies under the
# build folder as the .proto does under the repository.
function(tutti_protobuf source proto)
  file(RELATIVE_PATH from_root ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/${proto})
  string(REGEX REPLACE "proto$" "pb" stem ${PROJECT_BINARY_DIR}/${from_root})
  add_custom_command(
    OUTPUT ${stem}.cc ${stem}.h
    COMMAND protobuf::protoc --cpp_out=${PROJECT_BINARY_DIR} ${from_root}
    DEPENDS ${proto}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    VERBATIM)
  set(${source} ${stem}.cc PARENT_SCOPE)
endfunction()
