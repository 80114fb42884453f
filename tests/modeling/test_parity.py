"""Both backbones against stock transformers and peft."""

from collections import Counter
from dataclasses import replace
from itertools import product, takewhile

import numpy as np
import peft
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from pipeline_lib.modeling.adaptation import Adaptation, Lora
from pipeline_lib.modeling.generation import generate
from pipeline_lib.modeling.loading import load_pretrained
from tests.lessons import load, toy_rows
from tests.modeling.conftest import ARCHITECTURES, PACKED

RANK, SCALE = 4, 2.0
KEPT_AT = {0: [8, 1, 1, 4, 0, 8, 2, 3, 5, 6, 7, 1], 3: [3, 0, 1, 11, 3], 6: [2, 3], 9: [1]}
"""Rows branch, change places and leave."""


def random_lora(backbone, rank=RANK, size=0.1, targets=None):
    torch.manual_seed(1)

    def block(own):
        shapes = [(len(own.paths), rank, own.inputs), (len(own.paths), own.outputs, rank)]
        return Lora(*((torch.randn(shape) * size).to(backbone.device).requires_grad_() for shape in shapes))

    return {name: block(backbone.projections[name]) for name in backbone.targets(targets)}


def sites(backbone, lora):
    return [(name, index, path) for name in lora for index, path in enumerate(backbone.projections[name].paths)]


def stock_with(folder, backbone, lora):
    config = peft.LoraConfig(
        r=RANK,
        lora_alpha=RANK * SCALE,
        target_modules=[path for _, _, path in sites(backbone, lora)],
        fan_in_fan_out=backbone.model.config.model_type == "gpt2",
    )
    model = peft.inject_adapter_in_model(config, load_pretrained(folder, backbone.device, backbone.embedding.dtype))
    for name, index, path in sites(backbone, lora):
        model.get_submodule(path).lora_A.default.weight.data = lora[name].A[index].detach().clone()
        model.get_submodule(path).lora_B.default.weight.data = lora[name].B[index].detach().clone()
    return model.eval()


def stock_loss_and_logits(model, rows):
    def padded(sequences, value):
        return pad_sequence([torch.tensor(ids) for ids in sequences], True, value).to(model.device)

    if model.config.is_encoder_decoder:
        inputs, labels = [row.source for row in rows], padded([row.target for row in rows], -100)
        supervised = labels != -100
    else:
        inputs = [np.append(row.source, row.target) for row in rows]
        labels = padded([np.append(np.full(len(row.source), -100), row.target) for row in rows], -100)
        supervised = (labels != -100).roll(-1, 1)
    mask = padded([np.ones_like(ids) for ids in inputs], 0)
    output = model(input_ids=padded(inputs, 1), attention_mask=mask, labels=labels)
    return output.loss, output.logits[supervised]


def mixed_rows(tokenizer, **options):
    """Two headers, and lengths on both sides of a GPU's bucket boundary."""
    rows = toy_rows(tokenizer, 5, **options) + toy_rows(tokenizer, 3, name="amazon", **options)
    return [*rows, replace(rows[0], source=np.append(rows[0].source[:-1], np.tile(rows[1].source, 3)[1:]))]


@pytest.mark.parametrize(("name", "targets"), [*product(PACKED, [None]), *product(ARCHITECTURES, ["all-linear"])])
def test_logits_loss_and_lora_gradients_match_stock(saved, name, devices, targets):
    architecture = saved(name)
    backbone, tokenizer = load(architecture, devices)
    lora, rows = random_lora(backbone, targets=targets), mixed_rows(tokenizer)
    stock = stock_with(architecture, backbone, lora)
    stock_loss, stock_logits = stock_loss_and_logits(stock, rows)
    stock_loss.backward()

    logits = backbone.forward(rows, Adaptation(lora, SCALE)).logits
    targets = torch.tensor(np.concatenate([row.target for row in rows]), device=devices.device)
    loss = torch.nn.functional.cross_entropy(logits, targets)
    loss.backward()

    torch.testing.assert_close(logits, stock_logits, atol=2e-4, rtol=1e-4)
    torch.testing.assert_close(loss, stock_loss, atol=1e-5, rtol=1e-5)
    for own, index, path in sites(backbone, lora):
        layer = stock.get_submodule(path)
        torch.testing.assert_close(lora[own].A.grad[index], layer.lora_A.default.weight.grad, atol=1e-4, rtol=1e-3)
        torch.testing.assert_close(lora[own].B.grad[index], layer.lora_B.default.weight.grad, atol=1e-4, rtol=1e-3)


