"""The bundle needs nothing of its machine but glibc and a shell."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from build_folder import ROOT, has_sanitizers

GLIBC = ["libc.so.6", "libm.so.6"]
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
CONFIG = """
output: /scratch/run
model: {name: cnn, channels: [4], hidden: [16]}
data: {train: {format: synthetic, samples: 640, shape: [1, 8, 8]}}
optimizer: {name: sgd, lr: 0.05, momentum: 0.9}
train: {epochs: 5, batch_size: 32, threads: 1}
log: {every: 10}
"""
# The mounts end with the namespace, so deleting the folder can never reach into /dev.
ENTER = """
mount --rbind /proc "$0/proc" && mount --rbind /dev "$0/dev" &&
exec chroot "$0" /bin/sh -c 'cd /scratch && PATH=/opt/moved/bin TMPDIR=/scratch exec "$@"' sh "$@"
"""


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def libraries_of(file):
    return dict(re.findall(r"(\S+) => (\S+)", output_of("ldd", file)))


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    if has_sanitizers():
        pytest.skip("a build with sanitizers is not for bundling")
    if "TUTTI_PREFIX" in os.environ:
        pytest.skip("the bundle is made of Debian's packages")
    file = tmp_path_factory.mktemp("bundle") / "an archive.tar.gz"
    output_of(ROOT / "scripts/bundle", file)
    return file


def unpack(archive, folder):
    folder.mkdir(parents=True)
    output_of("tar", "-xf", archive, "--strip-components=1", "-C", folder)


def test_it_is_small_and_lacks_only_glibc_and_nvidias_libraries(archive, tmp_path):
    assert archive.stat().st_size < 64 * 2**20
    bundle = tmp_path / "moved"
    unpack(archive, bundle)
    theirs = re.compile(r"lib(c|m|dl|rt|pthread)\.so|lib(cu|nv|nccl)")
    assert [file for file in bundle.glob("lib/*") if theirs.match(file.name)] == []
    for module in [bundle / "libexec/tutti", *bundle.glob("lib/libtutti*")]:
        for name, path in libraries_of(module).items():
            assert theirs.match(name) or Path(path).is_relative_to(bundle), name


def test_it_trains_on_two_ranks_in_a_bare_chroot(archive, tmp_path):
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "true"]).returncode != 0:
        pytest.skip("a chroot with /proc and /dev needs root, and the right to mount")
    loader = re.search(r"/\S*ld-linux\S+", output_of("ldd", "/bin/sh")).group()
    found = libraries_of(ROOT / "build/bin/tutti")
    for file in ["/bin/sh", loader, *(found[name] for name in GLIBC)]:
        copy = tmp_path / file.lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    for folder in ["proc", "dev", "scratch"]:
        (tmp_path / folder).mkdir()
    unpack(archive, tmp_path / "opt/moved")
    (tmp_path / "scratch/job.yaml").write_text(CONFIG)

    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "2"]
    train = [*mpirun, "tutti", "train", "job.yaml"]
    output_of("unshare", "--mount", "sh", "-c", ENTER, tmp_path, *train, env={"PATH": PATH})

    run = tmp_path / "scratch/run"
    assert json.loads((run / "summary.json").read_text())["world_size"] == 2
    losses = [json.loads(line)["loss"] for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert losses[-1] < losses[0] / 2
