"""Written answers, monitored tasks and growing labels, from a user's files to the commands' outputs."""

import json
from pathlib import Path

import pandas as pd
import pytest

from pipeline_lib.engine.checkpoints import read_record
from pipeline_lib.errors import UserError
from pipeline_lib.jobs.evaluate import evaluate_stage
from pipeline_lib.jobs.train import train_stage
from pipeline_lib.spec.registry import registry
from tests.commands.experiments import (
    CONFIG,
    TASKS,
    UNTIL_LABELS,
    as_saved,
    cgcl,
    finish,
    read_csv,
    stored_answers,
    texts_of,
    write_experiment,
)
from tests.commands.small_methods import HOSTS, small
from tests.commands.test_export import follow_the_card

WORDS = ["apple", "river", "stone", "bird", "music", "market"]
LABELLED = {name: {"train": f"{name}-train.csv", "test": f"{name}-test.csv", "text": "body"} for name in TASKS}
ECHO = {"train": "echo-train.csv", "test": "echo-test.csv", "text": "body", "target": "title", "max_answer_tokens": 6}


def mixed(model, methods, order=("echo", "colours"), **changes):
    for part, colours in {"train": ("red", "green"), "test": ("blue",)}.items():
        rows = [(f"the {colour} {word}", f"{word} is {colour}") for colour in colours for word in WORDS]
        pd.DataFrame(rows, columns=["body", "title"]).to_csv(f"echo-{part}.csv", index=False)
    return write_experiment(model, methods, orders={"mine": order}, tasks=LABELLED | {"echo": ECHO}, **changes)


def evaluate(*options, tasks):
    return cgcl("evaluate", "--config", CONFIG, "--tasks", tasks, "--out", "out.csv", *options)


def test_a_mixed_order_gives_the_same_answers_through_every_command(tiny_model):
    method = {"name": "inclora+recall", "target_modules": "all-linear", "drift_weight": 0, "recall_weight": 0.1}
    run = finish(mixed(tiny_model, method, order=("colours", "echo"), train=UNTIL_LABELS))
    stored = stored_answers(run, "echo")
    assert all(stored)

    cgcl("predict", CONFIG, "echo-test.csv", "--task", "echo", "--out", "predicted.csv")
    assert read_csv("predicted.csv")["prediction"].tolist() == stored

    cgcl("export", CONFIG, "--out", "export")
    answer = follow_the_card("export")["answer"]
    assert [answer("echo", text) for text in texts_of("echo")] == stored
    assert [answer("colours", text) for text in texts_of("colours")] == stored_answers(run, "colours")

    cgcl("report", CONFIG)
    [score] = pd.read_csv("results/trial/scores.csv").query("task == 'echo'")["score"]
    assert 0 < score < 100
    assert f"| echo | ROUGE-L | {score:.2f} | 6 |" in Path("export/README.md").read_text()
    for adapter in (run.stages[-1].checkpoint, "export"):
        assert f"echo: ROUGE-L {score:.2f} (6 rows" in evaluate("--adapter", adapter, tasks="echo")
        assert read_csv("out.csv")["prediction"].tolist() == stored
    assert "echo: exact match 0.00" in evaluate("--adapter", "export", "--metric", "exact_match", tasks="echo")


@pytest.mark.parametrize("name", [*HOSTS, "olora+cgcl", "seqlora+replay"])
def test_every_method_learns_written_answers_or_says_why_not(tiny_t5, name):
    method = small(name.partition("+")[0]) | {"name": name} | ({"noise_rate": 0} if "cgcl" in name else {})
    if reason := registry()[name.partition("+")[0]].needs_labels:
        with pytest.raises(UserError, match=f"{reason}.*'echo' has written answers"):
            mixed(tiny_t5, method)
        return
    run = finish(mixed(tiny_t5, method, train={"steps": 2, "batch_size": 2}))
    assert len(stored_answers(run, "echo")) == len(WORDS)
    record = read_record(run.stages[-1].checkpoint)
    kept = [text for text in read_csv("echo-train.csv")["body"] if text in json.dumps(record.notes)]
    assert len(kept) == (8 if "replay" in name else 0)


def test_a_monitored_task_is_scored_on_the_bare_model_and_after_every_stage(tiny_llama):
    plan = mixed(tiny_llama, ["seqlora", "olora", "pertask"], monitor="reviews", seeds=[0, 1], train=UNTIL_LABELS)
    run, *others, told = plan.runs
    assert {other.bare.key for other in others[:3]} == {run.bare.key}
    assert told.bare is None
    assert not any("reviews" in path.name for stage in plan.stages.values() for path in stage.data)

    plan.runs[1:] = []
    finish(plan)
    train_stage(run.bare.stage)
    evaluate_stage(run.bare)
    bare, *later = (pd.read_parquet(each.scorings[-1].predictions) for each in (run.bare, *run.evaluations))
    assert set(bare["prediction"]) <= set(read_csv("reviews-train.csv")["label"])
    assert all(not bare["confidence"].equals(each["confidence"]) for each in later)
    evaluate("--model", tiny_llama, tasks="reviews")
    assert read_csv("out.csv")["prediction"].tolist() == as_saved(bare["prediction"])


def test_a_batch_is_answered_with_all_labels_outside_the_workflow_too(tiny_t5):
    run = finish(write_experiment(tiny_t5, "seqlora", scenario="class_incremental", train=UNTIL_LABELS))
    stored = stored_answers(run, "colours")
    assert set(stored) & set(read_csv("reviews-train.csv")["label"]), "the later batch's labels must compete"
    cgcl("export", CONFIG, "--out", "export")
    answer = follow_the_card("export")["answer"]
    assert [answer("colours", text) for text in texts_of("colours")] == stored
    for adapter in (run.stages[-1].checkpoint, "export"):
        evaluate("--adapter", adapter, tasks="colours")
        assert read_csv("out.csv")["prediction"].tolist() == stored


def test_each_task_gets_its_own_epochs(tiny_t5):
    [run] = mixed(tiny_t5, "olora", train={"epochs": {"echo": 2, "colours": 3}}).runs
    [even] = mixed(tiny_t5, "olora", train={"epochs": 2}).runs
    assert [stage.train.epochs for stage in run.stages] == [2, 3]
    assert [ours.key == theirs.key for ours, theirs in zip(run.stages, even.stages, strict=True)] == [True, False]


@pytest.mark.parametrize(
    ("method", "changes", "cause"),
    [
        ("olora", {"monitor": "echo"}, "never trained on"),
        ("olora", {"scenario": "class_incremental"}, "written answers|one prompt"),
        ("olora", {"cue_share": 0.5}, "written answers"),
        ("progprompt", {"scenario": "class_incremental", "order": list(TASKS)}, "must be told which task"),
        ("multitask", {"train": {"epochs": {"echo": 2, "colours": 3}}}, "one number"),
    ],
)
def test_what_cannot_go_together_is_refused_while_planning(tiny_t5, method, changes, cause):
    with pytest.raises(UserError, match=cause):
        mixed(tiny_t5, method, **changes)


def test_evaluate_needs_something_to_score_and_a_metric_that_fits(tiny_t5):
    mixed(tiny_t5, "olora")
    with pytest.raises(UserError, match="say what to score"):
        evaluate(tasks="echo")
    with pytest.raises(UserError, match="all of these tasks have labels"):
        evaluate("--model", tiny_t5, "--metric", "rouge_l", tasks="colours")
