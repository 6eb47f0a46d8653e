"""Prints PyTorch's versions. On a GPU, also those of NVIDIA's libraries, and cuDNN's
description of the device, which is what tests/cuda/h100.json stands in for.

python describe_device.py cpu|cuda
"""

import ctypes
import sys

import torch

# From cudnn_graph.h.
DEVICEPROP_DESCRIPTOR = 38
DEVICE_ID, JSON_REPRESENTATION = 2700, 2702
INT32, CHAR = 23, 24


def cudnn_description() -> bytes:
    cudnn = ctypes.CDLL("libcudnn.so.9")  # PyTorch has loaded it.

    def call(name: str, *arguments: object) -> None:
        if status := getattr(cudnn, name)(*arguments):
            sys.exit(f"{name} failed with status {status}")

    device, size = ctypes.c_void_p(), ctypes.c_int64()
    call("cudnnBackendCreateDescriptor", DEVICEPROP_DESCRIPTOR, ctypes.byref(device))
    first = ctypes.byref(ctypes.c_int32(0))
    call("cudnnBackendSetAttribute", device, DEVICE_ID, INT32, ctypes.c_int64(1), first)
    call("cudnnBackendFinalize", device)
    query = ("cudnnBackendGetAttribute", device, JSON_REPRESENTATION, CHAR)
    call(*query, ctypes.c_int64(0), ctypes.byref(size), None)
    text = ctypes.create_string_buffer(size.value)
    call(*query, size, ctypes.byref(size), text)
    return text.value


def main() -> None:
    [device] = sys.argv[1:]
    print(f"PyTorch {torch.__version__}")
    if device == "cuda":
        nccl = ".".join(map(str, torch.cuda.nccl.version()))
        print(f"CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}, NCCL {nccl}")
        print(torch.cuda.get_device_properties(0))
        print(cudnn_description().decode())


if __name__ == "__main__":
    main()
