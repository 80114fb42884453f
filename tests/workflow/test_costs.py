"""What `cgcl plan` and the scheduler's requests make of written answers, batches and monitored tasks."""

import csv
import re
from pathlib import Path

import pytest

from pipeline_lib.commands.measurements import latest_stages, speed_of
from pipeline_lib.jobs import workload
from pipeline_lib.jobs.resources import START_MINUTES, Request
from pipeline_lib.jobs.workload import Size, size_file
from tests.commands.experiments import CONFIG, cgcl, finish, write_experiment

T5 = "google-t5/t5-small"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workload.stored_size.cache_clear()
    workload.stored_task.cache_clear()


def essays(answer_words, **task):
    for part in ("train", "test"):
        with Path(f"{part}.csv").open("w", newline="") as file:
            rows = [(f"{part} question {row}", f"{row:03}" + " the" * (answer_words - 1)) for row in range(200)]
            csv.writer(file).writerows([("text", "answer"), *rows])
    task = {"train": "train.csv", "test": "test.csv", "target": "answer"} | task
    return {"tasks": {"essays": task}, "orders": {"one": ["essays"]}, "max_answer_tokens": None}


def planned_tokens():
    millions = re.search(r"([\d.]+) million tokens to train on, and ([\d.]+) million", cgcl("plan", CONFIG)).groups()
    return [float(number) * 1e6 for number in millions]


def test_a_written_answer_counts_in_training_and_weighs_more_in_scoring():
    counts = []
    for words in (1, 251):  # of four bytes each
        write_experiment(T5, train={"steps": 500, "batch_size": 8}, **essays(words, max_answer_tokens=400))
        counts.append(planned_tokens())
    (short_trained, short_scored), (trained, scored) = counts
    assert trained - short_trained == pytest.approx(500 * 8 * 250, abs=1e4)
    assert scored - short_scored == pytest.approx(200 * 250 * workload.WRITING_COST, abs=1e4)


def test_requests_allow_for_the_longest_answer_that_the_task_permits():
    def minutes(limit):
        plan = write_experiment(T5, train={"steps": 100}, **essays(3, max_answer_tokens=limit))
        run = finish(plan, stages=0)
        size_file(run.model).parent.mkdir(parents=True, exist_ok=True)
        size_file(run.model).write_text(str(10**9))
        return [Request(job, 0, 1).minutes - START_MINUTES for job in (run.stages[0], run.evaluations[0])]

    (short_training, short_scoring), (training, scoring) = minutes(12), minutes(512)
    per_token = 1e9 / workload.CAUTIOUS_FLOPS["cpu"] / 60
    assert training - short_training == pytest.approx(6 * 800 * 500 * per_token, abs=1)
    assert scoring - short_scoring == pytest.approx(2 * 200 * 500 * workload.WRITING_COST * per_token, abs=1)


def test_samples_for_each_class_are_counted_before_the_task_is_fetched():
    counts = []
    for unit in ("task", "class"):
        write_experiment(T5, orders=["banking77"], tasks={}, samples=10, samples_per=unit, train={"epochs": 800})
        counts.append(planned_tokens()[0])
    assert counts[1] == pytest.approx(11 * counts[0], rel=0.01)


def test_the_speed_of_scoring_is_not_taken_from_a_monitored_task(tiny_t5):
    plan = write_experiment(tiny_t5, orders={"one": ["colours"]}, monitor=["reviews"])
    run = finish(plan)
    assert re.search(r"runs +1 +0 +1", cgcl("plan", CONFIG))  # the bare model is still to be scored
    record = run.evaluations[0].summary
    seconds = iter((2, 1000))
    record.write_text(re.sub(r'"seconds": [\d.e-]+', lambda _: f'"seconds": {next(seconds)}', record.read_text()))
    tokens = workload.stored_size(run.stages[0].data[0], 512).tokens
    size_file(run.model).parent.mkdir(parents=True, exist_ok=True)
    size_file(run.model).write_text("1000")
    speed = speed_of(run.model, "t5", "cpu", latest_stages(plan.store))
    assert speed.scoring == pytest.approx(1000 * 6 * tokens / 2)


def test_prototypes_read_each_row_once_and_keep_a_scatter():
    [stage, _] = write_experiment(T5, {"name": "prototypes", "random_features": 16384}).runs[0].stages
    assert workload.training_tokens(stage, lambda *_: Size(900, 40)) == 900 * 40 / 3
    assert workload.checkpoint_bytes(stage, 22e6, rows=900) == 4 * 16384 * 900
    assert Request(stage, 0, 1).mem_mb > 4000 + 8 * 16384**2 / 1e6
