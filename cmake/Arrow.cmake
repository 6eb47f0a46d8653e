# Defines the target tutti::parquet, if Apache Arrow is installed or scripts/setup has fetched it.

find_package(Parquet CONFIG QUIET)
if(Parquet_FOUND)
  add_library(tutti::parquet INTERFACE IMPORTED)
  target_link_libraries(tutti::parquet INTERFACE Parquet::parquet_shared)
  return()
endif()

file(GLOB arrow_libraries ${TUTTI_USER_CACHE}/arrow/libparquet.so.* ${TUTTI_USER_CACHE}/arrow/libarrow.so.*)
if(NOT arrow_libraries)
  message(NOTICE "No Parquet module: Apache Arrow was not found. Run 'scripts/setup parquet'.")
  return()
endif()
add_library(tutti::parquet INTERFACE IMPORTED)
target_include_directories(tutti::parquet INTERFACE ${TUTTI_USER_CACHE}/arrow/include)
target_link_libraries(tutti::parquet INTERFACE ${arrow_libraries})
# An installation must outlive the cache.
set(TUTTI_ARROW_LIBRARIES ${arrow_libraries} PARENT_SCOPE)
