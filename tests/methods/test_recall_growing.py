"""Recall on batches of one growing set of labels."""

import pytest
import torch

from pipeline_lib.engine.learner import Learner
from pipeline_lib.engine.loop import _summed_loss
from pipeline_lib.methods.base import Term
from pipeline_lib.methods.parts.growing import EarlierLabels, name_rows
from tests.lessons import load, toy_task

FIRST = {"apple river": "red", "stone bird": "good"}
SECOND = {"music market": "blue", "question sentence": "green"}


def grown(model, **settings):
    method = {"name": "inclora+recall", "learning_rate": 0.01, "drift_weight": 0, "probe_share": 1, **settings}
    learner = Learner(model, method, train={"steps": 40, "batch_size": 4, "dropout": False}, device="cpu")
    for batch in (FIRST, SECOND):
        learner.learn([*batch] * 2, [*batch.values()] * 2, held_out=0)
    return learner


def test_every_labels_name_is_rehearsed_and_earlier_labels_stay_answers(tiny_llama):
    learner, host = grown(tiny_llama), grown(tiny_llama, recall_weight=0)
    names, decode = learner.method.names, learner.tokenizer.decode
    rehearsed = {(*decode([row.text.tolist(), row.target.tolist()]),) for row in names}
    labels = [*FIRST.values(), *SECOND.values()]
    assert rehearsed == {(f"Text: {label}", label) for label in labels}
    assert ("loss_names" in learner.history[0], "loss_names" in host.history[0]) == (True, False)
    assert learner.predict(["red", "good", *SECOND]) == labels
    assert not {*host.predict(["red", "good", *FIRST])} & {*FIRST.values()}


def test_a_name_is_read_as_words(tiny_llama):
    _, tokenizer = load(tiny_llama)
    [row] = name_rows(tokenizer, toy_task(), ["Very_good"])
    assert tokenizer.decode([row.text.tolist(), row.target.tolist()]) == ["very good", "Very_good"]


def test_the_loss_pushes_down_all_tokens_but_those_that_lead_only_to_earlier_labels(tiny_llama):
    _, tokenizer = load(tiny_llama)
    task = toy_task().model_copy(update={"labels": ("very bad", "blue")})
    rows = tokenizer.rows(task, ["a", "a"], ["blue", "very bad"])
    term = EarlierLabels(tokenizer, task, ["very good", "red", "very"]).spared_in(Term(rows))
    logits = torch.randn(5, 256, generator=torch.Generator().manual_seed(0), requires_grad=True)
    loss = _summed_loss(term, [1, 0], logits.log_softmax(-1))
    [gradient] = torch.autograd.grad(loss, logits)
    [red], [good] = tokenizer.tokens("red"), tokenizer.tokens("good")
    spared = {(0, red), (1, good), (1, tokenizer.end_token), (3, red)}
    assert {(*pair,) for pair in (gradient.abs() < 1e-7).nonzero().tolist()} == spared
    masked = logits.detach().index_put(torch.tensor([*spared]).unbind(1), torch.tensor(-torch.inf))
    targets = torch.tensor([*rows[1].target, *rows[0].target])
    assert loss.item() == pytest.approx(torch.nn.functional.cross_entropy(masked, targets, reduction="sum").item())
