#!/usr/bin/env python3
"""Fine-tuning Hugging Face models: `speed` beside transformers and PEFT, `memory`, and the `plans`
of the recipes. The models must be in the Hugging Face cache.
"""

import argparse
import json
import os
import statistics
import tempfile
from pathlib import Path
from typing import Any

from compare import MPIRUN, PEER_ENVIRONMENT, PRECISIONS, ROOT, TUTTI, UNBOUND, Command, output_of

LORA = "model.lora={rank: 16, alpha: 32}"
# What trains: the peer's flags, and our settings.
WEIGHTS = {"lora": (["--lora"], [LORA]), "all": ([], [])}
PEER = ROOT / "bench/peer_sft.py"
PEER_FORMS = [(), ("--compile",), ("--bf16",), ("--compile", "--bf16")]
MIB = 2**20
LLAMA = {"model_type": "llama", "vocab_size": 128256, "num_key_value_heads": 8}
LLAMA |= {"max_position_embeddings": 131072, "torch_dtype": "bfloat16"}
SIZES = ["hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"]
RECIPES = {"llama_8b_lora": (8, [4096, 14336, 32, 32]), "llama_70b": (32, [8192, 28672, 80, 64])}


def train(scratch: Path, ranks: int, *settings: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(dir=scratch) as run:
        command: Command = [*MPIRUN, *UNBOUND, "-n", str(ranks), TUTTI, "train"]
        command += [ROOT / "configs/bench/sft.yaml", f"output={run}", *settings]
        output_of(command, {"CHATS": str(scratch / "chats.jsonl")})
        summary: dict[str, Any] = json.loads(Path(run, "summary.json").read_text())
        lines = Path(run, "metrics.jsonl").read_text().splitlines()
        return summary | {"losses": [round(json.loads(line)["loss"], 5) for line in lines]}


def run_peer(scratch: Path, python: Path, flags: list[str]) -> dict[str, Any]:
    command: Command = [python, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", PEER, scratch / "chats.jsonl", *flags]
    output = output_of(command, PEER_ENVIRONMENT)
    return dict(json.loads(output[output.rindex("{") :]))


def speed(scratch: Path, python: Path, repeats: int, weights: list[str]) -> None:
    """A short trial of each of the peer's forms finds its best for each precision."""
    print("| weights | trainer | tokens/s | peak MiB a rank | first losses |")
    print("| --- | --- | --: | --: | --- |")
    for name in weights:
        flags, settings = WEIGHTS[name]
        rates = {
            form: run_peer(scratch, python, [*flags, *form, "--steps=2"])["tokens_per_s"]
            for form in PEER_FORMS
        }
        for precision in PRECISIONS:
            allowed = [form for form in rates if precision == "mixed" or "--bf16" not in form]
            best = max(allowed, key=rates.__getitem__)
            theirs, ours = [], []
            for _ in range(repeats):
                peer = run_peer(scratch, python, [*flags, *best])
                theirs.append((peer["tokens_per_s"], peer["peak_rss_mib"], peer["losses"]))
                own = train(scratch, 2, f"train.precision={precision}", *settings)
                ours.append((own["tokens_per_second"], own["peak_rss_bytes"] / MIB, own["losses"]))
            trainers = {f"tutti {precision}": ours, " ".join(["transformers", *best]): theirs}
            for trainer, runs in trainers.items():
                rate, peak = (statistics.median(run[i] for run in runs) for i in range(2))
                cells = f"{rate:.0f} | {peak:,.0f} | {runs[0][2][:3]}"
                print(f"| {name} | {trainer} | {cells} |", flush=True)


def memory(scratch: Path) -> None:
    qlora = [LORA, "model.frozen_type=nf4"]
    for size, ranks, settings in (("1.7B", 1, qlora), ("360M", 4, ["sync.shard_parameters=true"])):
        model = f"model.hf=HuggingFaceTB/SmolLM2-{size}-Instruct"
        budget = f"train.memory={2.5 if ranks == 1 else 2.2}GiB"
        run = train(scratch, ranks, model, budget, "train.steps=2", *settings)
        print(size, settings, f"{run['peak_rss_bytes'] / MIB:,.0f} MiB", run["losses"], flush=True)


def plans(scratch: Path) -> None:
    """From a config.json alone, with bytes as tokens, and every chat as long as is allowed."""
    chats = scratch / "long.jsonl"
    chats.write_text((json.dumps({"prompt": "q" * 2000, "completion": "a" * 3000}) + "\n") * 256)
    for name, (ranks, sizes) in RECIPES.items():
        (scratch / name).mkdir()
        (scratch / name / "config.json").write_text(
            json.dumps(LLAMA | dict(zip(SIZES, sizes, strict=True)))
        )
        command: Command = [TUTTI, "check", ROOT / f"configs/recipes/{name}.yaml", "--json"]
        command += ["--gpu=h100", f"--ranks={ranks}", f"model.hf={scratch / name}"]
        print(name, output_of(command, {"CHATS": str(chats)}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "memory", "plans"])
    parser.add_argument("--python", type=Path, required=True, help="with transformers and PEFT")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--weights", nargs="+", choices=WEIGHTS, default=list(WEIGHTS))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        os.environ["HF_HUB_OFFLINE"] = "1"
        output_of([arguments.python, PEER, "--write-data", scratch / "chats.jsonl"], {})
        if arguments.what == "speed":
            speed(scratch, arguments.python, arguments.repeats, arguments.weights)
        else:
            {"memory": memory, "plans": plans}[arguments.what](scratch)


if __name__ == "__main__":
    main()
