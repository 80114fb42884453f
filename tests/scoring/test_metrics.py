import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline_lib.data.examples import Example, ExampleSet
from pipeline_lib.errors import UserError
from pipeline_lib.scoring.metrics import METRICS, OWN_METRICS, row_scores
from pipeline_lib.spec.records import Origin
from pipeline_lib.spec.task import Task
from tests.support import SHARED, needs_shared

WRITTEN = [name for name in METRICS if name != "accuracy"]


def score(metric, answer, first, *others, text="the text", labels=(), header=""):
    task = Task(name="task", header=header, labels=labels, suffix="")
    rows = ExampleSet(task, Origin(content_id=""), [Example(0, text, first, alternatives=others)])
    [found] = row_scores(metric, rows, [answer])
    return found


@needs_shared
def test_every_figure_of_the_benchmarks_own_scorers_is_reproduced():
    with (SHARED / "golden" / "metrics.jsonl").open(encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    assert len(rows) == 150
    for row in rows:
        source = row.get("source", "")
        found = score(row["metric"], row["prediction"], *row["references"], header=source[:40], text=source[40:])
        assert found == pytest.approx(row["score"], abs=1e-4), row


@pytest.mark.parametrize("metric", OWN_METRICS)
@pytest.mark.parametrize(
    ("text", "other"),
    [
        ("今天天气很好", "明日下雨"),
        ("วันนี้อากาศดี", "ฝตลง"),
        ("आज मौसम अच्छा है", "कल बारिश होगी"),
        ("कि", "की"),
        ("Привет, мир", "пока"),
        ("مرحبا بالعالم", "وداعا"),
        ("안녕하세요 세계", "잘 가"),
        ("café", "caf"),
        ("👍", "👎"),
        ("?!", "..."),
        ("-5", "5"),
        ("1.5", "5.1"),
    ],
)
def test_a_text_in_any_script_matches_itself_and_no_other(metric, text, other):
    assert [score(metric, answer, text) for answer in (text, other, "", " ")] == [100, 0, 0, 0]


@pytest.mark.parametrize(
    ("answer", "reference", "expected"),
    [
        ("The  CAT sat.", "the cat sat", [100, 100, 100]),
        ("sat the cat", "the cat sat down", [400 / 7, 600 / 7, 0]),
        ("今天天气不好", "今天天气很好。", [250 / 3, 250 / 3, 0]),
        ("ดีมาก", "ดี", [40, 40, 0]),
        ("用Python写", "python", [50, 50, 0]),
        ("cafe\u0301 ＯＫ", "Café ok।", [100, 100, 100]),
        ("C#", "C", [100, 100, 0]),
    ],
)
def test_own_metrics_match_a_hand_calculation(answer, reference, expected):
    assert [score(metric, answer, reference) for metric in OWN_METRICS] == pytest.approx(expected)


@pytest.mark.parametrize("metric", WRITTEN)
def test_the_best_reference_counts(metric):
    assert score(metric, "red fox", "blue", "red fox", "green") == score(metric, "red fox", "red fox") > 99


@pytest.mark.parametrize("metric", WRITTEN)
@pytest.mark.parametrize("odd", ["", ".", "...", ". .", "\n", "word " * 3000], ids=len)
def test_odd_answers_and_references_get_a_score(metric, odd):
    assert 0 <= score(metric, odd, "a word of note") < 90
    assert 0 <= score(metric, "a word of note", odd) < 90


@settings(max_examples=40)
@given(st.text(max_size=30), st.text(max_size=30))
def test_any_texts_score_from_0_to_100(answer, reference):
    assert all(0 <= score(metric, answer, reference) <= 100 for metric in WRITTEN)
    for metric in OWN_METRICS:
        assert math.isclose(score(metric, answer, reference), score(metric, reference, answer))
        assert score(metric, answer, answer) == 100 * bool(answer.strip())


def test_accuracy_wants_the_whole_label():
    answers = ["Negative.", "very negative", ""]
    labels = ("negative", "very negative")
    assert [score("accuracy", answer, "negative", labels=labels) for answer in answers] == [100, 0, 0]


def test_an_unknown_metric_is_named():
    with pytest.raises(UserError, match="Did you mean 'rouge_l'"):
        score("rougel", "a", "a")
