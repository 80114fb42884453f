"""What `cgcl run` shows, from the events that Snakemake logs."""

import io
import json
import logging
import re

import pytest
from rich.console import Console
from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from pipeline_lib.engine.progress import PROGRESS_VARIABLE, Progress
from pipeline_lib.jobs.calls import Call, job_name
from pipeline_lib.jobs.captions import Captions
from pipeline_lib.jobs.display import Display
from pipeline_lib.spec.config_file import load_experiment
from pipeline_lib.spec.plan import Plan
from tests.workflow.project import Project

LABEL = "[red]mine[/] {0}"


@pytest.fixture
def make_plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path, models=["lab/not-fetched"], methods=[{"name": "olora", "label": LABEL}])
    return lambda **changes: Plan(load_experiment(project.configure(**changes)))


class Scene:
    def __init__(self, plan, call):
        self.time, self.run, self.call = 100.0, plan.runs[0], call
        self.display = Display(plan, call)
        self.display.start({str(job.marker): job for job in (*self.run.stages, *self.run.evaluations)}, is_local=True)

    def log(self, event, **fields):
        self.display.handle(logging.makeLogRecord({"event": event, **fields}))

    def begin(self, job):
        self.log(LogEvent.JOB_INFO, jobid=id(job), rule_name="any", output=[str(job.marker)], log=[str(job.log)])

    def advance(self, job, seconds, *progress):
        self.time += seconds
        self.call.progress_file(job_name(job.marker)).write_text(json.dumps(progress))
        Console(file=(screen := io.StringIO()), width=120).print(self.display._bars())
        return [re.sub("[━╸╺ ]+", " ", line).strip() for line in screen.getvalue().splitlines()]

    def finish(self, job, seconds):
        self.time += seconds
        self.log(LogEvent.JOB_FINISHED, job_id=id(job))


@pytest.fixture
def scene(make_plan, tmp_path, monkeypatch):
    scene = Scene(make_plan(), Call(tmp_path))
    monkeypatch.setattr("pipeline_lib.jobs.activity.monotonic", lambda: scene.time)
    yield scene
    logger.removeHandler(scene.display)


def test_each_running_job_has_a_bar_and_the_time_left_follows_the_work_so_far(scene):
    first, second, _ = scene.run.stages
    scene.begin(first)
    scene.finish(first, 20)
    scene.begin(second)
    scene.advance(second, 0, 0, 0.0)
    assert scene.advance(second, 5, 0, 0.25) == [
        "Stages: 1 of 3 learnt, 0 of 3 scored 35 s left",
        f"{LABEL}: task 2 (mood), learning 15 s left",
    ]


def test_one_bar_spans_all_the_tasks_that_a_job_scores(scene):
    scene.begin(last := scene.run.evaluations[-1])
    scene.advance(last, 0, 0, 0.0)
    assert scene.advance(last, 30, 1, 0.5)[1] == f"{LABEL}: task 3 (thing), scoring 30 s left"


def test_a_log_gets_one_line_for_each_stage_and_each_warning_once(scene, capsys):
    for stage, evaluation in zip(scene.run.stages, scene.run.evaluations, strict=True):
        for job in (stage, evaluation):
            scene.call.warnings_file(job_name(job.marker)).write_text("Look at your rows\n")
            scene.begin(job)
            scene.finish(job, 7)
    assert capsys.readouterr().err.splitlines() == [
        "Look at your rows",
        f"[1/3] {LABEL}: task 1 (colour) learnt in 7 s",
        f"[2/3] {LABEL}: task 2 (mood) learnt in 7 s",
        f"[3/3] {LABEL}: task 3 (thing) learnt in 7 s",
        "1 stage(s) are still to be scored.",
    ]


def test_a_caption_says_only_what_tells_the_runs_apart(make_plan):
    orders = {"a": ["colour", "mood"], "b": ["colour"]}
    plan = make_plan(methods=["olora", "seqlora"], seeds=[4, 5], orders=orders, monitor=["thing"])
    run, captions = plan.runs[0], Captions(plan)
    assert [captions.of(stage) for stage in (run.bare.stage, *run.stages)] == [
        "lab/not-fetched: the bare model",
        "olora, seqlora, seed 4: task 1 (colour)",
        "olora, order a, seed 4: task 2 (mood)",
    ]


def test_a_job_tells_the_display_of_each_pass(tmp_path, monkeypatch):
    monkeypatch.setenv(PROGRESS_VARIABLE, str(file := tmp_path / "progress"))
    Progress("first", 8).show(2)
    earlier, share = json.loads(file.read_text())
    Progress("unseen", 8, enabled=False).show(8)
    Progress("second", 8).show(4)
    assert (share, json.loads(file.read_text())) == (0.25, [earlier + 1, 0.5])
