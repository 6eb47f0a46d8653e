"""Writes data as other programs do, and reads it back through data_probe.cpp."""

import gzip
import io
import json
import struct
import subprocess
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from build_folder import BIN
from conftest import ENVIRONMENT
from PIL import Image

PROBE = BIN / "data_probe"
RECORD_MAGIC = struct.pack("<I", 0xCED7230A)


def probe(folder, data, split, status):
    out = Path(tempfile.mkdtemp(dir=folder, prefix=".probe"))
    config = folder / ".probe.yaml"
    config.write_text(yaml.safe_dump({"model": "mlp", "data": data}, sort_keys=False))
    done = subprocess.run(
        [PROBE, config, split, out], capture_output=True, timeout=60, env=ENVIRONMENT
    )
    message = done.stderr.decode(errors="replace")
    assert done.returncode == status, message
    return out, message


def load(folder, train, side="train", **data):
    """Each field of every sample by name, with "weights", "preparation" and "remarks"."""
    out, remarks = probe(folder, {"train": train, **data}, side, 0)
    preparation = json.loads((out / "preparation.json").read_text())
    fields = {file.stem: np.load(file) for file in out.glob("*.npy")}
    return fields | {"preparation": preparation, "remarks": remarks}


def refusal(folder, train, side="train", **data):
    return probe(folder, {"train": train, **data}, side, 2)[1]


def levels(loaded):
    """Images as uint8 would hold them, [N, H, W, C]."""
    return np.rint(loaded["input"].transpose(0, 2, 3, 1) * 255).astype(int)


def photo(height, width, seed=0):
    """Smooth colours with some detail, and no symmetry."""
    random = np.random.default_rng(seed)
    coarse = random.integers(256, size=(height // 12 + 2, width // 12 + 2, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.BICUBIC)


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def tar(members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, content in members:
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return file.getvalue()


def record(image, label, number=0):
    """As MXNet writes one: cut wherever the magic word stands at a multiple of 4."""
    extra = list(label) if isinstance(label, list) else []
    header = struct.pack(
        f"<IfQQ{len(extra)}f", len(extra), 0 if extra else label, number, 0, *extra
    )
    payload = header + image
    cuts = [i for i in range(0, len(payload), 4) if payload[i : i + 4] == RECORD_MAGIC]
    starts, ends = [0] + [cut + 4 for cut in cuts], [*cuts, len(payload)]
    flags = [1] + [2] * (len(cuts) - 1) + [3] if cuts else [0]
    return b"".join(
        RECORD_MAGIC + struct.pack("<I", flag << 29 | b - a) + payload[a:b] + bytes((a - b) % 4)
        for flag, a, b in zip(flags, starts, ends, strict=True)
    )


def write_records(path, records):
    offsets = np.cumsum([0] + [len(one) for one in records[:-1]])
    write(path.with_suffix(".idx"), "".join(f"{i}\t{at}\n" for i, at in enumerate(offsets)))
    return write(path, b"".join(records))


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def fashion_mnist(prefix, count=None):
    def read(kind, header):
        path = Path("/usr/share/datasets/fashion-mnist") / f"{prefix}-{kind}-ubyte.gz"
        if not path.exists():
            pytest.skip("it needs Debian's package dataset-fashion-mnist")
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    return read("images-idx3", 16).reshape(-1, 28, 28)[:count], read("labels-idx1", 8)[:count]


def write_in_every_format(folder, images, labels):
    """Grey images as each format holds them. Returns the source for each, by its name."""
    files = [encoded(image) for image in images]
    pairs = list(zip(files, labels.tolist(), strict=True))
    write(folder / "images.idx", idx(images))
    write(folder / "labels.idx", idx(labels))
    np.save(folder / "x.npy", (images[:, None] / np.float32(255)))
    np.save(folder / "y.npy", labels.astype(np.int64))
    for i, (file, label) in enumerate(pairs):
        write(folder / f"png/{label}/{i:06}.png", file)
    members = [
        (f"{i:06}.{end}", content)
        for i, (file, label) in enumerate(pairs)
        for end, content in (("png", file), ("cls", str(label).encode()))
    ]
    shard = 2 * -(-len(pairs) // 4)
    for number in range(4):
        write(folder / f"{number:03}.tar", tar(members[number * shard : (number + 1) * shard]))
    write_records(folder / "all.rec", [record(file, label) for file, label in pairs])
    texts = [str(level) for level in np.arange(256, dtype=np.float32) / np.float32(255)]
    with (folder / "all.csv").open("w") as table:
        print("label", *(f"pixel{i}" for i in range(images[0].size)), sep=",", file=table)
        for image, label in zip(images, labels, strict=True):
            print(f"{label},{','.join(map(texts.__getitem__, image.ravel().tolist()))}", file=table)
    return {
        "idx": {"inputs": f"{folder}/images.idx", "targets": f"{folder}/labels.idx"},
        "npy": {"inputs": f"{folder}/x.npy", "targets": f"{folder}/y.npy"},
        "image_folder": {"path": f"{folder}/png"},
        "webdataset": {"path": f"{folder}/{{000..003}}.tar"},
        "recordio": {"path": f"{folder}/all.rec"},
        "csv": {"path": f"{folder}/all.csv", "target": "label"},
    }
