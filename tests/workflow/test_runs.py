"""Whole experiments on this machine: what they leave, what they redo, and how they recover."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.data.wordnet import fetch_wordnet
from pipeline_lib.spec.config_file import load_experiment
from pipeline_lib.spec.plan import Plan
from tests.support import ROOT, put_in_hub_cache
from tests.workflow.project import STORE, TASKS, Project, job_counts, processes_in, stages_in, wait_until

HUB_MODEL = "lab/tiny-t5"
AWKWARD = 'it\'s "5%" & $HOME `id`'
CGCL = {"name": "olora+cgcl", "label": "{input} " + AWKWARD}
NOISY_METHOD = """
import warnings
from pipeline_lib.methods.seqlora import SeqLora

class Noisy(SeqLora):
    name, title = "noisy", "Noisy"

    def begin_task(self, lesson):
        warnings.warn("of no use")
        super().begin_task(lesson)
"""
RUN_WORKFLOW = (
    "import sys, pathlib; from pipeline_lib.jobs.workflow import run_workflow; "
    "sys.exit(run_workflow(pathlib.Path(sys.argv[1]), sys.argv[2:]))"
)


@pytest.fixture(scope="module")
def new_project(tmp_path_factory, tiny_t5):
    """Projects with filled caches, and no way to fetch anything."""
    fetch_wordnet(None)
    home = tmp_path_factory.mktemp("offline")
    put_in_hub_cache(home / "hub", HUB_MODEL, tiny_t5)
    offline = {"HF_HUB_CACHE": str(home / "hub"), "PIP_NO_INDEX": "1"}
    settings = {"name": AWKWARD, "models": [HUB_MODEL], "methods": [CGCL]}
    return lambda **changes: Project(tmp_path_factory.mktemp("run") / "my work", dict(offline), **settings | changes)


@pytest.fixture(scope="module")
def unbroken(new_project):
    project = new_project()
    project.first_run = project.run()
    return project


@pytest.fixture
def finished(unbroken, tmp_path):
    return unbroken.copy(tmp_path / "copy")


def test_an_offline_run_scores_each_stage_on_the_tasks_so_far(unbroken):
    scores = unbroken.scores()
    assert [(row["stage"], row["task"]) for row in scores] == [
        (str(stage), task) for stage in (1, 2, 3) for task in list(TASKS)[:stage]
    ]
    assert {(row["model"], row["method"], row["rows"]) for row in scores} == {(HUB_MODEL, CGCL["label"], "6")}
    assert CGCL["label"] in unbroken.first_run.stdout


def test_progress_is_on_the_screen_and_in_the_log(unbroken):
    (log,) = (unbroken.folder / STORE / "logs" / "train").rglob("03-thing-*.log")
    progress = log.read_text().splitlines()[-1]
    assert "3/3" in progress
    assert progress in unbroken.first_run.stderr


def test_cgcl_run_shows_a_line_for_each_stage_and_only_the_warnings_that_are_ours(finished):
    """The plug-in stands for a library that warns. The second method fails."""
    (finished.folder / "noisy.py").write_text(NOISY_METHOD)
    with (finished.folder / "colour.csv").open("a") as file:
        file.write("a lone row,green\n")
    methods = [{"name": "noisy", "label": AWKWARD}, {"name": "olora", "label": "diverges", "l2": 1e39}]
    file = finished.configure(methods=methods, plugins=["noisy.py"], orders={"mine": ["colour"]})
    done = finished.call(sys.executable, "-c", RUN_WORKFLOW, file)

    shown, _, failures = done.stderr.partition("\nNot everything finished")
    _, heading, warning, *lines = shown.splitlines()  # Snakemake first names its profile
    assert heading.startswith(f"{AWKWARD}: 2 stage(s) to learn and 2 to score")
    assert "no other row has the label 'green'" in warning
    assert sorted(re.sub(r" in \d+ \w+$", "", line) for line in lines) == [
        "Failed: diverges: task 1 (colour), learning",
        f"[1/2] {AWKWARD}: task 1 (colour) learnt",
    ]
    assert "Error: training diverged" in failures
    assert done.returncode == 1
    assert done.stdout.endswith(f"Report: results/{AWKWARD}/report.html\n")
    [log] = (finished.folder / STORE / "logs" / "train").glob("*/noisy/*/*.log")
    assert all(detail in log.read_text() for detail in ("of no use", "3/3"))


def test_running_again_does_nothing_but_print_the_table(finished):
    again = finished.call(sys.executable, "-c", RUN_WORKFLOW, finished.configure())
    assert (again.returncode, job_counts(again)) == (0, {})
    assert CGCL["label"] in again.stdout
    assert again.stdout.endswith(f"Report: results/{AWKWARD}/report.html\n")


@pytest.mark.parametrize(
    ("changes", "stages"),
    [
        ({"seeds": [0, 1]}, (3, 3)),
        ({"methods": [CGCL, "olora"]}, (3, 3)),
        ({"orders": {"renamed": list(TASKS), "other": ["colour", "thing"]}}, (1, 1)),
        ({"train": {"steps": 3, "batch_size": 4, "learning_rate": 0.02}}, (3, 3)),
        ({"test_samples": 4}, (0, 3)),
        ({"report": {"confidence": 0.9}, "compute": {"ranks": 2}, "device": "auto"}, (0, 0)),
    ],
)
def test_only_what_changed_is_redone(finished, changes, stages):
    pending = finished.pending(**changes)
    assert stages_in(pending) == stages
    assert pending["report"] == 1


def test_other_resources_redo_nothing(finished):
    resources = ["--set-resources", "train:slurm_partition=other", "train:runtime=5", "train:gpu=2"]
    assert finished.pending(f"--profile={ROOT / 'slurm'}", *resources) == {}


def test_editing_a_training_file_redoes_that_stage_and_the_later_ones(finished):
    with (finished.folder / "mood.csv").open("a") as file:
        file.write("one more row,good\n")
    assert stages_in(finished.pending()) == (2, 2)


def test_deleting_a_stage_redoes_it_and_the_later_ones(finished):
    shutil.rmtree(finished.stored("trained")[1].parent)
    assert stages_in(finished.pending()) == (2, 2)


def test_a_forced_stage_really_is_trained_again_here_on_two_ranks(finished):
    before = finished.written_at()
    marker = finished.stored("trained")[-1]
    finished.run("--forcerun", marker.relative_to(finished.folder), compute={"ranks": 2})
    assert [finished.written_at()[key] == written for key, written in before.items()] == [True, True, False]
    for record in (marker.parent / "checkpoint" / "stage.json", *marker.parent.glob("scores-*.json")):
        assert json.loads(record.read_text())["machine"]["ranks"] == 2


def test_the_report_follows_the_settings_there_and_back(finished):
    whole = finished.scores()
    assert stages_in(job_counts(finished.run(orders={"mine": ["colour", "mood"]}))) == (0, 0)
    assert [row["predictions"] for row in finished.scores()] == [row["predictions"] for row in whole[:3]]
    finished.run()
    assert finished.scores() == whole


def test_old_numbers_never_stand_under_new_settings(finished):
    finished.sabotage("kill-everything", "01-colour")
    finished.run(succeeds=False, train={"steps": 1})
    assert finished.scores() == []


def test_snakemakes_own_report_holds_the_results(finished):
    finished.snakemake("--report", "workflow.html")
    page = (finished.folder / "workflow.html").read_text()
    assert "scores.csv" in page
    assert "report.html" in page


@pytest.mark.parametrize(
    ("cache", "remedy"), [("HF_HUB_CACHE", "hf download lab/tiny-t5"), ("CGCL_CACHE", "set wordnet")]
)
def test_an_emptied_cache_stops_new_work_before_it_starts(finished, tmp_path, cache, remedy):
    finished.environment[cache] = str(tmp_path / "empty")
    assert finished.pending() == {}
    failed = finished.run(succeeds=False, seeds=[0, 1], orders={"mine": ["colour"]})
    assert remedy in failed.stderr.partition("Not everything finished")[2]
    assert not list((finished.folder / STORE / "logs").glob("train/*/*/*seed1"))


def test_preparing_fetches_and_checks_but_trains_nothing(new_project):
    pending = new_project().pending("prepare")
    assert pending == {"fetch": 6, "fetch_model": 1, "fetch_wordnet": 1, "check": 1, "prepare": 1}


def test_a_label_that_the_model_cannot_write_stops_all_training(new_project):
    project = new_project(methods=["olora"], orders={"mine": ["colour", "mood"]})
    for file in project.folder.glob("mood*.csv"):
        file.write_text(file.read_text().replace(",good", ",好"), encoding="utf-8")
    failed = project.run(succeeds=False)
    assert f"model {HUB_MODEL}" in failed.stderr
    assert "好" in failed.stderr
    assert not (project.folder / STORE / "logs" / "train").exists()


def torn_writes(project):
    """Of the sabotaged stage. The kill may also catch the job that runs beside it."""
    return [folder for folder in project.stored(".partial-*") if folder.parent.name.startswith("02-mood")]


@pytest.fixture(scope="module")
def troubled(new_project):
    """The unbroken run again, beside another method. All is killed in task 2; then one seed fails; then all is well."""
    others = {"methods": ["olora"], "seeds": [0, 1, 2], "orders": {"short": ["colour"]}, "table": "others"}
    project = new_project(grids=[{}, others])
    project.sabotage("kill-everything", "02-mood")
    project.run(succeeds=False)
    story = SimpleNamespace(project=project, after_kill=project.written_at(), torn=torn_writes(project))

    for marker in project.stored("trained"):
        if "seed1" in str(marker):  # it may have had its turn before the kill
            shutil.rmtree(marker.parent)
    project.sabotage("raise", "seed1/01-colour")
    story.failed = project.run(succeeds=False)
    story.partial_scores = project.scores()
    story.last = project.run()
    return story


def test_a_kill_while_writing_loses_only_that_stage(troubled, unbroken):
    first, second, _ = unbroken.weights()
    assert len(troubled.torn) == 1
    assert second not in troubled.after_kill
    assert troubled.project.written_at()[first] == troubled.after_kill[first]
    assert torn_writes(troubled.project) == []


def test_the_same_seed_gives_the_same_answer_whatever_else_happens(troubled, unbroken):
    assert unbroken.weights().items() < troubled.project.weights().items()
    assert unbroken.predictions().items() < troubled.project.predictions().items()
    data = list((unbroken.folder / STORE / "data").glob("*/*.parquet"))
    assert {file.parent.name for file in data} == {"splits", "samples", "noisy", "scored"}
    for file in data:
        assert pq.read_table(troubled.project.folder / file.relative_to(unbroken.folder)) == pq.read_table(file)


def test_another_seed_is_stored_beside_the_first(troubled):
    project = troubled.project
    assert len({weights for key, weights in project.weights().items() if "/any-lora/" in key}) == 3
    samples = (project.folder / STORE / "data" / "samples").glob("colour-*.parquet")
    assert len({tuple(pq.read_table(file)["row"].to_pylist()) for file in samples}) == 3


def test_a_failed_seed_is_named_and_the_others_finish(troubled):
    log, _, ending = troubled.failed.stderr.partition("\nLog: ")[2].partition("\n")
    assert "/any-lora/n8-seed1/01-colour" in log
    assert "No space left on device" in ending
    assert [row["seed"] for row in troubled.partial_scores if row["method"] == "olora"] == ["0", "2"]
    assert len(troubled.partial_scores) == 6 + 2
    assert "Missing 1 of 3 runs" in troubled.failed.stdout
    assert stages_in(job_counts(troubled.last)) == (1, 1)
    assert "Missing" not in troubled.last.stdout


@pytest.mark.skipif(not Path("/proc").is_dir(), reason="lists processes through /proc")
def test_killing_cgcl_in_a_forced_run_ends_its_jobs_and_loses_nothing(finished, unbroken):
    """The data files are gone too, so their splits must not be forced."""
    for file in finished.folder.glob("*.csv"):
        file.unlink()
    finished.sabotage("hang", "01-colour")
    command = [Path(sys.executable).with_name("cgcl"), "run", finished.configure(), "--cores=2", "--forceall"]
    with subprocess.Popen(command, cwd=finished.folder, env=finished.variables) as cgcl:
        wait_until(lambda: cgcl.poll() is not None or not (finished.folder / "faults" / "hang.once").exists())
        assert cgcl.poll() is None
        cgcl.kill()
    wait_until(lambda: not processes_in(finished.folder))
    assert finished.weights() == unbroken.weights()
    finished.run()
    assert finished.written_at() == unbroken.written_at()
    assert len(list((finished.folder / STORE).glob("data/splits/*-train-*"))) == 3


def test_a_job_is_not_limited_by_the_length_of_a_command_line(new_project):
    names = {f"{number:03}{'x' * 180}": f"{number:03}{'y' * 20}" for number in range(700)}
    project = new_project(methods="olora", orders={"mine": "colour"})
    project.settings["tasks"]["colour"]["label_names"] = names | {"red": "red", "blue": "blue"}
    with chdir(project.folder):
        [split, *_] = Plan(load_experiment(project.configure())).data.values()
    assert len(split.model_dump_json()) > 2**17
    project.run(split.path)
    assert ExampleSet.read(project.folder / split.path).task.labels == ("blue", "red")
