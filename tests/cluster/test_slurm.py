"""The shipped profile on a real Slurm with partitions `cpu` and `gpu`. Its GPUs need not exist."""

import os
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load

from tests.support import ROOT
from tests.workflow.project import STORE, Project

pytestmark = pytest.mark.cluster

# The plugin waits ever longer between polls, up to three minutes, and no option stops that.
QUICK_SNAKEMAKE = (
    sys.executable,
    "-c",
    "import asyncio, snakemake.cli, snakemake_executor_plugin_slurm as plugin; "
    "plugin.Executor.sleep = lambda self: asyncio.sleep(0.5); snakemake.cli.main()",
)
NO_ACCOUNTING = ("--slurm-status-command=squeue", "--slurm-init-seconds-before-status-checks=1")
# Stands before the real sbatch, to record each call, to reject one when asked, and to allow two jobs at a time.
# Slurm enforces such a limit only with an accounting database.
SBATCH = """#!/bin/sh
if rm faults/reject.sbatch 2>/dev/null; then
    exec {sbatch} "$@" --partition=no-such-partition
fi
if [ "$(squeue --noheader --user="$(id -un)" | wc -l)" -ge 2 ]; then
    echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2
    exit 1
fi
echo "$@" >>sbatch.log
exec {sbatch} "$@"
"""


def on_slurm(project, *options, profile=ROOT / "slurm", **keywords):
    sbatch = project.folder / "bin" / "sbatch"
    sbatch.parent.mkdir(exist_ok=True)
    sbatch.write_text(SBATCH.format(sbatch=shutil.which("sbatch")))
    sbatch.chmod(0o755)
    project.environment["PATH"] = f"{sbatch.parent}:{os.environ['PATH']}"
    return project.snakemake(f"--profile={profile}", *NO_ACCOUNTING, *options, program=QUICK_SNAKEMAKE, **keywords)


def submissions(project, rule):
    """sbatch's options for each accepted job of a rule or group."""
    calls = [call.partition(" --wrap=")[0] for call in (project.folder / "sbatch.log").read_text().splitlines()]
    return [call for call in calls if f"--comment rule_{rule}" in call]


def number(option, call):
    return int(re.search(f" {option} (\\d+)", call)[1])


def assert_same_weights(project, local, stages):
    """To rounding, since a cluster job may have more threads than a local one."""
    trained, expected = project.weights(), local.weights()
    assert len(trained) == stages
    for key, weights in trained.items():
        for name, tensor in load(expected[key]).items():
            assert_allclose(load(weights)[name], tensor, atol=1e-4)


@pytest.fixture(scope="module")
def settings(tiny_t5, tiny_llama):
    return {
        "name": "on the cluster",
        "orders": {"mine": ["colour", "mood"]},
        "grids": [{"models": [str(tiny_t5)], "methods": ["olora+cgcl"]}, {"models": [str(tiny_llama)]}],
    }


@pytest.fixture(scope="module")
def local(tmp_path_factory, settings):
    project = Project(tmp_path_factory.mktemp("local"), **settings)
    project.run()
    return project


@pytest.fixture(scope="module")
def troubled(tmp_path_factory, settings):
    """The queue is short, one submission is rejected, one job is cancelled, and one is killed while it writes."""
    project = Project(tmp_path_factory.mktemp("cluster"), **settings)
    (project.folder / "faults" / "reject.sbatch").write_text("no stage")
    project.sabotage("scancel", "olora+cgcl/n8-seed0/02-mood")
    project.sabotage("kill", "any-lora/n8-seed0/01-colour")
    return SimpleNamespace(project=project, done=on_slurm(project))


def test_after_three_faults_both_families_give_the_results_of_a_local_run(troubled, local):
    project = troubled.project
    assert not list((project.folder / "faults").iterdir())
    assert "invalid partition" in troubled.done.stderr
    assert "submitted later" in troubled.done.stderr
    assert "CANCELLED" in troubled.done.stderr
    assert len(local.scores()) == 6
    assert project.scores() == local.scores()
    assert project.predictions() == local.predictions()
    assert_same_weights(project, local, stages=4)


def test_only_the_broken_stages_are_submitted_again_and_ask_for_more(troubled):
    trained = submissions(troubled.project, "train")
    assert (len(trained), len(submissions(troubled.project, "evaluate"))) == (4 + 2, 4)
    first, second = (call for call in trained if re.search(r"cgcl.n8-seed0.02-mood", call))
    assert number("--mem", second) > number("--mem", first)
    assert number("-t", second) > number("-t", first)


def test_requests_reach_the_scheduler(troubled):
    for rule, partition, gpus in (("train", "gpu", ["4"]), ("evaluate", "gpu", ["1"]), ("augment", "cpu", [])):
        calls = submissions(troubled.project, rule)
        assert calls
        for call in calls:
            assert f" -p {partition} " in call
            assert " --nodes=1 " in call
            assert re.findall(r"--gpus=(\d+)", call) == gpus
    assert len(submissions(troubled.project, "")) == 6 + 4 + 2  # fetching, checking and reporting are not queued


def test_a_kill_in_a_packed_chain_retrains_only_its_last_stage(tmp_path, settings, local):
    project = Project(tmp_path, **settings | {"grids": settings["grids"][1:]})
    profile = shutil.copytree(ROOT / "slurm", tmp_path / "slurm") / "config.yaml"
    edited = profile.read_text().replace("pack_chains: false", "pack_chains: true")
    profile.write_text(edited.replace("    gpu: 4", '    gres: "gpu:2"'))
    project.sabotage("kill", "02-mood")
    on_slurm(project, profile="slurm")

    calls = submissions(project, "")
    assert [re.findall(r"--g(?:res|pus)=\S+", call) for call in calls] == [["--gres=gpu:2"]] * 2
    first, last = sorted((tmp_path / STORE / "logs" / "train").rglob("*.log"))
    assert "already trained" in first.read_text()
    assert "3/3" in last.read_text()
    first, killed, retried = (tmp_path / "parents").read_text().split()
    assert first == killed != retried  # one warm process for each allocation
    assert len(project.predictions()) == 3
    assert project.predictions().items() < local.predictions().items()
    assert_same_weights(project, local, stages=2)


def test_a_job_that_cannot_use_its_gpus_fails_and_names_its_log(tmp_path, tiny_t5):
    if shutil.which("nvidia-smi") and subprocess.run("nvidia-smi", capture_output=True).returncode == 0:
        pytest.skip("this machine has a GPU")
    project = Project(tmp_path, models=[str(tiny_t5)], orders={"mine": ["colour"]}, device="auto")
    failed = on_slurm(project, "--retries=0", succeeds=False)
    log = failed.stderr.partition("\nLog: ")[2].splitlines()[0]
    assert "device: cpu" in (tmp_path / log).read_text()
    assert not project.weights()
