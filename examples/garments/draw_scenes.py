"""Writes scenes of four Fashion-MNIST garments as JPEG files, and their masks as PNG files.

apt install dataset-fashion-mnist && pip install numpy pillow
python examples/garments/draw_scenes.py
"""

import gzip
from pathlib import Path

import numpy as np
from PIL import Image

SOURCE = Path("/usr/share/datasets/fashion-mnist")
DATA = Path(__file__).parent / "data"
SCENES = 5000


def main() -> None:
    pixels = gzip.decompress((SOURCE / "train-images-idx3-ubyte.gz").read_bytes())
    classes = gzip.decompress((SOURCE / "train-labels-idx1-ubyte.gz").read_bytes())
    garments = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 2, 2, 28, 28)
    labels = np.frombuffer(classes, np.uint8, offset=8).reshape(-1, 2, 2, 1, 1)
    palette = [0, 0, 0, *np.random.default_rng(0).integers(64, 256, size=30).tolist()]
    for name in ("images", "masks"):
        (DATA / name).mkdir(parents=True, exist_ok=True)
    for i in range(SCENES):
        owners = np.where(garments[i] > 25, labels[i] + 1, 0)
        scene, mask = (
            Image.fromarray(parts.swapaxes(1, 2).reshape(56, 56)) for parts in (garments[i], owners)
        )
        mask.putpalette(palette)
        scene.save(DATA / f"images/{i:04}.jpg", quality=90)
        mask.save(DATA / f"masks/{i:04}.png")


if __name__ == "__main__":
    main()
