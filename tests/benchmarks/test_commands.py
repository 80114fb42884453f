"""The timed commands would take minutes, so a stand-in plans each experiment and marks its jobs as done."""

import os
import re
from pathlib import Path

import pytest

from benchmarks import commands
from benchmarks.workload import Workload
from tests.support import ROOT

RULES = set(re.findall(r"rule (\w+):", "".join(file.read_text() for file in (ROOT / "workflow").rglob("*.smk"))))


@pytest.fixture(autouse=True)
def planned_and_not_run(monkeypatch):
    def seconds_of(command, folder):
        """Our jobs take one second each, and those of any other program three."""
        seconds = 1 if command[0] == commands.CGCL else 3
        if "--until" in command:
            assert set(command[command.index("--until") + 1 :]) <= RULES
        if command[1] != "run":
            return seconds
        plan = commands.plan_in(folder, folder / command[2])
        jobs = [*plan.stages.values(), *plan.evaluations.values()]
        for turn, job in enumerate(jobs):
            job.marker.parent.mkdir(parents=True, exist_ok=True)
            job.marker.touch()
            os.utime(job.marker, (turn * seconds,) * 2)
        return seconds * len(jobs)

    monkeypatch.setattr(commands, "seconds_of", seconds_of)


def test_two_releases_are_compared(tmp_path):
    fixed, whole = commands.against_older(Path("older"), ROOT / "config" / "demo.yaml", tmp_path)
    assert fixed == ("a job with one row of work", "1.00 s against 3.00 s")
    assert whole[0] == "all of demo.yaml" and whole[1].startswith("3.00x")


def test_the_other_timed_experiments_can_be_planned(tiny_t5, tmp_path):
    assert dict(commands.start_up(None, tmp_path))["a job with one row of work"] == "1.00 s"
    [(_, figure)] = commands.whole_experiment(Workload(tiny_t5, "cpu"), None, 0, tmp_path)
    assert figure == "0.50x (6 s against 3 s)"
