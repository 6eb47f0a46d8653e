"""Drives an elastic job from a test: starts it, disturbs its groups, and judges how it ends."""

import json
import os
import signal

import numpy as np

ENDLESS = "train.steps=100000000"


class Launch:
    """A job that trains until it is stopped. Its groups have all joined when this returns."""

    def __init__(self, job, *overrides, ranks=3, groups=None):
        self.job, self.overrides = job, overrides
        self.log_file = job.folder / "launch.log"
        known = len(self.events())
        with self.log_file.open("w") as log:
            command = job.command("launch", "-n", str(ranks), ENDLESS, *overrides)
            self.process = job.start(command, stderr=log)
        self.wait_until(lambda: len(self.events()) >= known + (groups or ranks))

    def wait_until(self, condition):
        try:
            self.process.wait_until(condition)
        except AssertionError as error:
            raise AssertionError(self.log()[-3000:]) from error

    def log(self):
        return self.log_file.read_text()

    def status(self):
        return json.loads(self.job.tutti("status", "run", "--json").stdout)

    def events(self):
        path = self.job.folder / "run/membership.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [event for event in map(json.loads, lines) if event["group"] >= 0]

    def processes(self):
        """The first rank's, by group."""
        return {rank["group"]: rank["process"] for rank in reversed(self.status()["ranks"])}

    def after(self, action, *kinds):
        """Calls `action`, and returns the next events, which must be of these kinds."""
        known = len(self.events())
        action()
        self.wait_until(lambda: len(self.events()) >= known + len(kinds))
        news = self.events()[known : known + len(kinds)]
        assert tuple(event["event"] for event in news) == kinds, self.log()[-3000:]
        return news

    def kill(self, group):
        """Returns once the group is back, and the others are known to have stayed."""
        before = self.processes()
        self.after(lambda: os.kill(before[group], signal.SIGKILL), "left", "joined")
        after = self.processes()
        assert [own for own in before if before[own] != after[own]] == [group]

    def start_joiner(self, *overrides, ranks=1, token="run/join.token", prefix=(), program=None):
        command = [*prefix, program or self.job.program, "join", self.status()["address"]]
        command += ["--token-file", token, *overrides]
        with (self.job.folder / "join.log").open("w") as log:
            return self.job.start(*[command] * ranks, stderr=log)

    def join(self, *overrides, **options):
        started = []
        self.after(lambda: started.append(self.start_joiner(*overrides, **options)), "joined")
        return started[0]

    def refusal(self, *overrides, **options):
        self.start_joiner(*overrides, **options).finish(2)
        return (self.job.folder / "join.log").read_text()

    def train_for(self, steps):
        # The status is as old as the last heartbeat, which may be from before the last event.
        goal = max(self.status()["step"], self.events()[-1]["step"]) + steps
        self.wait_until(lambda: self.status()["step"] >= goal)

    def stop(self):
        self.job.tutti("stop", "run")
        self.process.finish(75)
        assert self.status()["step"] == max(self.job.run().checkpoints())
        return self.status()["step"]

    def assert_ends_as_a_plain_run(self, tolerance=1e-4, reads_checkpoint=False):
        steps, run = self.stop(), self.job.run()
        plain = self.job.train(*self.overrides, f"train.steps={steps}", output="plain")
        run.assert_same_weights(plain, tolerance)
        assert run.metrics("step") == list(range(1, steps + 1))
        np.testing.assert_allclose(run.metrics("loss"), plain.metrics("loss"), tolerance, tolerance)
        logs = "".join(path.read_text() for path in run.path.glob("logs/*/rank-0.log"))
        assert ("resuming from" in logs) == reads_checkpoint
        assert not list(run.path.glob(".fence*"))
        return plain
