import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pipeline_lib.modeling import t5
from pipeline_lib.modeling.adaptation import Adaptation
from pipeline_lib.modeling.batching import consecutive
from pipeline_lib.modeling.generation import generate, sampling
from tests.lessons import load, toy_rows


@given(st.lists(st.integers(1, 40), max_size=30), st.integers(1, 100), st.booleans())
def test_stretches_hold_every_entry_once_and_are_as_full_as_the_budget_allows(sizes, budget, padded):
    def cost(entries):
        return len(entries) * max(entries) if padded else sum(entries)

    stretches = list(consecutive(sizes, budget, padded=padded))
    assert [index for stretch in stretches for index in range(len(sizes))[stretch]] == list(range(len(sizes)))
    assert all(cost(sizes[stretch]) <= budget or len(sizes[stretch]) == 1 for stretch in stretches)
    assert all(cost(sizes[stretch.start : stretch.stop + 1]) > budget for stretch in stretches[:-1])


def test_t5_decodes_the_rows_of_several_encoder_passes_together_and_keeps_each_pass_in_budget(tiny_t5, monkeypatch):
    backbone, tokenizer = load(tiny_t5, micro_batch_tokens=300)
    rows, passes, encode = toy_rows(tokenizer, 60, labelled=False), [], t5._Layers._encode_pass

    def counted(layers, sources, first_row):
        passes.append(sum(map(len, sources)))
        return encode(layers, sources, first_row)

    monkeypatch.setattr(t5._Layers, "_encode_pass", counted)
    generate(backbone, rows, lambda part: [Adaptation()], end_token=1, max_tokens=2)
    assert max(passes) <= 300 and sum(passes) == sum(len(row.source) for row in rows)
    assert len(passes) >= 3 * len(list(backbone.answer_batches(rows, [Adaptation()], 1)))


def test_batches_shrink_with_all_that_a_row_holds_while_it_is_answered(tiny_model):
    backbone, tokenizer = load(tiny_model, micro_batch_tokens=2000)
    rows = toy_rows(tokenizer, 1, labelled=False) * 1000

    def size(*draws, answer_tokens=2):
        return len(next(backbone.answer_batches(rows, draws, answer_tokens)))

    bare = size(Adaptation())
    assert size(Adaptation(), Adaptation()) == bare // 2
    assert size(Adaptation(prompt_before=torch.zeros(50, backbone.width))) < bare
    assert size(Adaptation(prefix=torch.zeros(backbone.prefix_shape(50)))) < bare


def test_sampled_texts_follow_the_seed_and_not_the_batches(tiny_model, devices):
    def texts(seed, micro_batch_tokens):
        backbone, tokenizer = load(tiny_model, devices, micro_batch_tokens=micro_batch_tokens)
        backbone.end_tokens = list(range(1, len(backbone.embedding), 12))
        rows = toy_rows(tokenizer, 2, labelled=False) * 6
        choose = sampling(seed, top_k=20, repetition_penalty=2.5)
        return generate(backbone, rows, lambda part: [Adaptation()], end_token=1, max_tokens=12, choose=choose)

    together = texts(0, None)
    assert together == texts(0, 1) == texts(0, 200)
    assert together != texts(1, None)
    assert len({tuple(text) for text in together}) > 6 and len({len(text) for text in together}) > 2


def test_sampling_follows_the_distribution_of_the_likeliest_tokens():
    rows = np.arange(20_000)
    logits = torch.tensor([0.4, 0.05, 0.3, 0.1, 0.15]).log().expand(len(rows), -1)
    choose = sampling(0, top_k=3, repetition_penalty=1)
    first, second = (choose(rows, torch.zeros(len(rows), step, dtype=torch.long), logits) for step in (0, 1))
    shares = np.array([0.4, 0, 0.3, 0, 0.15]) / 0.85
    assert (first.bincount() / len(rows)).tolist() == pytest.approx(shares, abs=0.01)
    assert (first == second).float().mean().item() == pytest.approx(shares @ shares, abs=0.01)