def test_greedy_answers_match_stock_as_rows_finish_at_different_times(architecture, devices):
    backbone, tokenizer = load(architecture, devices, micro_batch_tokens=500)
    lora, rows = random_lora(backbone, size=0.3), mixed_rows(tokenizer, labelled=False)
    stock, unended = stock_with(architecture, backbone, lora), []
    for row in rows:
        ids = torch.tensor(row.source, device=devices.device)[None]
        output = stock.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=12, eos_token_id=None)[0]
        unended.append(output[1 if backbone.family == "t5" else len(row.source) :].tolist())
    writers = Counter(token for answer in unended for token in set(answer))
    backbone.end_tokens = ends = [1, *[token for token, count in writers.items() if count < len(rows) / 2][::5]]

    answers = generate(backbone, rows, lambda part: [Adaptation(lora, SCALE)], end_token=1, max_tokens=12)

    assert answers == [list(takewhile(lambda token: token not in ends, answer)) for answer in unended]
    assert len({len(answer) for answer in answers}) > 1


def test_bf16_is_as_close_to_fp32_as_stock_bf16(architecture, devices):
    exact, tokenizer = load(architecture, devices)
    backbone, _ = load(architecture, replace(devices, precision="bf16"))
    lora, rows = random_lora(backbone), mixed_rows(tokenizer)
    with torch.no_grad():
        truth = exact.forward(rows, Adaptation(lora, SCALE)).logits
        ours = backbone.forward(rows, Adaptation(lora, SCALE)).logits
        _, stock = stock_loss_and_logits(stock_with(architecture, backbone, lora), rows)
    assert (ours - truth).abs().mean() < 1.5 * (stock - truth).abs().mean()


def test_an_update_too_small_for_bf16_weights_still_acts(tiny_llama, devices):
    backbone, tokenizer = load(tiny_llama, replace(devices, precision="bf16"))
    rows, lora = toy_rows(tokenizer), random_lora(backbone)
    weights = [backbone.model.get_submodule(path).weight for _, _, path in sites(backbone, lora)]
    for weight in weights:
        weight.copy_(weight.sign() * weight.abs().clamp(min=0.125))
    scale = 2**-12 / max((block.B @ block.A).abs().max().item() for block in lora.values())
    assert all(torch.equal(weight + 2**-12, weight) for weight in weights)
    with torch.no_grad():
        assert not torch.equal(
            backbone.forward(rows, Adaptation(lora, scale)).logits, backbone.forward(rows, Adaptation()).logits
        )


def full_adaptation(backbone, rows):
    def soft(*shape):
        return torch.randn(*shape).to(backbone.device)

    return Adaptation(
        random_lora(backbone, rank=6, targets="all-linear"),
        gates=soft(len(rows), 3),
        prompt_before=soft(3, backbone.width),
        prompt_after=soft(2, backbone.width),
        prefix=soft(*backbone.prefix_shape(5)) if backbone.is_packed else None,
    )


@pytest.mark.parametrize("name", ["t5", "qwen3", "gpt2", "lfm2", "mt5"])
@pytest.mark.parametrize("gated", [True, False])
@torch.no_grad()
def test_a_row_reads_the_same_alone_in_a_batch_and_token_by_token(saved, name, devices, gated):
    backbone, tokenizer = load(saved(name), devices)
    rows = [replace(row, target=np.arange(10, 22)) for row in mixed_rows(tokenizer)]
    adaptation = full_adaptation(backbone, rows)
    adaptation = adaptation if gated else replace(adaptation, gates=None)
    together = backbone.forward(rows, adaptation).logits.unflatten(0, (len(rows), -1))

    for index, row in enumerate(rows):
        own = replace(adaptation, gates=adaptation.gates[index : index + 1]) if gated else adaptation
        torch.testing.assert_close(backbone.forward([row], own).logits, together[index], atol=2e-4, rtol=1e-4)

    decoding = backbone.forward([replace(row, target=row.target[:0]) for row in rows], adaptation)
    for position, token in enumerate(rows[0].target):
        torch.testing.assert_close(decoding.logits, together[:, position], atol=2e-4, rtol=1e-4)
        if position in KEPT_AT:
            kept = torch.tensor(KEPT_AT[position], device=devices.device)
            decoding.keep(kept)
            together = together[kept]
        decoding.advance(torch.full((len(together),), token, device=devices.device))


def test_t5_reads_the_same_when_its_encoder_takes_several_passes(tiny_t5, devices):
    (whole, tokenizer), (cut, _) = (load(tiny_t5, devices, micro_batch_tokens=tokens) for tokens in (10_000, 150))
    rows = mixed_rows(tokenizer)
    adaptation = full_adaptation(whole, rows)
    torch.testing.assert_close(
        cut.forward(rows, adaptation).logits, whole.forward(rows, adaptation).logits, atol=2e-4, rtol=1e-4
    )


