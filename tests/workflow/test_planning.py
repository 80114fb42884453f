"""What is known before any job runs: mistakes, the shipped experiments, and requests to the scheduler."""

import re
import shutil
import sys
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement

from pipeline_lib.errors import UserError
from pipeline_lib.jobs.graph import Chains
from pipeline_lib.jobs.resources import Request, size_file
from pipeline_lib.jobs.workflow import _completed, run_workflow
from pipeline_lib.jobs.workload import known_model
from pipeline_lib.spec.config_file import load_experiment
from pipeline_lib.spec.plan import Plan
from tests.support import ROOT
from tests.workflow.project import Project, job_counts, stages_in

PROFILE = ROOT / "slurm"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path, models=["lab/not-fetched"])


def shipped(name):
    return Plan(load_experiment(ROOT / "config" / f"{name}.yaml"))


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        ({"train": {"stepz": 3}}, ["'stepz'", "batch_size"]),
        ({"methods": ["olorra"]}, ["'olorra'", "seqlora"]),
        ({"orders": {"mine": ["dbpdia"]}}, ["'dbpdia'", "agnews"]),
        ({"orders": {"mine": ["mood", "mood"]}}, ["'mood' is listed twice"]),
    ],
)
def test_a_mistake_fails_the_dry_run_with_one_message(project, mistake, named):
    failed = project.snakemake("--dry-run", succeeds=False, **mistake)
    message = failed.stderr.splitlines()[-1]
    assert all(part in message for part in named)
    assert "Traceback" not in failed.stderr


def test_the_command_line_overrides_the_file(project):
    assert stages_in(project.pending("--config", "seeds=[4,5]", "train={steps: 7}")) == (6, 6)


def test_broken_yaml_is_refused_with_its_line(tmp_path):
    (tmp_path / "broken.yaml").write_text("name: trial\nmodels: [a\n")
    with pytest.raises(UserError, match="line"):
        run_workflow(tmp_path / "broken.yaml", [])


def test_the_papers_grid_is_listed_without_torch_or_a_model(project):
    project.environment["HF_HOME"] = str(project.folder / "empty")
    command = [sys.executable, "-X", "importtime", "-m", "snakemake", f"--snakefile={ROOT / 'Snakefile'}"]
    done = project.call(*command, f"--profile={PROFILE}", "--dry-run", "--quiet", "rules")
    assert stages_in(job_counts(done)) == (4890, 4890)
    imported = set(re.findall(r"^import time:.*\| +(\w+)", done.stderr, re.MULTILINE))
    assert "pipeline_lib" in imported
    assert not imported & {"torch", "transformers", "deepspeed"}


def test_the_papers_grid_has_the_stated_settings(project):
    runs = shipped("config").runs
    assert len([run for run in runs if run.grid.table is None]) == 504
    assert {(run.model.name, run.method_config.train.batch_size) for run in runs} == {
        ("google-t5/t5-large", 128),
        ("meta-llama/Llama-2-7b-hf", 64),
    }
    table_5 = [run.stages[0].method.settings for run in runs if run.grid.table == "5"]
    assert {(settings["alpha"], settings["learning_rate"]) for settings in table_5} == {
        (alpha, 1e-4) for alpha in (0.001, 0.003, 0.005)
    }


@pytest.mark.parametrize("file", sorted((ROOT / "config").glob("*.yaml")), ids=lambda file: file.stem)
def test_every_shipped_experiment_is_valid_and_can_be_sized_before_its_models_are_fetched(project, file):
    plan = shipped(file.stem)
    assert plan.stages
    assert all(known_model(run.model) for run in plan.runs)


def test_the_pilot_never_reads_test_rows(project):
    assert not [path for path in shipped("pilot").data if "-test" in path.name]


def requests_by_rule(done):
    found = re.findall(r"^ *(?:local)?rule (\w+):\n.*?resources: (.*?)$", done.stdout, re.MULTILINE | re.DOTALL)
    return {rule: dict(item.split("=", 1) for item in resources.split(", ")) for rule, resources in found}


