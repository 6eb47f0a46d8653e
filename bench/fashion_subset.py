#!/usr/bin/env python3
"""Writes the part of Fashion-MNIST that fits into a bundle: fashion_subset.py FOLDER"""

import gzip
import math
import struct
import sys
from pathlib import Path

from compare import DATA

SAMPLES = {"train": 12_000, "t10k": 5_000}


def first_samples(content: bytes, count: int) -> bytes:
    """An IDX file has its number of axes in its fourth byte, and then each axis's size."""
    axes = content[3]
    sizes = struct.unpack_from(f">{axes}I", content, 4)
    end = 4 + 4 * axes + count * math.prod(sizes[1:])
    return content[:4] + struct.pack(">I", count) + content[8:end]


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for split, count in SAMPLES.items():
        for kind in ("images-idx3", "labels-idx1"):
            name = f"{split}-{kind}-ubyte.gz"
            content = first_samples(gzip.decompress((DATA / name).read_bytes()), count)
            (folder / name).write_bytes(gzip.compress(content, 6, mtime=0))


if __name__ == "__main__":
    main()
