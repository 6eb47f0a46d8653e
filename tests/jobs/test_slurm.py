"""`tutti submit`: its script, and that script under a Slurm of the test's own on loopback."""

import json
import os
import re
import shutil
import subprocess

import pytest
from build_folder import SANITIZER_OPTIONS
from conftest import needs_gloo
from local_slurm import local_slurm, until

AWKWARD = "a b'c\"$(touch x)`y`;\n#"


def script_of(job, *overrides, status=0):
    return job.start(job.command("submit", "--dry-run", *overrides)).finish(status)


def test_script_asks_for_what_the_config_says(job):
    job.config["slurm"] = {"nodes": 2, "gpus_per_node": 4, "mem": "64G", "time": "36h"}
    job.config["slurm"] |= {"account": 'a "b"', "options": ["-C a100"], "setup": ["module load x"]}
    script = script_of(job).stdout
    asked = {"--nodes=2", "--ntasks-per-node=4", "--gres=gpu:4", "--exclusive", "--mem=64G"}
    asked |= {"--time=1-12:00:00", "--signal=B:USR1@180", '--account="a \\"b\\""', "-C a100"}
    assert asked <= set(re.findall("^#SBATCH (.*)", script, re.M))
    assert script.index("\nmodule load x\n") < script.index("srun")
    assert not job.run().path.exists()
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)


@pytest.mark.parametrize("given", ["90", "'90:00'", "'1:30:00'", "'0-1:30'", "1.5h"])
def test_every_form_of_a_time_is_read(job, given):
    assert "#SBATCH --time=0-01:30:00\n" in script_of(job, f"slurm.time={given}").stdout


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("slurm.time=1:2:3:4", "a time such as"),
        ("slurm={time: 2m, save_before: 5m}", "no time to train"),
        ('slurm.partition="a\\nrm x"', "line end"),
        ("output=100%", "Slurm rewrites"),
        ("slurm.options=[qos]", "an option of sbatch"),
    ],
)
def test_what_sbatch_could_not_take_is_refused(job, override, message):
    assert message in script_of(job, override, status=2).stderr


STEP = ["SLURM_STEP_NUM_TASKS=4", "SLURM_PROCID=0"]


@pytest.mark.parametrize("words", ["keys", "status run", "report run", "--version"])
def test_commands_that_need_no_ranks_work_in_any_step(job, words):
    job.train()
    in_step = job.start(["env", *STEP, "PMIX_RANK=0", job.program, *words.split()]).finish()
    assert in_step.stdout == job.tutti(*words.split()).stdout


def test_task_that_mpi_leaves_alone_is_refused(job):
    log = job.start(["env", *STEP, "PMIX_RANK=0", *job.command("train")]).finish(2).stderr
    assert "4 tasks were started, but " in log and "puts this one in a world of 1" in log
    assert not job.run().path.exists()


@pytest.fixture(scope="module")
def slurm():
    """Runs one of Slurm's commands, or any other, against the cluster."""
    if os.geteuid() != 0 or not all(map(shutil.which, ["munged", "slurmctld", "slurmd"])):
        pytest.skip("it needs root, and what 'scripts/setup slurm' installs")
    with local_slurm(os.environ | SANITIZER_OPTIONS) as call:
        yield call


@pytest.mark.parametrize(("launcher", "may_requeue"), [("auto", True), ("mpirun", False)])
def test_job_is_signalled_goes_back_to_the_queue_and_completes(job, slurm, launcher, may_requeue):
    # A run that dawdles on its first turn cannot end before the signal comes.
    job.use_probes()
    job.config["data"]["transforms"] = ["trap"]
    job.config["output"] = AWKWARD
    job.config["slurm"] = {
        "tasks_per_node": 2,
        "launcher": launcher,
        "options": [
            f"--comment={AWKWARD.replace(chr(10), '')}",
            *["--no-requeue"] * (not may_requeue),
        ],
        "setup": ["[[ -e turns ]] || export NAP_AT_SAMPLE=30", "echo $SLURM_JOB_ID >>turns"],
    }
    submitted = slurm(*job.command("submit"), cwd=job.folder)
    assert submitted.returncode == 0, submitted.stderr
    number = submitted.stdout.split()[-1]
    run = job.run(AWKWARD)
    assert "is in the queue" in slurm(*job.command("submit"), cwd=job.folder).stderr
    (job.folder / "job.yaml").write_text("the job has its own copy")

    until((run.path / ".health").exists)
    assert slurm("squeue", "--noheader", "--format=%k").stdout == AWKWARD.replace("\n", "") + "\n"
    slurm("scancel", "--batch", "--signal=USR1", number)
    until(lambda: slurm("squeue", "--noheader").stdout == "")

    log = (run.path / "slurm.log").read_text()
    [step] = re.findall(r"stopped by a signal, with a checkpoint of step (\d+)", log)
    assert f"resuming from the checkpoint of step {step}\n" in log
    first, second = (job.folder / "turns").read_text().split()
    assert (first == second) == may_requeue
    assert "JobState=COMPLETED" in slurm("scontrol", "show", "job", second).stdout
    run.assert_same_weights(job.train(ranks=2))
    assert not list(job.folder.rglob("x"))


