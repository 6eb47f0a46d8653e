"""`tutti check --gpu` compiles a step for a described GPU. These are the budgets of its counts."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
GPT2 = (ROOT / "configs/bench/gpu/gpt2.yaml", "train.batch_size=16")
RESNET = (ROOT / "configs/bench/gpu/resnet50.yaml", "train.batch_size=256")


def check(job, *arguments, **keywords):
    return job.tutti("check", "--samples=1", *arguments, **keywords)


def counts(job, *arguments):
    return json.loads(check(job, "--gpu=h100", "--json", *arguments).stdout)


@pytest.mark.parametrize(
    ("arguments", "gigabytes", "launches", "arena"),
    [(GPT2, 21, 350, 6.2), ((*GPT2, "model.dropout=0.1"), 23, 350, 6.5), (RESNET, 58, 460, 11)],
    ids=["gpt2", "gpt2 with dropout", "resnet50"],
)
def test_a_step_keeps_to_its_budgets(job, arguments, gigabytes, launches, arena):
    step = counts(job, *arguments)
    assert step["generated_bytes"] < gigabytes * 1e9
    assert step["launches"] < launches
    assert step["arena_bytes"] < arena * 1e9


def test_the_estimate_is_labelled_and_no_faster_than_the_peak(job):
    assert "nothing ran on a GPU" in check(job, "--gpu", "H100", *GPT2).stdout
    step = counts(job, *GPT2)
    # Six operations for each weight and token, and causal attention's 6 L D for each layer.
    assert step["flops"] == pytest.approx(16 * 1024 * 6 * (123.5e6 + 12 * 1024 * 768), 0.01)
    assert step["step_seconds"] > step["flops"] / 989e12
    slower = json.loads(check(job, "--gpu=a100", "--json", *GPT2).stdout)
    assert slower["step_seconds"] > step["flops"] / 312e12


def test_a_slow_link_sets_the_time(job):
    step = counts(job, *GPT2, "-n", "4", "--link", "10000")
    assert step["step_seconds"] == pytest.approx(step["bytes_sent"] / 1.25e9, 0.05)
    assert counts(job, *GPT2, "-n", "4")["step_seconds"] < 0.02


def test_a_job_too_large_for_the_gpu_is_told_what_fits(job):
    refusal = check(job, "--gpu=l4", GPT2[0], "train.batch_size=128", status=2).stderr
    check(
        job,
        "--gpu=l4",
        GPT2[0],
        "train.batch_size=128",
        re.search(r"; (\S+) would fit", refusal)[1],
    )
    assert "h100" in check(job, "--gpu=h1000", *GPT2, status=2).stderr


def stored_by(job, *arguments):
    """The type and shape of each result of a kernel."""
    graph = check(job, "--gpu=h100", "--graph", *arguments).stdout
    free = ("state", "constant", "input", "reshape", "transpose", "broadcast", "slice")
    return [
        (dtype, [int(size) for size in shape.split(", ") if size])
        for op, results in re.findall(r"^%\d+ = (\w+).* -> (.*)$", graph, re.MULTILINE)
        for dtype, shape in re.findall(r"(\w+)\[([\d, ]*)\]", results)
        if op not in free
    ]


def assert_lean(stored, batch, length, width):
    """The batch and the length are primes that no other size is a multiple of."""
    tokens = [
        (dtype, math.prod(shape))
        for dtype, shape in stored
        if math.prod(shape) % (batch * length) == 0
    ]
    assert ("bfloat16", batch * length * width) in tokens
    assert [each for each in tokens if each[1] % length**2 == 0] == []
    assert [
        each for each in tokens if each[0] == "float32" and each[1] >= batch * length * width
    ] == []


def test_a_vit_stores_no_scores_and_no_float32_activation(job):
    model = "model={name: vit, outputs: 1000, depth: 2, dropout: 0.1}"
    assert_lean(stored_by(job, RESNET[0], model, "train.batch_size=61"), 61, 197, 768)


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_nor_does_an_imported_bert_with_padding(job, exporter):
    tokens = np.ones((61, 13), np.int64)
    for name, array in {"ids": tokens, "mask": tokens, "labels": tokens[:, 0]}.items():
        np.save(job.folder / f"{name}.npy", array)
    inputs = {"input_ids": "ids.npy", "attention_mask": "mask.npy"}
    job.config |= {
        "model": {"onnx": str(Path(__file__).parent / f"exports/bert_{exporter}.onnx")},
        "data": {"train": {"format": "npy", "inputs": inputs, "targets": "labels.npy"}},
        "train": {"batch_size": 61, "precision": "bf16"},
    }
    assert_lean(stored_by(job, job.command("check")[2]), 61, 13, 16)


def test_a_group_inside_a_host_does_not_use_the_link_between_hosts(job):
    slow = *GPT2, "-n", "16", "--link", "1000", "sync.mode=diloco", "train.batch_size=256"
    assert counts(job, *slow, "sync.group=node")["step_seconds"] < 0.5


def test_mixed_is_bf16_on_a_gpu(job):
    assert counts(job, *GPT2, "train.precision=mixed") == counts(job, *GPT2, "train.precision=bf16")


def test_the_optimizers_matmuls_are_no_part_of_mfu(job):
    def mfu(*settings):
        return int(re.search(r"MFU (\d+)", check(job, "--gpu=h100", *GPT2, *settings).stdout)[1])

    assert mfu("optimizer.name=muon") < mfu() / 2
