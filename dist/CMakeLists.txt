find_package(Boost 1.81 CONFIG REQUIRED)
find_package(MPI REQUIRED COMPONENTS C)

tutti_protobuf(letters health/health.proto)

tutti_folder(dist
  SOURCES
    ${letters}
    buckets.cpp
    codec.cpp
    codecs/halves.cpp
    codecs/power_sgd.cpp
    codecs/sparse.cpp
    codecs/two_bit.cpp
    collectives.cpp
    communicator.cpp
    device_link.cpp
    fragments.cpp
    health/health.cpp
    health/pulse.cpp
    health/roster.cpp
    health/switchboard.cpp
    interfaces.cpp
    launcher.cpp
    mpi/communicator.cpp
    mpi/round.cpp
    nccl/communicator.cpp
    nccl/library.cpp
    nccl/watchdog.cpp
    packing.cpp
    simulation.cpp
    staged.cpp
    stream_flags.cpp
    topology.cpp
  HOT "^mpi/"
  LIBRARIES Boost::headers MPI::MPI_C protobuf::libprotobuf)
target_include_directories(tutti_dist SYSTEM PRIVATE ${PROJECT_BINARY_DIR})
# Only the C interface is used. Open MPI 4's C++ bindings would need a library of their own.
target_compile_definitions(tutti_dist PRIVATE OMPI_SKIP_MPICXX)
target_compile_options(tutti_dist PRIVATE -fopenmp-simd)

add_subdirectory(nccl)
