"""Experiments on a user's own files whose answers a test dictates. All but the model is the workflow's own code."""

import json
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import yaml

from benchmarks.invented import MACHINE, _write_stage
from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.engine.answering import Answer
from pipeline_lib.jobs import evaluate
from pipeline_lib.spec.config_file import load_experiment
from pipeline_lib.spec.plan import Plan
from pipeline_lib.spec.task import is_ranked
from pipeline_lib.storage.claims import claim
from tests.commands.experiments import CONFIG, finish

ROWS = 10
TASKS = {
    "titles": {"target": "title"},
    "teams": {"label": "team"},
    "moods": {"label": "mood"},
    "facts": {"label": "fact"},
}


def planned(order=("titles", "teams"), tasks=None, sizes=None, **changes):
    """Row 3 of a task reads "<task> test 3". Its title is "secret title 3 here", and its label "<column> 1"."""
    own = {}
    for name, settings in TASKS.items():
        for part in ("train", "test"):
            rows = [
                {"text": f"{name} {part} {row}", "title": f"secret title {row} here"}
                | {column: f"{column} {row % 2}" for column in ("team", "mood", "fact")}
                for row in range((sizes or {}).get(name, ROWS))
            ]
            Path(f"{name}-{part}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        own[name] = (
            {"train": f"{name}-train.jsonl", "test": f"{name}-test.jsonl"} | settings | (tasks or {}).get(name, {})
        )
    config = {"name": "trial", "models": "google-t5/t5-small", "methods": "olora", "seeds": 0, "samples": ROWS}
    CONFIG.write_text(yaml.safe_dump(config | {"orders": {"mine": list(order)}, "tasks": own} | changes))
    claim(plan := Plan(load_experiment(CONFIG)), CONFIG)
    return plan


def perfect(run, stage, task, row, expected):
    return expected


def answered(plan, answer=perfect, runs=None, confidence=0.9):
    """`answer` gives a text or a whole `Answer`. The bare model is stage 0."""
    finish(plan, stages=0)
    for run in plan.runs if runs is None else runs:
        for job in (*filter(None, [run.bare]), *run.evaluations):
            _write_stage(run, job.stage, (), {})
            with patch.object(evaluate, "open_learner", return_value=_learner(run, job, answer, confidence)):
                evaluate.evaluate_stage(job)
    return plan


def _learner(run, job, answer, confidence):
    rows = {scoring.task: ExampleSet.read(scoring.rows) for scoring in job.scorings if not scoring.is_erased}
    stage = 0 if job is run.bare else len(job.stage.tasks)

    def answer_all(task, texts, title, answers):
        given = [answer(run, stage, task.name, it.row, it.label) for it in rows[task.name].examples]
        ranks = is_ranked(task, answers)
        return [
            text if isinstance(text, Answer) else Answer(text, False, None, ranking=((text, confidence),) * ranks)
            for text in given
        ]

    devices = SimpleNamespace(agreed=lambda value: value, is_main=True, describe=lambda: MACHINE, finish=lambda: None)
    learnt = [rows[task].task for task in job.stage.tasks if task in rows]
    return SimpleNamespace(method=SimpleNamespace(title="", tasks=learnt), devices=devices, answer=answer_all)