def test_t5s_value_branch_is_the_same_on_each_source_token_and_on_their_mixtures(tiny_t5, devices):
    backbone, tokenizer = load(tiny_t5, devices)
    rows = mixed_rows(tokenizer)
    mixed = full_adaptation(backbone, rows)
    weights = [mixed.lora["v"].A, mixed.lora["v"].B, mixed.gates.requires_grad_()]
    found = []
    for adaptation in (mixed, replace(mixed, observer=lambda *_: None)):
        logits = backbone.forward(rows, adaptation).logits
        found.append([logits, *torch.autograd.grad(logits.square().mean(), weights)])
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-3)


@torch.no_grad()
def test_soft_prompts_made_of_embeddings_equal_those_tokens(architecture, devices):
    backbone, tokenizer = load(architecture, devices)
    rows, before, after = toy_rows(tokenizer), [20, 21, 22], [30, 31]
    start = int(rows[0].source[0] == tokenizer.backend.token_to_id("<s>"))
    spelled = [replace(r, source=np.concatenate([r.source[:start], before, r.source[start:], after])) for r in rows]
    soft = Adaptation(prompt_before=backbone.embedding[before], prompt_after=backbone.embedding[after])
    torch.testing.assert_close(
        backbone.forward(rows, soft).logits, backbone.forward(spelled, Adaptation()).logits, atol=1e-4, rtol=1e-4
    )


@torch.no_grad()
def test_a_decoders_prefix_equals_a_filled_cache(tiny_llama, devices):
    backbone, tokenizer = load(tiny_llama, devices)
    [row] = toy_rows(tokenizer, 1)
    cache = backbone.model(torch.tensor(row.source[None, :5], device=devices.device)).past_key_values
    prefix = torch.stack([torch.cat([layer.keys, layer.values]).transpose(1, 2) for layer in cache.layers])
    rest = backbone.forward([replace(row, source=row.source[5:])], Adaptation(prefix=prefix)).logits
    torch.testing.assert_close(rest, backbone.forward([row], Adaptation()).logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["t5", "qwen3", "gpt2", "mt5", "qwen3.5"])
def test_gradient_checkpointing_keeps_less_and_changes_no_gradient_even_with_dropout(saved, name, devices):
    def gradients_and_kept(checkpointing):
        backbone, tokenizer = load(saved(name), devices, gradient_checkpointing=checkpointing)
        rows, kept = toy_rows(tokenizer), []
        torch.manual_seed(0)
        adaptation = replace(full_adaptation(backbone, rows), lora_dropout=0.1)
        weights = [adaptation.gates, adaptation.prompt_before, *(block.A for block in adaptation.lora.values())]
        weights = [weight.requires_grad_() for weight in weights]
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.numel()) or x, lambda x: x):
            logits = backbone.forward(rows, adaptation, with_dropout=True).logits
        backbone.forward(rows[:1], Adaptation())  # another pass before the backward one must not disturb it
        return torch.autograd.grad(logits.square().mean(), weights), sum(kept)

    (plain, all_kept), (recomputed, fewer_kept) = map(gradients_and_kept, (False, True))
    torch.testing.assert_close(recomputed, plain)
    assert fewer_kept < all_kept / 3


@torch.no_grad()
def test_hidden_states_match_stock(architecture, devices):
    backbone, tokenizer = load(architecture, devices)
    rows = toy_rows(tokenizer, 3)
    stack = backbone.model.encoder if backbone.family == "t5" else backbone.model.base_model
    stock = [stack(torch.tensor(row.source[None], device=devices.device)).last_hidden_state[0] for row in rows]
    torch.testing.assert_close(backbone.hidden_states(rows), torch.cat(stock), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("name", "draws"), [("t5", 100), ("mt5", 40)])
def test_dropout_acts_in_as_many_places_as_stocks(saved, name, draws):
    """Masks differ, so the two are compared by how far dropout scatters the logits."""
    backbone, tokenizer = load(saved(name))
    lora, rows = random_lora(backbone), toy_rows(tokenizer)
    stock = stock_with(saved(name), backbone, lora).train()
    with torch.no_grad():
        ours = torch.stack(
            [backbone.forward(rows, Adaptation(lora, SCALE), with_dropout=True).logits for _ in range(draws)]
        )
        theirs = torch.stack([stock_loss_and_logits(stock, rows)[1] for _ in range(draws)])
    assert ours.var(0).mean().item() == pytest.approx(theirs.var(0).mean().item(), rel=0.03)
