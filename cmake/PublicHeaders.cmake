# Copies tutti.h and the headers that it lists to include/tutti/ in the build folder, which is all
# that a program sees of tutti, installed or not. In the copies, "core/graph/tensor.h" becomes
# <tutti/core/graph/tensor.h>, so that they cannot meet a program's own core/ or io/.

if(CMAKE_SCRIPT_MODE_FILE)
  cmake_minimum_required(VERSION 3.25)
  foreach(header ${HEADERS})
    file(READ ${FROM}/${header} text)
    string(REGEX REPLACE "#include \"([^\"]+)\"" "#include <tutti/\\1>" text "${text}")
    file(CONFIGURE OUTPUT ${TO}/${header} CONTENT "@text@" @ONLY)
  endforeach()
  return()
endif()

file(STRINGS tutti.h TUTTI_PUBLIC_HEADERS REGEX "^#include \"")
list(TRANSFORM TUTTI_PUBLIC_HEADERS REPLACE "^#include \"([^\"]+)\".*" "\\1")
list(APPEND TUTTI_PUBLIC_HEADERS tutti.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS tutti.h)

set(include_folder ${PROJECT_BINARY_DIR}/include)
list(TRANSFORM TUTTI_PUBLIC_HEADERS PREPEND ${include_folder}/tutti/ OUTPUT_VARIABLE copies)
add_custom_command(
  OUTPUT ${copies}
  COMMAND ${CMAKE_COMMAND} "-DHEADERS=${TUTTI_PUBLIC_HEADERS}" -DFROM=${PROJECT_SOURCE_DIR}
          -DTO=${include_folder}/tutti -P ${CMAKE_CURRENT_LIST_FILE}
  DEPENDS ${TUTTI_PUBLIC_HEADERS} ${CMAKE_CURRENT_LIST_FILE}
  COMMENT "Copying the public headers"
  VERBATIM)
target_sources(tutti PUBLIC FILE_SET HEADERS BASE_DIRS ${include_folder} FILES ${copies})
