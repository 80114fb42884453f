"""The shipped profile against stand-ins for Slurm's commands: a full queue, and each way in which a job can end."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.support import ROOT

POLICY = (
    "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy "
    "(job submit limit, user's size and/or time limits)"
)
SNAKEFILE = """
include: {rules!r}
rule all:
    input: expand("{{name}}.done", name={names!r})
rule train:
    output: "{{name}}.done"
    shell: "false"
"""
# No option shortens the plugin's pauses between polls.
QUICK_SNAKEMAKE = """
import asyncio, snakemake.cli, snakemake_executor_plugin_slurm as plugin, pipeline_lib.jobs.slurm as ours
plugin.Executor.sleep = lambda self: asyncio.sleep(0.3)
ours.PATIENCE_SECONDS = 0.5
snakemake.cli.main()
"""


@pytest.fixture
def run(tmp_path):
    def run(names, *options, **changes):
        site = {"limit": 99, "refusal": POLICY, "fates": {}, "has_accounting": True} | changes
        state = tmp_path / "scheduler.json"
        state.write_text(json.dumps(site | {"jobs": [], "calls": [], "cancelled": [], "refused": 0}))
        stand_in, commands = Path(__file__).with_name("stand_in.py"), tmp_path / "bin"
        commands.mkdir()
        for name in ("sbatch", "sacct", "squeue", "scancel", "scontrol", "sinfo", "sacctmgr"):
            (commands / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{stand_in}" {name} "$@"\n')
            (commands / name).chmod(0o755)
        rules = str(ROOT / "workflow" / "rules" / "cluster.smk")
        (tmp_path / "Snakefile").write_text(SNAKEFILE.format(rules=rules, names=list(names)))
        done = subprocess.run(
            [sys.executable, "-c", QUICK_SNAKEMAKE, f"--profile={ROOT / 'slurm'}", "--keep-going", *options],
            cwd=tmp_path,
            env=os.environ | {"PATH": f"{commands}:{os.environ['PATH']}"},
            capture_output=True,
            text=True,
            timeout=120,
        )
        return done, json.loads(state.read_text())

    return run


@pytest.mark.parametrize(
    ("refusal", "has_accounting"), [(f"sbatch: error: QOSMaxSubmitJobPerUserLimit\n{POLICY}", True), (POLICY, False)]
)
def test_under_a_limit_of_two_every_job_finishes_at_its_first_attempt(run, refusal, has_accounting):
    names = [f"job{number}" for number in range(8)]
    done, site = run(names, limit=2, refusal=refusal, has_accounting=has_accounting)
    assert done.returncode == 0, done.stderr
    assert sorted((job["name"], job["attempt"]) for job in site["jobs"]) == [(name, 1) for name in names]
    assert 0 < site["refused"] <= site["calls"].count("sacct" if has_accounting else "squeue") + 2  # one a poll
    assert done.stderr.count("submitted later") == 1


def test_a_job_that_will_not_finish_is_a_failed_attempt(run):
    lost = {
        "preempted": ["PREEMPTED", "PREEMPTED"],
        "preempted2": ["PREEMPTED", None],
        "vanished": [None, None],
        "runaway": ["RUNNING", None],
        "cancelled": ["CANCELLED by 1000", "CANCELLED"],
        "revoked": ["REVOKED", None],
        "held": ["PENDING", "PENDING|launch failed requeued held"],
    }
    sound = {"requeued": ["PREEMPTED", "PREEMPTED"], "unaccounted": [None, "COMPLETED"]}
    done, site = run(lost | sound, fates=lost | sound)
    assert done.returncode == 0, done.stderr
    assert Counter(job["name"] for job in site["jobs"]) == dict.fromkeys(lost, 2) | dict.fromkeys(sound, 1)
    assert {job["name"] for job in site["jobs"] if job["attempt"] == 2} == set(site["cancelled"]) == set(lost)


def test_a_limit_that_waiting_cannot_meet_fails_the_job(run):
    done, site = run(["long"], limit=0, refusal=f"sbatch: error: QOSMaxWallDurationPerJobLimit\n{POLICY}")
    assert (done.returncode, site["refused"]) == (1, 3)
    assert "submitted later" not in done.stderr


def test_a_limit_of_no_jobs_ends_the_workflow_with_the_reason(run):
    done, _ = run(["a", "b"], limit=0, refusal=f"sbatch: error: AssocMaxSubmitJobLimit\n{POLICY}")
    assert done.returncode == 1
    assert "AssocMaxSubmitJobLimit" in done.stderr.partition("though you have none in its queue")[2]


def test_a_gres_that_the_plugin_refuses_is_named_before_any_job(run):
    done, site = run(["a"], "--set-resources", "train:gres='gpu:a100-80gb:2'")
    assert done.returncode == 1
    assert "--gpus-per-node=a100-80gb:2" in done.stderr
    assert "sbatch" not in site["calls"]
