import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline_lib.data.fields import field_value, free_spans
from pipeline_lib.spec.shipped_tasks import shipped_task
from pipeline_lib.spec.task import Task
from tests.data.helpers import BENCHMARK, shipped
from tests.support import needs_shared


def task_named(name):
    return Task(name=name, header="", labels=(), fields=shipped_task(name).fields)


@pytest.mark.parametrize(
    ("name", "text", "free"),
    [
        ("wic", "word: step\nA step.\nHe steps.", ["A step.", "He steps."]),
        (
            "copa",
            'Which sentence is the cause of "It broke."? Choose one between A and B.\nA: It fell.\nB: It sang.',
            ["It broke.", "It fell.", "It sang."],
        ),
        ("yahoo", "Question: Why?\nAnswer: Answer: no\n", ["Why?", "Answer: no"]),
        ("multirc", "paragraph: P\x85p\nquestion: Q\ncandidate answer: A", ["P\x85p", "Q", "A"]),
        ("multirc", "paragraph: P\ncandidate answer: A", ["P", "A"]),
        ("mnli", "what a model wrote", ["what a model wrote"]),
        ("wic", "word: and then it rambles", ["and then it rambles"]),
    ],
)
def test_free_text_leaves_out_markers(name, text, free):
    assert [text[start:end] for start, end in free_spans(task_named(name), text)] == free


@given(st.sampled_from(BENCHMARK), st.data())
def test_any_text_has_ordered_spans(name, data):
    task = task_named(name)
    markers = [marker for field in task.fields for marker in (field.before, field.after)]
    text = "".join(data.draw(st.lists(st.sampled_from(markers) | st.text(max_size=4))))
    bounds = [0, *(bound for span in free_spans(task, text) for bound in span), len(text)]
    assert len(bounds) >= 4 and bounds == sorted(bounds)


@needs_shared
@pytest.mark.parametrize("name", BENCHMARK)
def test_the_fields_describe_every_training_row(name):
    rows = shipped(name, "train")
    for example in rows.examples:
        values = [field_value(rows.task, example.text, field.name) for field in rows.task.fields]
        assert rows.task.text(values) == example.text
