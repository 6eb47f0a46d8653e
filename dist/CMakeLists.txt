find_package(Boost 1.81 CONFIG REQUIRED)
find_package(MPI REQUIRED COMPONENTS C)

tutti_protobuf(health health/health.proto)
tutti_protobuf(elastic elastic/elastic.proto)

tutti_folder(dist
  EXCEPT "^nccl/(absent|nvidia)|^elastic/gloo"
  GENERATED ${health} ${elastic}
  HOT "^mpi/|^summation"
  LIBRARIES Boost::headers MPI::MPI_C protobuf::libprotobuf)
# Only the C interface is used. The C++ bindings would need a library of their own.
target_compile_definitions(tutti_dist PRIVATE MPICH_SKIP_MPICXX OMPI_SKIP_MPICXX)
target_compile_options(tutti_dist PRIVATE -fopenmp-simd)

find_path(GLOO_INCLUDE_DIR gloo/transport/tcp/device.h)
find_library(GLOO_LIBRARY gloo)
if(GLOO_INCLUDE_DIR AND GLOO_LIBRARY)
  add_library(tutti_gloo MODULE elastic/gloo.cpp)
  tutti_target(tutti_gloo)
  target_include_directories(tutti_gloo SYSTEM PRIVATE ${GLOO_INCLUDE_DIR})
  target_link_libraries(tutti_gloo PRIVATE ${GLOO_LIBRARY})
  add_dependencies(tutti tutti_gloo)
else()
  message(NOTICE "No module for elastic jobs: Gloo was not found.")
  tutti_omit(elastic/gloo.cpp)
endif()

add_subdirectory(nccl)
