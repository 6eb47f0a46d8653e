#!/usr/bin/env python3
"""Sharded parameters: `speed` beside PyTorch's FSDP2, and `memory` over a run's whole life.

`plans` holds what `tutti check` predicts against the peaks of real runs.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

import compare
from compare import MPIRUN, PEER_ENVIRONMENT, ROOT, TUTTI, UNBOUND, WARMUP_STEPS, Command, output_of

SHARDED = "sync.shard_parameters=true"
MIB = 2**20


@dataclass(frozen=True)
class Gpt:
    width: int
    depth: int
    vocabulary: int
    context: int
    batch: int
    steps: int

    def settings(self) -> list[str]:
        """For configs/bench/gpt.yaml."""
        sizes = f"width: {self.width}, depth: {self.depth}, heads: {self.width // 64}"
        return [
            f"model={{{sizes}, vocabulary: {self.vocabulary}, context: {self.context}}}",
            f"data.train={{vocabulary: {self.vocabulary}, sequence_length: {self.context}}}",
            f"train.batch_size={self.batch}",
            "task={name: language_model, sample_length: 0}",
        ]


MODELS = {"gpt": Gpt(256, 4, 256, 128, 16, 20), "gpt2_124m": Gpt(768, 12, 50257, 128, 4, 4)}
MODES = ["{}", "{shard_optimizer: true}", "{shard_parameters: true}", "{compression: topk}"]
MODES += ["{compression: powersgd}", "{mode: partial, delay: 4}", "{mode: diloco}"]


def run_peer(model: Gpt, python: Path, environment: dict[str, str]) -> tuple[float, float]:
    command: Command = [python, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", ROOT / "bench/peer_fsdp.py", f"--warmup={WARMUP_STEPS}"]
    command += [f"--{name}={value}" for name, value in asdict(model).items()]
    output = output_of(command, environment)
    report, _ = json.JSONDecoder().raw_decode(output, output.index("{"))
    return report["samples_per_s"], report["peak_mib"]


def speed(python: Path, repeats: int, only: str | None) -> None:
    setup = compare.Setup("cpu", 2, compare.DATA, python)
    # Keeping freed tensors is PyTorch's fastest form, and returning them its smallest.
    lean = {key: value for key, value in PEER_ENVIRONMENT.items() if "MALLOC" not in key}
    print("| model | form | samples/s | peak MiB a rank |\n| --- | --- | --: | --: |")
    for name, model in MODELS.items():
        if only not in (None, name):
            continue
        runs: dict[str, list[tuple[float, float]]] = {}
        for _ in range(repeats):
            for form, keys in {"tutti, replicated": [], "tutti, sharded": [SHARDED]}.items():
                run = compare.run_tutti("gpt", model.steps, setup, *model.settings(), *keys)
                runs.setdefault(form, []).append((run.samples_per_second, run.peak_mib))
            for form, environment in {"FSDP2, fastest": PEER_ENVIRONMENT, "FSDP2": lean}.items():
                runs.setdefault(form, []).append(run_peer(model, python, environment))
        for form, results in runs.items():
            rate, peak = map(statistics.median, zip(*results, strict=True))
            print(f"| `{name}` | {form} | {rate:.2f} | {peak:,.0f} |", flush=True)


def peak_of(command: Command, ranks: int) -> float:
    """The most that any of its processes has had resident, in MiB, as the kernel counts it."""
    launcher: Command = [*MPIRUN, *UNBOUND, "-n", str(ranks)] if ranks > 1 else []
    with tempfile.NamedTemporaryFile("r") as peaks:
        output_of([*launcher, "/usr/bin/time", "-a", "-o", peaks.name, "-f", "%M", *command])
        return max(map(int, peaks.read().split())) / 1024


def plan_of(arguments: Command, ranks: int) -> dict[str, int]:
    plan: dict[str, int] = json.loads(
        output_of([TUTTI, "check", "--json", "-n", str(ranks), *arguments])
    )
    return plan


def memory() -> None:
    """GPT-2 124M is saved on four ranks, resumed on three, and exported."""
    model = Gpt(768, 12, 50257, 32, 4, 2)
    print("| stage | ranks | peak MiB | planned | bound |\n| --- | --: | --: | --: | --: |")
    with tempfile.TemporaryDirectory() as scratch:
        job: Command = [
            compare.config_of("gpt"),
            *model.settings(),
            SHARDED,
            f"output={scratch}/run",
        ]
        job += ["checkpoint={every: 1, keep: 1}"]
        for stage, ranks, steps in [("train, save, export", 4, 2), ("resume, save, export", 3, 4)]:
            plan = plan_of(job, ranks)
            peak = peak_of([TUTTI, "train", *job, f"train.steps={steps}"], ranks)
            bound = 1.25 * 16 * plan["parameters"] / ranks / MIB + 200
            planned = plan["memory_bytes"] / MIB
            print(f"| {stage} | {ranks} | {peak:.0f} | {planned:.0f} | {bound:.0f} |", flush=True)
        peak = peak_of([TUTTI, "export", f"{scratch}/run", "-o", f"{scratch}/model.onnx"], 1)
        print(f"| `tutti export` | 1 | {peak:.0f} | | |")


def plans(python: Path) -> None:
    setup = compare.Setup("cpu", 1, compare.DATA, python)
    with tempfile.TemporaryDirectory() as scratch:
        cases = {f"`{name}`": (name, list[str]()) for name in compare.WORKLOADS}
        cases |= {f"`resnet18`, `{sync}`": ("resnet18", [f"sync={sync}"]) for sync in MODES[1:]}
        for name in ("resnet18", "mobilenet_v2", "gpt"):
            file = f"{scratch}/{name}.onnx"
            output_of([python, ROOT / "bench/peer_ddp.py", name, f"--export={file}"])
            cases[f"`{name}`, imported"] = (name, ["model=null", f"model.onnx={file}"])
        print("| job | planned MiB | peak | ratio |\n| --- | --: | --: | --: |")
        for number, (label, (workload, settings)) in enumerate(cases.items()):
            train = compare.tutti_command(workload, 4, setup, Path(scratch, str(number)))
            planned = plan_of([*train[2:], *settings], 2)["memory_bytes"] / MIB
            peak = peak_of([*train, *settings], 2)
            print(f"| {label} | {planned:.0f} | {peak:.0f} | {planned / peak:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "memory", "plans"])
    parser.add_argument("--repeats", type=int, default=3, help="runs of each form (default 3)")
    parser.add_argument("--model", choices=MODELS, help="for speed (default: each)")
    parser.add_argument("--python", type=Path, help="one with PyTorch (default: install it)")
    arguments = parser.parse_args()
    subprocess.run([ROOT / "scripts/build"], stdout=subprocess.DEVNULL, check=True)
    if arguments.part == "memory":
        memory()
    elif arguments.part == "plans":
        plans(arguments.python or compare.install_peer())
    else:
        speed(arguments.python or compare.install_peer(), arguments.repeats, arguments.model)


if __name__ == "__main__":
    try:
        main()
    except compare.RunError as error:
        raise SystemExit(str(error)) from None
