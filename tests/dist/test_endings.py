"""A job in which one rank fails ends on all ranks."""

import subprocess

from build_folder import BIN

PROGRAM = BIN / "dist_rank_tests"


def run_on_two_ranks(test):
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    choice = ["--gtest_also_run_disabled_tests", f"--gtest_filter=DISABLED_Ending.{test}"]
    return subprocess.run([*mpirun, PROGRAM, *choice], capture_output=True, text=True, timeout=120)


def test_abort_ends_a_waiting_rank_and_sets_the_exit_status():
    job = run_on_two_ranks("OneRankAborts")
    assert job.returncode == 75
    assert "not heard from" not in job.stdout


def test_ranks_that_disagree_on_a_size_are_told_so():
    job = run_on_two_ranks("RanksDisagreeOnASize")
    assert job.returncode != 0
    assert "the ranks are not in the same collective" in job.stdout
