# Defines the library tutti::tutti and the executable tutti::program. The public headers need
# nothing but the standard library, so there is no other package to find.
include(${CMAKE_CURRENT_LIST_DIR}/tuttiTargets.cmake)
