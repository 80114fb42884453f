"""What keeps long answers fast must not change them."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from pipeline_lib.modeling import llama, t5
from pipeline_lib.modeling.adaptation import Adaptation
from pipeline_lib.modeling.generation import generate
from tests.lessons import load, toy_rows
from tests.modeling.test_parity import SCALE, full_adaptation, random_lora, sites, stock_loss_and_logits, stock_with


def with_long_targets(rows, tokens=80):
    generator = np.random.default_rng(0)
    return [replace(row, target=generator.integers(10, 100, tokens)) for row in rows]


def without_targets(rows):
    return [replace(row, target=row.target[:0]) for row in rows]


def test_long_rows_give_stocks_logits_and_gradients(tiny_model):
    backbone, tokenizer = load(tiny_model)
    rows = with_long_targets(toy_rows(tokenizer, 3))
    rows[1] = replace(rows[1], source=np.resize(rows[1].source, 600), target=rows[1].target[:30])
    lora = random_lora(backbone, targets="all-linear")
    stock = stock_with(tiny_model, backbone, lora)
    expected = stock_loss_and_logits(stock, rows)[1]
    logits = backbone.forward(rows, Adaptation(lora, SCALE)).logits
    (logits.square().mean() + expected.square().mean()).backward()

    torch.testing.assert_close(logits, expected, atol=2e-4, rtol=1e-4)
    with torch.no_grad():
        torch.testing.assert_close(
            backbone.forward(rows, Adaptation(lora, SCALE)).logits, expected, atol=2e-4, rtol=1e-4
        )
    for name, index, path in sites(backbone, lora):
        theirs = stock.get_submodule(path).lora_A.default.weight.grad
        torch.testing.assert_close(lora[name].A.grad[index], theirs, atol=1e-4, rtol=1e-3)


@torch.no_grad()
def test_a_long_answer_reads_the_same_token_by_token_and_moves_its_cache_seldom(tiny_model):
    backbone, tokenizer = load(tiny_model, micro_batch_tokens=150)
    rows = with_long_targets(toy_rows(tokenizer, 5))
    adaptation = full_adaptation(backbone, rows)
    expected = backbone.forward(rows, adaptation).logits.unflatten(0, (len(rows), -1))
    targets, held = torch.tensor(np.stack([row.target for row in rows])), []

    decoding = backbone.forward(without_targets(rows), adaptation)
    for position in range(targets.shape[1]):
        torch.testing.assert_close(decoding.logits, expected[:, position], atol=3e-4, rtol=1e-4)
        if kept := {40: [4, 1, 1, 3], 70: [2, 0, 2]}.get(position):
            decoding.keep(torch.tensor(kept))
            expected, targets = expected[kept], targets[kept]
        decoding.advance(targets[:, position])
        held.append(decoding.cache.answers[0][0])

    assert len({id(keys) for keys in held}) == 6 + 2  # from 4 columns to 128, and the two changes of rows
    assert backbone.family != "t5" or not decoding.is_folded


@torch.no_grad()
def test_branches_share_their_rows_prompt(tiny_model):
    backbone, tokenizer = load(tiny_model)
    decoding = backbone.forward(toy_rows(tokenizer, 3, labelled=False), Adaptation())
    decoding.keep(torch.tensor([2, 0] * 20))
    decoding.advance(torch.arange(40))
    assert len(decoding.logits) == 40
    assert len(decoding.memory.states if backbone.family == "t5" else decoding.prompts.keys[0]) == 2


def test_a_row_that_runs_to_its_limit_takes_no_other_row_along(tiny_model):
    backbone, tokenizer = load(tiny_model)
    widths = []

    def choose(rows, written, logits):
        widths.append(len(rows))
        return torch.tensor(np.where((rows == 3) | (written.shape[1] < 2), 9, 1))

    rows = toy_rows(tokenizer, 20, labelled=False)
    answers = generate(backbone, rows, lambda part: [Adaptation()], end_token=1, max_tokens=40, choose=choose)
    assert [len(answer) for answer in answers] == [2] * 3 + [40] + [2] * 16
    assert widths == [20] * 3 + [1] * 37


def test_long_answers_get_wider_batches_up_to_a_limit_on_memory(tiny_model, monkeypatch):
    backbone, tokenizer = load(tiny_model)
    [row] = toy_rows(tokenizer, 1, labelled=False)
    rows = [replace(row, source=np.resize(row.source, 500))] * 5000

    def size(answer_tokens):
        return len(next(backbone.answer_batches(rows, [Adaptation()], answer_tokens)))

    for_labels = size(2)
    assert 3 * for_labels < size(50) < len(rows)
    monkeypatch.setattr("pipeline_lib.modeling.backbone._CACHE_BYTES", 0)
    assert size(50) < size(2) < for_labels


@torch.no_grad()
def test_a_decoder_reads_a_wide_batch_in_passes_within_the_budget(tiny_llama, monkeypatch):
    backbone, tokenizer = load(tiny_llama, micro_batch_tokens=300)
    passes, run = [], llama.Llama.run
    monkeypatch.setattr(llama.Llama, "run", lambda self, x, *rest: passes.append(len(x)) or run(self, x, *rest))
    backbone.forward(toy_rows(tokenizer, 30, labelled=False), Adaptation())
    assert len(passes) > 3 and max(passes) <= 300


@pytest.mark.parametrize(("budget", "stays_folded"), [(1, True), (1000, False)])
@torch.no_grad()
def test_t5_projects_its_sources_only_if_they_fit(tiny_t5, budget, stays_folded, monkeypatch):
    monkeypatch.setattr(t5, "_FOLDED_TOKENS", 1)
    backbone, tokenizer = load(tiny_t5, micro_batch_tokens=budget)
    decoding = backbone.forward(toy_rows(tokenizer, 4, labelled=False), Adaptation())
    decoding.advance(torch.arange(4))
    assert decoding.is_folded == stays_folded
