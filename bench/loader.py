#!/usr/bin/env python3
"""Times tutti's loader beside torchvision's DataLoader, on one core, with the ImageNet recipe.

Both read the same JPEG files from the page cache, and deliver normalised float32 batches. Without
--folder, the files are 500x375 crops of the photographs in Debian's mate-backgrounds. Run it with a
Python that has PyTorch and torchvision, after scripts/test has built bench_loader.
"""

import argparse
import itertools
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from PIL import Image
from torchvision import datasets, io, transforms
from torchvision.transforms import v2

ROOT = Path(__file__).resolve().parents[1]
PHOTOGRAPHS = Path("/usr/share/backgrounds/mate/nature")
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
BATCH = 32


def write_photos(folder: Path, count: int, quality: int) -> None:
    subprocess.run([ROOT / "scripts/setup", "photos"], check=True)
    draw = random.Random(0)
    photos = [Image.open(file).convert("RGB").reduce(2) for file in sorted(PHOTOGRAPHS.iterdir())]
    for i in range(count):
        photo = photos[i % len(photos)]
        width = draw.uniform(500, min(photo.width, photo.height * 4 / 3))
        left, top = (
            draw.uniform(0, photo.width - width),
            draw.uniform(0, photo.height - width * 0.75),
        )
        crop = photo.resize((500, 375), box=(left, top, left + width, top + width * 0.75))
        (folder / str(i % 10)).mkdir(exist_ok=True)
        crop.save(
            folder / f"{i % 10}/{i}.jpg", quality=quality, subsampling=0 if quality > 90 else 2
        )


def time_tutti(folder: Path) -> float:
    recipe = ROOT / "configs/recipes/imagenet_resnet50.yaml"
    keys = [f"data.train.path={folder}", "data.eval=null", f"train.batch_size={BATCH}"]
    return float(subprocess.check_output([ROOT / "build/bin/bench_loader", recipe, *keys]))


def time_peer(dataset: datasets.ImageFolder) -> float:
    loader = torch.utils.data.DataLoader(dataset, BATCH, shuffle=True)
    list(itertools.islice(loader, 2))
    start = time.perf_counter()
    return sum(len(labels) for _, labels in loader) / (time.perf_counter() - start)


def contenders(folder: Path) -> dict[str, Callable[[], float]]:
    usual = transforms.Compose(
        [
            transforms.RandomResizedCrop(224),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(MEAN, STD),
        ]
    )
    # What torchvision's manual advises for speed.
    on_tensors = v2.Compose(
        [
            v2.RandomResizedCrop(224),
            v2.RandomHorizontalFlip(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(MEAN, STD, inplace=True),
        ]
    )
    return {
        "tutti": lambda: time_tutti(folder),
        "torchvision, Pillow": lambda: time_peer(datasets.ImageFolder(folder, usual)),
        "torchvision, v2 on uint8": lambda: time_peer(
            datasets.ImageFolder(
                folder, on_tensors, loader=lambda path: io.decode_image(path, "RGB")
            )
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="JPEG files in a folder for each class")
    parser.add_argument("--images", type=int, default=512)
    parser.add_argument("--quality", type=int, default=90, help="above 90, with full colour")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or Path(scratch)
        if not arguments.folder:
            write_photos(folder, arguments.images, arguments.quality)
        sizes = [file.stat().st_size for file in folder.glob("*/*")]
        print(f"{len(sizes)} images of {statistics.mean(sizes) / 1e3:.0f} kB on average")
        timers = contenders(folder)
        rounds = [[timer() for timer in timers.values()] for _ in range(arguments.rounds)]
    medians = [statistics.median(rates) for rates in zip(*rounds, strict=True)]
    for name, rate in zip(timers, medians, strict=True):
        print(f"{name:26}{rate:7.0f} images/s   tutti is {medians[0] / rate:.2f}x")


if __name__ == "__main__":
    main()
