# What tutti builds and tests with, for a machine without root or without apt. The scripts create it
# by themselves there. environment-cuda.yml adds what GPUs need.
name: tutti
channels: [conda-forge, nodefaults]
dependencies:
  # Tools
  - ccache
  - cmake >=3.25
  - gcc 14.*
  - git
  - gxx 14.*
  - ninja
  - pkg-config
  # Libraries
  - cli11
  - dlpack
  - fmt
  - icu
  - libarchive
  - libboost-devel
  - libexif
  - libhwloc
  - libhwy
  - libjpeg-turbo
  - libonnx
  - libparquet
  - libpng
  - libprotobuf
  - libsentencepiece
  - libtiff
  - libwebp-base
  - nlohmann_json
  - onednn >=3 omp*
  - openmpi >=5
  - spdlog >=1.15  # Older ones have their own copy of fmt.
  - xxhash
  - yaml-cpp
  - zlib
  # Tests
  - gmock
  - gtest
  - openblas
  - python 3.12.*
