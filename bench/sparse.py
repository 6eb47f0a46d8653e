#!/usr/bin/env python3
"""Trains a 1,000,000 x 64 embedding on 2 ranks with dense gradients and with sparse ones, under
plain SGD, and prints the table of docs/library.md. It needs NumPy and safetensors."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

TUTTI = Path(__file__).resolve().parents[1] / "build/bin/tutti"
ROWS, WIDTH, BATCH, TOKENS, STEPS = 1_000_000, 64, 256, 16, 44
CONFIG = """
output: {name}
device: cpu
model:
  name: sequential
  layers:
    - {{name: embedding, vocabulary: {rows}, width: {width}, sparse: {sparse}}}
    - mean
    - {{name: linear, outputs: 2}}
data: {{train: {{format: npy, inputs: x.npy, targets: y.npy}}}}
optimizer: {{name: sgd, lr: 1}}
train: {{epochs: 1, batch_size: {batch}, threads: 1}}
"""


def train(folder: Path, name: str) -> tuple[float, float]:
    """The milliseconds of a step, and the bytes that a rank sends in it."""
    config = CONFIG.format(name=name, rows=ROWS, width=WIDTH, batch=BATCH, sparse=name == "sparse")
    (folder / "job.yaml").write_text(config)
    mpirun = ["mpirun", "--allow-run-as-root", "-n", "2"]
    subprocess.run([*mpirun, str(TUTTI), "train", "job.yaml"], cwd=folder, check=True)
    summary = json.loads((folder / name / "summary.json").read_text())
    return 1000 * BATCH / summary["samples_per_second"], summary["bytes_sent"] / STEPS


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tokens = np.random.default_rng(0).integers(ROWS, size=(STEPS * BATCH, TOKENS))
        np.save(folder / "x.npy", tokens)
        np.save(folder / "y.npy", tokens[:, 0] % 2)
        results = {name: train(folder, name) for name in ("dense", "sparse")}
        dense, sparse = (
            load_file(max(folder.glob(f"{name}/checkpoints/step-*/model.safetensors")))
            for name in results
        )
    print("| gradient | ms a step | bytes a step and rank |\n| --- | ---: | ---: |")
    for name, (milliseconds, sent) in results.items():
        print(f"| {name} | {milliseconds:,.2f} | {sent:,.0f} |")
    speed, traffic = np.divide(results["sparse"], results["dense"])
    gap = max(np.abs(dense[name] - sparse[name]).max() for name in dense)
    print(f"\n{1 / speed:.0f} times as fast, with {traffic:.2%} of the bytes.")
    print(f"The weights differ by at most {gap:.2g}.")


if __name__ == "__main__":
    main()
