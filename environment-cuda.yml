# What GPUs need beyond environment.yml, on a node that has NVIDIA's driver.
name: tutti
channels: [conda-forge, nodefaults]
dependencies:
  - cuda-cudart-dev
  - cuda-driver-dev
  - cuda-nvcc
  - cuda-nvrtc-dev
  - cuda-nvtx-dev
  - cuda-version 13.*
  - cudnn 9.*
  - libcublas-dev
  - nccl
