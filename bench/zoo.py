#!/usr/bin/env python3
"""Trains a dozen imported models with tutti and with PyTorch in turn, on one thread.

Each of PyTorch's forms gets a trial, and the fastest is the peer: for `fp32` among those in
float32, and for `mixed` among all. Its memory is that of its plain eager form.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

from compare import (
    CACHE,
    PEER_ENVIRONMENT,
    PRECISIONS,
    ROOT,
    TUTTI,
    WARMUP_STEPS,
    RunError,
    install_peer,
    output_of,
    print_means,
)
from zoo_models import ZOO

PEER = ROOT / "bench/peer_zoo.py"
TRIAL_STEPS = 2
STEPS = 6


def config_of(name: str, python: Path) -> Path:
    """Beside the exported model and its data, which are made once."""
    folder = CACHE / "zoo" / name
    config = folder / "job.yaml"
    if not config.exists():
        folder.mkdir(parents=True, exist_ok=True)
        output_of([python, PEER, name, "--export", folder])
        entry = ZOO[name]
        momentum = {"momentum": 0.9} if entry.optimizer == "sgd" else {}
        keys = {
            "model": {"onnx": "model.onnx"},
            "data": {"train": {"format": "npy", "inputs": "x.npy", "targets": "y.npy"}},
            "optimizer": {"name": entry.optimizer, "lr": 1e-4} | momentum,
            "train": {"batch_size": entry.batch, "steps": WARMUP_STEPS + STEPS, "threads": 1},
            "log": {"every": 1},
        }
        config.write_text(json.dumps(keys))
    return config


def run_tutti(config: Path, precision: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as run:
        settings = [f"output={run}", f"train.precision={precision}", "data.shuffle=false"]
        output_of([TUTTI, "train", config, "device=cpu", *settings])
        summary = json.loads(Path(run, "summary.json").read_text())
        first = json.loads(Path(run, "metrics.jsonl").read_text().splitlines()[0])
    peak = summary["peak_rss_bytes"] / 2**20
    return {"rate": summary["samples_per_second"], "peak_mib": peak, "first_loss": first["loss"]}


def forms_of(name: str, compiles: bool) -> list[str]:
    """The plain one comes first. The compiler chooses an image's layout itself."""
    layouts = ["channels_last"] if ZOO[name].takes == "images" else []
    ways = ["eager", *layouts, *(["compiled"] if compiles else [])]
    return [way + precision for precision, way in product(["", "+bf16"], ways)]


def compare(name: str, python: Path, repeats: int, compiles: bool) -> dict[str, float]:
    config = config_of(name, python)
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([python, PEER, name], env=os.environ | PEER_ENVIRONMENT, **pipes) as peer:

        def run_peer(form: str, steps: int) -> dict[str, float]:
            assert peer.stdin and peer.stdout
            print(form, steps, file=peer.stdin, flush=True)
            if not (answer := peer.stdout.readline()):
                raise RunError(f"PyTorch failed on {name} in the form {form}")
            return dict(json.loads(answer))

        trials = {form: run_peer(form, TRIAL_STEPS) for form in forms_of(name, compiles)}
        cells, ratios, peaks = [name], {}, []
        for precision in PRECISIONS:
            allowed = [form for form in trials if precision == "mixed" or "bf16" not in form]
            best = max(allowed, key=lambda form: trials[form]["rate"])
            pairs = [(run_tutti(config, precision), run_peer(best, STEPS)) for _ in range(repeats)]
            ours, theirs = (statistics.median(pair[i]["rate"] for pair in pairs) for i in range(2))
            ratios[precision] = ours / theirs
            peaks += [own["peak_mib"] for own, _ in pairs]
            cells += [f"{ours:,.1f} / {theirs:,.1f}", best, f"{ours / theirs:.2f}"]
            if precision == "fp32":
                losses = f"{pairs[0][0]['first_loss']:.4f} / {trials['eager']['first_loss']:.4f}"
    cells += [f"{max(peaks):,.0f} / {trials['eager']['peak_mib']:,.0f}", losses]
    print("| " + " | ".join(cells) + " |", flush=True)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(ZOO), help=f"of {', '.join(ZOO)}")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each side (default 3)")
    parser.add_argument("--eager", action="store_true", help="leave out torch.compile")
    parser.add_argument("--python", type=Path, help="one with PyTorch (default: install it)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.models if name not in ZOO]:
        parser.error(f"the zoo has no '{unknown[0]}'")
    python = arguments.python or install_peer()
    names = [f"{each}, samples/s | peer's form | ratio" for each in PRECISIONS]
    print(f"| model | {' | '.join(names)} | peak MiB | first loss |")
    print("| --- |" + " --: | --- | --: |" * len(PRECISIONS) + " --: | --: |", flush=True)
    print_means(
        [compare(name, python, arguments.repeats, not arguments.eager) for name in arguments.models]
    )


if __name__ == "__main__":
    try:
        main()
    except RunError as error:
        sys.exit(str(error))
