find_package(Boost 1.81 CONFIG REQUIRED)
find_package(MPI REQUIRED COMPONENTS C)

tutti_protobuf(messages health/health.proto)

tutti_folder(dist
  EXCEPT "^nccl/(absent|nvidia)"
  GENERATED ${messages}
  HOT "^mpi/|^summation"
  LIBRARIES Boost::headers MPI::MPI_C protobuf::libprotobuf)
# Only the C interface is used. The C++ bindings would need a library of their own.
target_compile_definitions(tutti_dist PRIVATE MPICH_SKIP_MPICXX OMPI_SKIP_MPICXX)
target_compile_options(tutti_dist PRIVATE -fopenmp-simd)

add_subdirectory(nccl)