def test_only_training_and_evaluation_ask_for_gpus(project):
    done = project.snakemake("--dry-run", f"--profile={PROFILE}", methods=["olora+da"])
    asked = requests_by_rule(done)
    assert {rule: request["gpu"] for rule, request in asked.items() if "gpu" in request} == {
        "train": "4",
        "evaluate": "1",
    }
    assert [asked[rule]["slurm_partition"] for rule in ("train", "evaluate", "augment")] == ["gpu", "gpu", "cpu"]


def test_a_site_is_described_in_the_profile_alone(project):
    profile = shutil.copytree(PROFILE, project.folder / "slurm") / "config.yaml"
    edits = {"    gpu: 4": '    gres: "gpu:a100:2"', "# slurm_account": "slurm_account", "tion: gpu": "tion: big"}
    for old, new in edits.items():
        profile.write_text(profile.read_text().replace(old, new))
    done = project.snakemake("--dry-run", "--profile", "slurm", "--printshellcmds")
    train = requests_by_rule(done)["train"]
    assert (train["gres"], train["slurm_account"], train["slurm_partition"]) == ("gpu:a100:2", "my_project", "big")
    assert "gpu" not in train
    assert re.search(r"jobs train \S+ \w+ 2 2>&1", done.stdout)


def test_requests_grow_with_the_model_and_on_a_retry(project):
    plan = shipped("pilot")
    for model, parameters in zip(plan.models.values(), (770e6, 6.7e9), strict=True):
        size_file(model).parent.mkdir(parents=True, exist_ok=True)
        size_file(model).write_text(str(int(parameters)))
    t5, llama = (run.stages[0] for run in plan.runs if run.method_config.train.steps == 100)
    small, large, retried = Request(t5, 4, 1), Request(llama, 4, 1), Request(llama, 4, 2)
    assert small.mem_mb < large.mem_mb < retried.mem_mb
    assert small.minutes < large.minutes < retried.minutes
    assert large.mem_mb > 4 * 13_400  # four ranks each read 6.7 billion 16-bit weights


def test_packed_chains_part_where_orders_do(project):
    plan = Plan(load_experiment(project.configure(orders=[1, 2, 3])))
    chains = Chains(plan)
    one, two, three = ([chains.names[stage.key] for stage in run.stages] for run in plan.runs)
    assert one[0] == one[1] == two[1]
    assert len({one[1], one[2], two[2], three[0]}) == len(set(chains.names.values())) == 4
    run = plan.runs[2]
    assert chains.before[run.stages[1].key] == [run.evaluations[0].marker]


@pytest.mark.parametrize(
    ("given", "passed"),
    [
        (["-n"], ["--cores=all", "-n"]),
        (["-c2"], ["-c2"]),
        (["--config", "seeds=[0]"], ["--cores=all", "--config", "seeds=[0]"]),
        (["--profile", "slurm", "-n"], [f"--profile={PROFILE}", "-n"]),
        (["--profile=slurm"], [f"--profile={PROFILE}"]),
        (["--profile", "mine", "--executor", "slurm"], ["--profile", "mine", "--executor", "slurm"]),
    ],
)
def test_cgcl_run_completes_the_options(project, given, passed):
    assert _completed(given) == passed


def test_cgcl_run_prefers_the_folders_own_profile(project):
    (project.folder / "slurm").mkdir()
    assert _completed(["--profile", "slurm"]) == ["--profile", "slurm"]


def test_the_conda_environment_pins_what_the_package_needs():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    needed = [need for need in map(Requirement, declared) if not need.name.startswith(("snakemake", "pip"))]
    environment = yaml.safe_load((ROOT / "envs" / "cgcl.yaml").read_text())
    pins = dict(pin.split("==") for pin in environment["dependencies"][-1]["pip"] if "==" in pin)
    assert pins.keys() == {need.name for need in needed}
    assert all(pins[need.name] in need.specifier for need in needed)
