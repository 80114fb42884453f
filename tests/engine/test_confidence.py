"""Ranked answers of language-model methods, and their confidences."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from pipeline_lib.engine import lesson
from pipeline_lib.engine.answering import answer_texts
from pipeline_lib.engine.calibration import _logistic_fit
from pipeline_lib.engine.confidence import RankingCalibration, evidence, vectors_of
from pipeline_lib.engine.learner import Learner
from pipeline_lib.spec.records import CONFIDENCE_NOTE
from pipeline_lib.spec.task import GROWING_HEADER
from tests.lessons import toy_examples
from tests.methods.courses import assert_same, logits

FIRST = {"red": "apple river stone", "green": "bird music market"}
SECOND = {"blue": "question sentence choose", "green": "bird music market"}


def batch(name, words, rows=6):
    sample = toy_examples(count=rows * len(words))
    task = sample.task.model_copy(update={"name": name, "header": GROWING_HEADER, "labels": (*words,), "grows": True})
    labels, fillers = [*words] * rows, ("the", "of", "and", "is", "a", "was")
    examples = [
        replace(example, text=f"{words[label]} {fillers[row // len(words)]}", label=label)
        for row, (example, label) in enumerate(zip(sample.examples, labels, strict=True))
    ]
    return replace(sample, task=task, examples=examples)


def taught(model, samples, method="inclora", steps=2):
    train = {"steps": steps, "batch_size": 4, "dropout": False}
    learner = Learner(model, {"name": method, "learning_rate": 0.01}, train=train, device="cpu")
    for sample in samples:
        learner.learn_examples([sample])
    return learner


@pytest.fixture(scope="module")
def grown(tiny_llama):
    return taught(tiny_llama, [batch("one", FIRST), batch("two", SECOND)], "inclora+recall", steps=25)


@pytest.mark.parametrize("name", ["progprompt", "epi", "sapt"])
def test_without_calibration_a_confidence_is_the_probability_of_the_trained_tokens(tiny_llama, name):
    samples = [toy_examples(count=6), toy_examples("amazon", count=6)]
    learner = taught(tiny_llama, samples, name, steps=1)
    method, task = learner.method, samples[0].task
    texts = [example.text for sample in samples for example in sample.examples[:2]]
    for text, answer in zip(texts, learner.answer(task, texts, top=3), strict=True):
        expected = {}
        for label in task.labels:
            [row] = method.tokenizer.rows(task, [text], [label])
            chosen = 0 if method.needs_task_id else answer.route
            expected[label] = logits(method, [row], chosen).log_softmax(-1)[range(len(row.target)), row.target].sum()
        assert [label for label, _ in answer.ranking] == sorted(expected, key=expected.get, reverse=True)
        assert answer.text == answer.ranking[0][0]
        assert all(math.log(own) == pytest.approx(float(expected[label]), abs=1e-3) for label, own in answer.ranking)


def test_old_and_new_labels_are_sure_and_an_unrelated_text_is_not(grown, tmp_path):
    texts = ["apple river stone this", "bird music market that", "question sentence choose from", "zq 12 #% xkj", ""]
    answers = grown.answer(grown.method.tasks[0], texts, top=3)
    assert [answer.text for answer in answers[:3]] == ["red", "green", "blue"]
    assert min(answer.confidence for answer in answers[:3]) > 0.6
    assert max(answer.confidence for answer in answers[3:]) < 0.1
    for answer in answers:
        confidences = [confidence for _, confidence in answer.ranking]
        assert confidences == sorted(confidences, reverse=True)
        assert 0 <= confidences[-1] <= sum(confidences) <= 1 + 1e-9
    grown.save(tmp_path / "saved")
    loaded = Learner.load(tmp_path / "saved", device="cpu")
    alone = [loaded.answer(loaded.method.tasks[1], [text])[0].confidence for text in texts]
    assert alone == pytest.approx([answer.confidence for answer in answers], abs=1e-4)


def test_a_label_that_returns_has_one_mean_over_all_its_rows(grown):
    task, calibration = grown.method.tasks[0], RankingCalibration.of(grown.method, grown.method.tasks[0])
    assert dict(zip(calibration.labels, calibration.rows.tolist(), strict=True)) == {"red": 6, "green": 12, "blue": 6}
    green = [example.text for example in batch("one", FIRST).examples if example.label == "green"]
    torch.testing.assert_close(calibration.means[1], vectors_of(grown.method, task, green).mean(0), atol=1e-3, rtol=0)


def test_calibration_changes_no_weight_and_a_set_begun_without_it_still_answers(tiny_llama, monkeypatch):
    samples = [batch("one", FIRST), batch("two", SECOND)]
    calibrated = taught(tiny_llama, samples)
    with monkeypatch.context() as patch:
        patch.setattr(lesson, "calibrate", lambda *_: None)
        plain = taught(tiny_llama, samples[:1])
    plain.learn_examples(samples[1:])
    assert (CONFIDENCE_NOTE in calibrated.method.notes, CONFIDENCE_NOTE in plain.method.notes) == (True, False)
    assert_same(calibrated.method.state, plain.method.state)
    assert 0 < plain.answer(samples[0].task, ["apple"])[0].confidence < 1


def test_repeated_rows_do_not_make_every_new_text_look_unusual(tiny_llama):
    once = toy_examples(count=12)
    thrice = replace(once, examples=once.examples * 3)
    assert taught(tiny_llama, [thrice], "zeroshot").method.notes == taught(tiny_llama, [once], "zeroshot").method.notes


def test_the_published_benchmark_is_not_calibrated(tiny_llama):
    sample = toy_examples(count=12)
    published = replace(sample, task=sample.task.model_copy(update={"in_benchmark": True}))
    assert [CONFIDENCE_NOTE in taught(tiny_llama, [each]).method.notes for each in (sample, published)] == [True, False]


def test_processes_that_share_the_rows_rank_them_as_one_does(grown):
    task, texts = grown.method.tasks[0].among(grown.method.tasks), ["apple", "bird music", "choose a stone"]
    shares = []

    class Rank:
        ranks = 4

        def __init__(self, rank):
            self.rank = rank

        def gather(self, own):
            shares.append(own)
            return shares if len(shares) == self.ranks else [list(enumerate(texts))]

    *_, together = (answer_texts(grown.method, task, texts, 5, Rank(rank), top=2) for rank in range(4))
    for shared, alone in zip(together, grown.answer(task, texts, top=2), strict=True):
        assert dict(shared.ranking) == pytest.approx(dict(alone.ranking), abs=1e-4)


def test_the_margin_is_the_lead_over_the_nearest_other_label():
    found = evidence(torch.tensor([[0.2, 0.7, 0.5]]), torch.tensor([[1, 0]]), torch.tensor([[0.5, 0.2]]).double())
    torch.testing.assert_close(found[0].float(), torch.tensor([[0, 0.2, 1], [math.log(0.25), -0.5, 1]]))


def test_the_fit_finds_the_weights_that_made_the_outcomes():
    generator, weights = np.random.default_rng(0), np.array([0.4, 8, -1])
    features = np.c_[generator.normal(size=(20_000, 2)) * [3, 0.15], np.ones(20_000)]
    is_right = generator.logistic(size=20_000) < features @ weights
    np.testing.assert_allclose(_logistic_fit(features, is_right), weights, rtol=0.07)