@pytest.mark.parametrize("launcher", ["srun", "mpirun"])
def test_cancelled_job_saves_on_a_slow_disk_with_only_what_its_setup_exports(job, slurm, launcher):
    job.use_probes()
    job.config |= {"train": {"steps": 10**9}, "checkpoint": {"every": "1h"}, "log": {"every": 1000}}
    kept = ["SLURM_CONF", "OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "PATH"]
    exports = {name: slurm("printenv", name).stdout.strip() for name in kept} | SANITIZER_OPTIONS
    exports["SLOW_ONCE"] = job.folder / "slow"
    job.config["slurm"] = {
        "tasks_per_node": 2,
        "launcher": launcher,
        "options": ["--export=NONE"],
        "setup": [f"export {name}='{value}'" for name, value in exports.items()],
    }
    job.config["slurm"]["setup"].append("set -euo pipefail")
    number = slurm(*job.command("submit"), cwd=job.folder).stdout.split()[-1]
    run = job.run()
    until((run.path / "times.json").exists)
    (job.folder / "slow").touch()
    slurm("scancel", number)
    until(lambda: slurm("squeue", "--noheader").stdout == "")
    assert run.checkpoints(), (run.path / "slurm.log").read_text()
    assert not (job.folder / "slow").exists()


def test_job_that_diverges_is_not_requeued(job, slurm):
    job.config["optimizer"] = {"name": "sgd", "lr": 1e30}
    job.config["train"]["steps"] = 1000
    job.config["slurm"] = {"setup": ["echo $SLURM_JOB_ID >>turns"]}
    number = slurm(*job.command("submit"), cwd=job.folder).stdout.split()[-1]
    until(lambda: slurm("squeue", "--noheader").stdout == "")
    assert (job.run().path / "divergence.json").exists()
    assert (job.folder / "turns").read_text().split() == [number]


def test_command_typed_into_an_interactive_step_trains_alone(job, slurm):
    shell = ["sh", "-c", '[ "$SLURM_PROCID" != 0 ] || "$@"; exit', "sh", *job.command("train")]
    terminal, stdin = os.openpty()
    srun = ["sh", "-c", 'exec "$@" >&0', "sh", "timeout", "30", "srun"]
    done = slurm(*srun, "--mpi=pmix", "-n", "2", "--pty", *shell, cwd=job.folder, stdin=stdin)
    for end in (terminal, stdin):
        os.close(end)
    assert done.returncode == 0, done.stderr
    assert job.run().summary()["world_size"] == 1


def test_srun_without_pmix_is_refused_before_anything_is_written(job, slurm):
    done = slurm("srun", "--mpi=none", "-n", "2", *job.command("train"), cwd=job.folder)
    assert done.returncode == 2
    assert "srun --mpi=pmix" in done.stderr
    assert not job.run().path.exists()


def test_a_sweep_runs_in_arrays_that_slurm_allows_and_outlives_a_failed_trial(job, slurm):
    job.config["output"] = AWKWARD
    job.config["slurm"] = {"cpus_per_task": 1}
    job.config["sweep"] = {"grid": {"model.outputs": [3, 2, 4, 5]}, "max_parallel": 2}
    assert (
        "#SBATCH --array=0-3%2\n"
        in slurm(*job.command("sweep", "--slurm", "--dry-run"), cwd=job.folder).stdout
    )
    submitted = slurm(*job.command("sweep", "--slurm"), cwd=job.folder)
    assert submitted.returncode == 0, submitted.stderr
    until(lambda: slurm("squeue", "--noheader").stdout == "")
    assert job.tutti("report", AWKWARD).stdout.count("finished") == 3
    assert "done: 12 steps" in (job.folder / AWKWARD / "logs/trial-3.log").read_text()
    assert "outside the model's" in (job.folder / AWKWARD / "logs/trial-1.log").read_text()


@needs_gloo
def test_a_second_job_joins_an_elastic_one_and_is_cancelled(job, slurm):
    job.config |= {"train": {"steps": 10**9, "batch_size": 16}, "log": {"every": 1000}}
    job.config |= {"launch": {"elastic": True}, "slurm": {"cpus_per_task": 1}}
    first = slurm(*job.command("submit"), cwd=job.folder).stdout.split()[-1]

    def status():
        return json.loads(job.tutti("status", "run", "--json").stdout)

    address = until(lambda: status().get("address"))
    script = f"srun {job.program} join {address} --token-file run/join.token"
    second = slurm("sbatch", "--wrap", script, cwd=job.folder).stdout.split()[-1]
    until(lambda: len(status()["membership"]) == 2)
    slurm("scancel", second)
    until(lambda: len(status()["membership"]) == 3)
    left = status()["membership"][2]
    assert (left["group"], left["reason"]) == (1, "it was told to stop")
    until(lambda: status()["step"] > left["step"] + 10)
    slurm("scancel", first)
    until(lambda: slurm("squeue", "--noheader").stdout == "")
    step = max(job.run().checkpoints())
    assert (status()["state"], status()["step"]) == ("stopped", step)
    assert step > left["step"]


@needs_gloo
@pytest.mark.parametrize("launcher", ["srun", "mpirun"])
def test_an_elastic_jobs_group_of_two_is_a_step_of_its_own(job, slurm, launcher):
    plain = job.train(ranks=2, output="plain")
    job.config |= {"launch": {"elastic": True}, "sync": {"group": "node"}}
    job.config["slurm"] = {"tasks_per_node": 2, "launcher": launcher}
    slurm(*job.command("submit"), cwd=job.folder)
    until(lambda: slurm("squeue", "--noheader").stdout == "")
    assert "done: 12 steps" in (job.folder / "run/slurm.log").read_text()
    job.run().assert_same_weights(plain, 1e-6)
