"""Trains configs/fashion_mnist_mlp.yaml from each format, on all the data and on a tenth of it.

It prints the accuracy and a rank's peak memory. It takes a few minutes, so it is not a test.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from build_folder import BIN, ROOT
from data_files import fashion_mnist, write_in_every_format


def write(folder, prefix, count=None):
    folder.mkdir()
    return write_in_every_format(folder, *fashion_mnist(prefix, count))


def train(output, name, training, evaluation):
    config = {
        "extends": str(ROOT / "configs/fashion_mnist_mlp.yaml"),
        "output": str(output),
        "data": {"train": {"format": name} | training, "eval": {"format": name} | evaluation},
    }
    output.with_suffix(".yaml").write_text(json.dumps(config))
    command = [BIN / "tutti", "train", output.with_suffix(".yaml"), "train.threads=1"]
    subprocess.run([*command, "train.epochs=1"], check=True, stderr=subprocess.DEVNULL)
    return json.loads((output / "summary.json").read_text())


with tempfile.TemporaryDirectory() as name:
    scratch = Path(name)
    whole, tenth = write(scratch / "whole", "train"), write(scratch / "tenth", "train", 6000)
    test = write(scratch / "test", "t10k")
    for name in whole:
        large = train(scratch / f"{name}-whole", name, whole[name], test[name])
        small = train(scratch / f"{name}-tenth", name, tenth[name], test[name])
        peaks = (run["peak_rss_bytes"] / 2**20 for run in (small, large))
        print(f"{name:14}{large['eval']['accuracy']:.2%}", "{:.1f} -> {:.1f} MiB".format(*peaks))
