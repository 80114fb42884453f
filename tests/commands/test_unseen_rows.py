"""`cgcl evaluate` scores the rows that the workflow scores, and answers them in the same way."""

import json
from pathlib import Path

import pandas as pd
import pytest

from pipeline_lib.commands import evaluate as command
from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.spec.records import RECORD_FILE, StageRecord
from pipeline_lib.spec.task import Task
from tests.commands.experiments import CONFIG, cgcl, finish, read_csv, stored_answers, write_experiment


def months(**changes):
    """Each export repeats the one before, and the quiz repeats some of both."""
    for name, rows in {"january": range(20), "february": range(40), "quiz": range(35, 45)}.items():
        table = pd.DataFrame({"text": [f"row {row}" for row in rows], "label": ["ab"[row % 2] for row in rows]})
        table.to_csv(f"{name}.csv", index=False)
    tasks = {name: {"train": f"{name}.csv"} for name in ("january", "february")}
    tasks["quiz"] = {"test": "quiz.csv", "drop_overlap": True}
    orders = {"back": ["february", "january"], "forth": ["january", "february"]}
    return write_experiment("google-t5/t5-small", tasks=tasks, orders=orders, monitor="quiz", **changes)


@pytest.mark.parametrize("is_stored", [False, True])
def test_no_scored_row_was_trained_on_by_another_task(is_stored):
    plan = months(samples="all", test_samples=None)
    if is_stored:
        finish(plan, stages=0)
    learnt = [[Task(name=name, header="", labels=("a", "b")) for name in run.tasks] for run in plan.runs]
    found = [command.TestRows("january,february,quiz", config=CONFIG).read(tasks) for tasks in learnt]
    assert Path("results").exists() == is_stored
    finish(plan, stages=0)
    for run, tests in zip(plan.runs, found, strict=True):
        trained = {row.text for stage in run.stages for row in ExampleSet.read(stage.data[0]).examples}
        assert not trained & {row.text for test in tests for row in test.rows.examples}
        assert {test.rows.task.name: test.rows for test in tests} == {
            scoring.task: ExampleSet.read(scoring.rows) for scoring in run.evaluations[-1].scorings
        }


def test_a_learnt_batch_is_not_asked_with_the_labels_of_a_batch_that_is_only_named():
    write_experiment("google-t5/t5-small", scenario="class_incremental")
    rows = command.TestRows("colours,reviews", config=CONFIG)
    [alone] = command.TestRows("colours", config=CONFIG).read([])
    assert rows.read([alone.rows.task])[0].rows.task == alone.rows.task
    assert set(rows.read([])[0].rows.task.labels) > set(alone.rows.task.labels)


def test_a_stage_answers_as_its_experiment_now_says(tiny_t5):
    ranked = stored_answers(finish(write_experiment(tiny_t5)), "colours")
    run = finish(write_experiment(tiny_t5, answers="generate", max_answer_tokens=7))
    checkpoint = run.stages[-1].checkpoint
    cgcl("evaluate", "--adapter", checkpoint, "--config", CONFIG, "--tasks", "colours", "--out", "out.csv")
    assert read_csv("out.csv")["prediction"].tolist() == stored_answers(run, "colours") != ranked

    record = json.loads((checkpoint / RECORD_FILE).read_text())
    record["stage"]["max_answer_tokens"] = 50
    assert StageRecord.model_validate(record).stage.max_answer_tokens == 50
    del record["stage"]["answers"]  # as release 0.2 stored its default
    assert StageRecord.model_validate(record).stage.max_answer_tokens is None
