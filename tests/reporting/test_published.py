from pathlib import Path

import pytest

from benchmarks.invented import fill
from pipeline_lib.reporting.published import published_rows
from tests.reporting.invented import plan_of, read_csv, rows_of, table_of
from tests.support import SHARED, needs_shared

TRAIN = {"batch_size": 128, "learning_rate": 1e-4}
PAPER = {"models": "google-t5/t5-large", "methods": "olora+cgcl", "orders": [1], "seeds": 0, "train": TRAIN}


def published(substitutes=(), **changes):
    table = table_of(fill(plan_of(**PAPER | changes), lambda *_: 70, substitutes=substitutes), "published")
    return table and rows_of(table)


@needs_shared
def test_the_figures_are_the_papers():
    ours = [list(row.values())[:7] for row in published_rows() if not row["source"]]
    assert ours == [list(row.values()) for row in read_csv(SHARED / "paper" / "published.csv")]


def test_a_replication_shows_the_difference():
    assert [(row["Source"], row["Order-1"], row["Avg"]) for row in published(orders=[1, 2, 3])] == [
        ("Measured", "70.00", "70.00"),
        ("Published: T5-large, 100 samples", "73.66", "73.93"),
        ("Difference", "-3.66", "-3.93"),
    ]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"models": "google-t5/t5-small"}, "another model"),
        ({"samples": 50}, "another sample size"),
        ({"substitutes": ["dbpedia"]}, "substitute data"),
        ({"test_samples": 200}, "other scored rows"),
        ({"score_on": "heldout"}, "other scored rows"),
        ({"scenario": "class_incremental"}, "another scenario"),
        ({"cue_share": 0.9}, "a planted cue"),
        ({"train": TRAIN | {"batch_size": 8}}, "another batch size"),
        ({"train": TRAIN | {"learning_rate": 1e-3}}, "another learning rate"),
        ({"train": TRAIN | {"max_source_tokens": 128}}, "other training settings"),
        ({"method_settings": {"cgcl": {"parameter_noise": False}}}, "other method settings"),
    ],
)
def test_any_departure_is_named_and_shows_no_difference(changes, reason):
    measured, theirs = published(**changes)
    assert (measured["Order-1"], theirs["Order-1"]) == ("70.00", "73.66")
    assert theirs["Notes"] == f"Our runs are no replication: they use {reason}."


def test_an_own_task_under_a_benchmark_name_is_a_substitute():
    for name in ("train", "test"):
        Path(f"{name}.csv").write_text(f"text,label\n{name} one,a\n{name} two,b\n")
    own = {"train": "train.csv", "test": "test.csv", "text": "text", "label": "label"}
    measured, theirs = published(tasks={"yahoo": own})
    assert "splits: yahoo." in measured["Notes"]
    assert "substitute data" in theirs["Notes"]


def test_methods_and_orders_are_matched_by_what_they_are_and_not_by_name():
    method = {"name": "olora+cgcl", "label": "O-LoRA", "alpha": 0.001}
    assert published(methods=[method], orders={"1": 4})[1]["Order-1"] == "62.73"
    assert published(methods=[{"name": "seqlora", "label": "O-LoRA"}]) is None
    assert published(orders={"1": ["agnews", "dbpedia"]}) is None


SUPERNI = PAPER | {
    "methods": [{"name": "olora", "rank": 4}],
    "orders": ["superni-2"],
    "samples": "all",
    "train": {"epochs": 100, "batch_size": 32, "learning_rate": 3e-4},
}


def beside_superni(**changes):
    plan = plan_of(**SUPERNI | changes)
    for stage in plan.runs[0].stages:
        vars(stage)["samples"] = 100  # invented records need a number
    table = table_of(fill(plan, lambda *_: 40), "published_superni")
    return table and rows_of(table)


def test_superni_in_its_published_setting_shows_the_transcribed_figures():
    rows = beside_superni()
    shown = [(row["Final average"], row["Forgetting"]) for row in rows]
    assert shown == [("40.00", "0.00"), ("32.83", "11.99"), ("7.17", "-11.99")]
    assert "Transcribed" in rows[1]["Notes"]


@pytest.mark.parametrize(
    "changes",
    [
        {"models": "google-t5/t5-small"},
        {"samples": 100},
        {"test_samples": 10},
        {"methods": "olora"},
        {"train": SUPERNI["train"] | {"epochs": 3}},
        {"models": "meta-llama/Llama-2-7b-chat-hf", "orders": ["trace-1"]},
    ],
)
def test_no_other_setting_is_set_beside_them(changes):
    assert beside_superni(**changes) is None


def test_an_average_over_two_orders_is_not_set_beside_the_papers_over_three():
    assert "Avg" not in published(orders=[1, 2])[0]
