import pytest
import torch

from pipeline_lib.engine import answering
from pipeline_lib.engine.answering import answer_texts
from pipeline_lib.methods.base import Method
from tests.lessons import CPU, toy_task


class ByLength(Method):
    """It classifies with no model and no tokeniser."""

    def classify(self, task, texts):
        assert 1 <= len(texts) <= 2
        return torch.stack([torch.tensor([0.5, 0.25, 0.125]).roll(len(text)) for text in texts])

    def shortened(self, task, texts):
        return [len(text) > 3 for text in texts]


@pytest.mark.parametrize(("top", "kept"), [(0, 1), (2, 2), (9, 3)])
def test_a_method_that_classifies_gives_the_answers_a_few_texts_at_a_time(monkeypatch, top, kept):
    monkeypatch.setattr(answering, "_ROWS_AT_ONCE", 2)
    answers = answer_texts(ByLength(Method.Settings()), toy_task(), ["a", "abc", "abcde"], 5, CPU, top=top)
    assert [(answer.text, answer.shortened) for answer in answers] == [
        ("green", False),
        ("red", False),
        ("very blue", True),
    ]
    assert answers[0].ranking == (("green", 0.5), ("very blue", 0.25), ("red", 0.125))[:kept]
