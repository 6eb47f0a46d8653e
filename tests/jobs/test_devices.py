"""The choice of a device where there is no GPU to use, and the self-test."""

import re

import pytest
from build_folder import BUILD

FAKE_DRIVER = BUILD / "tests/cuda/fake"
# A driver that finds no GPU, whatever this machine has.
WITHOUT_GPU = ["env", f"LD_LIBRARY_PATH={FAKE_DRIVER}", "FAKE_STATUS=100", "CUDA_VISIBLE_DEVICES="]
REASON = "no GPU is visible|this build has no CUDA module"


def test_cuda_never_falls_back_to_the_cpu(job):
    rank = WITHOUT_GPU + job.command("train", "device=cuda")
    log = job.start(rank, rank).finish(2).stderr
    assert len(re.findall(f"device: ({REASON})", log)) == 1
    assert not job.run().path.exists()
    selftest = [*WITHOUT_GPU, job.program, "selftest", "--device", "cuda"]
    assert re.search(f"--device: ({REASON})", job.start(selftest).finish(2).stderr)


def test_auto_warns_of_a_driver_that_it_cannot_use(job):
    rank = WITHOUT_GPU + job.command("train", "device=auto")
    log = job.start(rank, rank).finish().stderr
    assert len(re.findall(f"warning: .*all use the CPU.*({REASON})", log)) == 1
    assert " on cpu: 2 ranks" in log


def test_ranks_must_want_the_same_device(job):
    ranks = [job.command("train", f"device={device}") for device in ["cpu", "auto"]]
    assert "device: cpu on rank 0, auto on rank 1" in job.start(*ranks).finish(2).stderr


@pytest.mark.parametrize(("ranks", "collectives"), [(1, 0), (3, 5)])
def test_selftest_passes_on_the_cpu(job, ranks, collectives):
    lines = job.tutti("selftest", "--device", "cpu", ranks=ranks).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["ok"] * (5 + collectives + 2)
    assert sum("GB/s" in line for line in lines) == collectives
