"""Small experiments on a user's own files, run in this process."""

import csv
from pathlib import Path

import pandas as pd
import yaml
from typer.testing import CliRunner

from pipeline_lib.cli.main import app
from pipeline_lib.data.augment import augment_sample
from pipeline_lib.data.fetch import fetch_split
from pipeline_lib.data.sampling import draw_sample, select_scored_rows
from pipeline_lib.jobs.evaluate import evaluate_stage
from pipeline_lib.jobs.graph import Graph
from pipeline_lib.jobs.train import train_stage
from pipeline_lib.spec.config_file import load_experiment
from pipeline_lib.spec.data_jobs import NoisySample, Sample, ScoredRows, Split
from pipeline_lib.spec.plan import Plan
from pipeline_lib.storage.inventory import Inventory
from tests.lessons import toy_examples

CONFIG = Path("trial.yaml")
TASKS = {"colours": "dbpedia", "reviews": "amazon"}
UNTIL_LABELS = {"steps": 40, "batch_size": 4, "learning_rate": 0.02, "dropout": False}
"""Enough for a tiny model to write labels."""
_DATA_JOBS = {Split: fetch_split, Sample: draw_sample, NoisySample: augment_sample, ScoredRows: select_scored_rows}


def cgcl(*arguments):
    """What the command prints. A UserError is raised rather than printed."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def write_experiment(model, methods="olora", **changes):
    """Two tasks with 12 training rows and 6 test rows each, in the working folder."""
    for name, toy in TASKS.items():
        for part, count, seed in (("train", 12, 0), ("test", 6, 1)):
            with Path(f"{name}-{part}.csv").open("w", newline="") as file:
                examples = toy_examples(toy, count, seed).examples
                csv.writer(file).writerows([("body", "label"), *((f"{it.text} {part}", it.label) for it in examples)])
    tasks = {name: {"train": f"{name}-train.csv", "test": f"{name}-test.csv", "text": "body"} for name in TASKS}
    config = {
        "name": "trial",
        "models": str(model),
        "methods": methods,
        "orders": {"mine": list(TASKS)},
        "seeds": 0,
        "device": "cpu",
        "max_answer_tokens": 8,
        "train": {"steps": 4, "batch_size": 4, "learning_rate": 0.005},
        "tasks": tasks,
    }
    CONFIG.write_text(yaml.safe_dump(config | changes))
    return Plan(load_experiment(CONFIG))


def finish(plan, stages=None):
    """Do the workflow's jobs that are left, up to a number of stages in each run."""
    graph = Graph(plan, Path("call"))
    for path, job in plan.data.items():
        if not path.exists() and graph.can_make(path):
            _DATA_JOBS[type(job)](job)
    for run in plan.runs:
        evaluations = {evaluation.stage.key: evaluation for evaluation in run.evaluations}
        for stage in run.stages[:stages]:
            if not Inventory().record(stage):
                train_stage(stage)
            if (evaluation := evaluations.get(stage.key)) and not Inventory().is_complete(evaluation):
                evaluate_stage(evaluation)
    return plan.runs[0]


def stored_answers(run, task, stage=-1, column="prediction"):
    [scoring] = [scoring for scoring in run.evaluations[stage].scorings if scoring.task == task]
    return pd.read_parquet(scoring.predictions)[column].tolist()


def texts_of(task):
    return read_csv(f"{task}-test.csv")["body"].tolist()


def read_csv(path):
    return pd.read_csv(path, keep_default_na=False, dtype=str)


def as_saved(answers):
    """As a command's CSV holds them."""
    return [f"'{answer}" if answer[:1] in set("=+-@") and answer not in "+-" else answer for answer in answers]
