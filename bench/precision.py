#!/usr/bin/env python3
"""Shows whether `train.precision: mixed` ends within the spread of three float32 seeds.

Each run is one rank of one thread, two at a time. SmolLM2 must be in the Hugging Face cache.
"""

import argparse
import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compare import ROOT, TUTTI, Command, output_of
from language_models import LORA, PEER

TUNING = [LORA, "data.shuffle=true", "data.eval_fraction=0.1", "train.steps=24"]
JOBS = {
    "gpt": ("models/gpt.yaml", [], "loss"),
    "lstm": ("models/lstm.yaml", [], "loss"),
    "smollm2": ("bench/sft.yaml", TUNING, "loss"),
    "resnet": ("models/resnet.yaml", [], "accuracy"),
}
RUNS = [("fp32", 0), ("fp32", 1), ("fp32", 2), ("mixed", 0)]


def score(program: Path, scratch: Path, name: str, precision: str, seed: int) -> float:
    config, settings, metric = JOBS[name]
    run = scratch / f"{name}-{precision}-{seed}"
    own = [f"output={run}", f"train.precision={precision}", f"seed={seed}", "train.threads=1"]
    command: Command = [program, "train", ROOT / "configs" / config, "eval.every=1000000"]
    output_of([*command, *settings, *own], {"CHATS": str(scratch / "chats.jsonl")})
    return float(json.loads((run / "summary.json").read_text())["eval"][metric])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=f"of {', '.join(JOBS)}")
    parser.add_argument("--python", type=Path, required=True, help="with transformers")
    parser.add_argument("--program", type=Path, default=TUTTI)
    arguments = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        scratch = Path(folder)
        output_of([arguments.python, PEER, "--write-data", scratch / "chats.jsonl"], {})
        print(
            "| job | evaluation | fp32, seeds 0 to 2 | mixed, seed 0 |\n| --- | --- | --: | --: |"
        )
        for name in arguments.jobs:
            runs = [pool.submit(score, arguments.program, scratch, name, *run) for run in RUNS]
            *seeds, mixed = (f"{run.result():.4f}" for run in runs)
            print(f"| `{name}` | {JOBS[name][2]} | {', '.join(seeds)} | {mixed} |", flush=True)


if __name__ == "__main__":
    main()
