"""bf16 products on an fp32 model. A CPU that lacks them computes the same sums in fp32, so these run anywhere."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from pipeline_lib.commands.adapters import open_adapter
from pipeline_lib.engine import devices
from pipeline_lib.engine.checkpoints import read_record, read_state
from pipeline_lib.engine.learner import Learner
from pipeline_lib.engine.peft_format import write_adapter
from pipeline_lib.jobs.train import train_stage
from pipeline_lib.modeling import processor
from pipeline_lib.modeling.adaptation import Adaptation
from pipeline_lib.modeling.close_calls import CloseCalls
from pipeline_lib.modeling.generation import generate
from tests.lessons import CPU, load, toy_examples, toy_rows, toy_run
from tests.modeling.test_parity import full_adaptation, mixed_rows, random_lora
from tests.tiny_models import save_decoder, save_gpt2, save_t5

WIDE = {
    "t5": lambda folder: save_t5(folder, d_model=256),
    "qwen2": lambda folder: save_decoder(folder, "qwen2", hidden_size=256, initializer_range=0.05),
    "qwen3": lambda folder: save_decoder(folder, "qwen3", hidden_size=256, head_dim=16, initializer_range=0.05),
    "gpt2": save_gpt2,
}


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return {name: save(tmp_path_factory.mktemp(name)) for name, save in WIDE.items()}


def distance(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("has_bf16", [True, False])
@pytest.mark.parametrize("name", WIDE)
def test_logits_and_gradients_are_rounded_and_no_more(wide, name, has_bf16, monkeypatch):
    if not has_bf16:
        monkeypatch.setattr(processor, "_bf16_unit", lambda: None)
    backbone, tokenizer = load(wide[name])
    rows = mixed_rows(tokenizer)
    adaptation = replace(full_adaptation(backbone, rows), lora_scale=0.1)
    weights = [adaptation.prompt_before.requires_grad_(), *(block.A for block in adaptation.lora.values())]
    found = []
    for model in (backbone.with_bf16_products(), backbone):
        logits = model.forward(rows, adaptation).logits.float()
        found.append([logits, *torch.autograd.grad(logits.log_softmax(-1)[:, 5].sum(), weights)])
    assert all(1e-4 < distance(*pair) < 0.15 for pair in zip(*found, strict=True))
    assert distance(found[0][0], found[1][0]) < 0.03


@pytest.mark.parametrize("gated", [True, False])
@pytest.mark.parametrize("name", ["t5", "qwen3"])
@torch.no_grad()
def test_rounded_prompts_lead_to_nearly_the_same_steps(wide, name, gated):
    backbone, tokenizer = load(wide[name], micro_batch_tokens=200)
    rows = mixed_rows(tokenizer, labelled=False)
    adaptation = replace(full_adaptation(backbone, rows), lora_scale=0.1)
    adaptation = adaptation if gated else replace(adaptation, gates=None)
    rounded, exact = (model.forward(rows, adaptation) for model in (backbone.with_bf16_products(), backbone))
    for kept in ([8, 2, 2, 6], [3, 0], [1]):
        assert 1e-6 < distance(rounded.logits, exact.logits) < 0.01
        for decoding in (rounded, exact):
            decoding.keep(torch.tensor(kept))
            decoding.advance(torch.full((len(kept),), 20))


@torch.no_grad()
def test_biases_that_lift_all_scores_do_not_blur_attention(tmp_path):
    folder = save_decoder(tmp_path, "qwen2", rope_parameters={"rope_type": "default", "rope_theta": 1e12})
    (exact, tokenizer), (in_bf16, _) = load(folder), load(folder, replace(CPU, precision="bf16"))
    for backbone in (exact, in_bf16):
        attention = backbone.model.model.layers[0].self_attn
        for layer in (attention.q_proj, attention.k_proj):  # in each head, an entry that positions hardly turn
            layer.weight[3::8], layer.bias[3::8] = 0, 128
    rows = toy_rows(tokenizer)
    found, expected = (model.forward(rows, Adaptation()).logits for model in (exact.with_bf16_products(), exact))
    assert distance(found, expected) < 0.05

    decodings = [model.forward(toy_rows(tokenizer, labelled=False), Adaptation()) for model in (in_bf16, exact)]
    for _ in range(3):
        assert distance(*(decoding.logits for decoding in decodings)) < 0.05
        for decoding in decodings:
            decoding.advance(torch.arange(20, 28))


@pytest.mark.parametrize(("settings", "drafts"), [({}, True), ({"train": {"precision": "fp32"}}, False)])
def test_evaluate_drafts_with_an_adapter_or_a_whole_model_unless_told_not_to(
    wide, settings, drafts, tmp_path, monkeypatch
):
    monkeypatch.setattr(devices, "has_fast_bf16", lambda: True)
    backbone, _ = load(wide["t5"])
    write_adapter(tmp_path, backbone, Adaptation(random_lora(backbone), 0.1), str(wide["t5"]), None)
    for folder in (tmp_path, wide["t5"]):
        opened = open_adapter(folder, None, "cpu", settings).backbone
        assert (opened.embedding.dtype, opened.drafts_in_bf16) == (torch.float32, drafts)


def answers_and_rows_read(backbone, rows, monkeypatch, max_tokens):
    read, forward = {torch.float32: 0, torch.bfloat16: 0}, type(backbone).forward

    def counted(self, part, adaptation):
        read[self.product_dtype] += len(part)
        return forward(self, part, adaptation)

    with monkeypatch.context() as patch:
        patch.setattr(type(backbone), "forward", counted)
        answers = generate(backbone, rows, lambda _: [Adaptation()], end_token=1, max_tokens=max_tokens, usual_tokens=2)
    return answers, read[torch.bfloat16], read[torch.float32]


def test_drafts_are_checked_where_rounding_changes_them(tiny_llama, monkeypatch):
    backbone, tokenizer = load(tiny_llama)
    rows = toy_rows(tokenizer, 600, labelled=False)
    exact, *read = answers_and_rows_read(backbone, rows, monkeypatch, 2)
    assert read == [0, len(rows)]

    backbone.drafts_in_bf16 = True
    answers, drafted, redone = answers_and_rows_read(backbone, rows, monkeypatch, 2)
    assert answers == exact and drafted == len(rows) > 2 * redone

    monkeypatch.setattr(CloseCalls, "take_doubtful", lambda self: [])
    assert answers_and_rows_read(backbone, rows, monkeypatch, 2)[0] != exact


def test_drafting_stops_for_a_model_that_rambles(tiny_model, monkeypatch):
    backbone, tokenizer = load(tiny_model)
    rows = toy_rows(tokenizer, 150, labelled=False)
    exact = answers_and_rows_read(backbone, rows, monkeypatch, 6)[0]
    backbone.drafts_in_bf16 = True
    assert answers_and_rows_read(backbone, rows, monkeypatch, 6)[:2] == (exact, 8)


@pytest.mark.parametrize(("error", "checked"), [(0.001, 2), (0.3, 4)])
def test_the_margin_follows_the_errors_that_checks_find(error, checked):
    gaps, nothing = torch.tensor([0.2, 0.3, 0.55, 0.65, 3.0]), torch.zeros(5, 0, dtype=torch.long)
    logits, calls = torch.stack([gaps, torch.zeros(5)], 1), CloseCalls(5, [7])
    calls.draft(np.arange(5), nothing, logits)
    while rows := calls.take_doubtful():
        calls.check(np.array(rows), nothing[rows], logits[rows] + torch.tensor([0, error]))
    assert calls.is_checked.tolist() == [True] * checked + [False] * (5 - checked)


def test_auto_rounds_only_a_wide_model_on_a_fast_cpu_and_a_run_keeps_what_it_chose(wide, tiny_t5, monkeypatch):
    def trained(stage, *, fast):
        monkeypatch.setattr(devices, "has_fast_bf16", lambda: fast)
        drafts = train_stage(stage).backbone.drafts_in_bf16
        return read_record(stage.checkpoint).machine.precision, drafts, read_state(stage.checkpoint, CPU.device)

    auto, exact = (toy_run(wide["t5"], "olora", tasks=2, train={"precision": p}).stages for p in ("auto", "fp32"))
    slow, explicit, fast = trained(auto[0], fast=False), trained(exact[0], fast=True), trained(auto[0], fast=True)
    assert slow[:2] == explicit[:2] == ("fp32", False) and fast[:2] == ("bf16-mixed", True)
    torch.testing.assert_close(explicit[2], slow[2], atol=0, rtol=0)
    assert not torch.equal(fast[2]["lora.v.B"], slow[2]["lora.v.B"])
    assert trained(auto[1], fast=False)[:2] == ("bf16-mixed", False)
    assert trained(toy_run(tiny_t5, "olora", tasks=1).stages[0], fast=True)[:2] == ("fp32", False)


@pytest.mark.parametrize(("fast", "precision"), [(False, "fp32"), (True, "bf16-mixed")])
def test_a_saved_learner_keeps_its_precision_on_another_cpu(wide, fast, precision, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "has_fast_bf16", lambda: fast)
    learner = Learner(wide["t5"], "olora", device="cpu", train={"steps": 1, "batch_size": 2})
    learner.learn_examples([toy_examples()])
    learner.save(tmp_path / "saved")
    monkeypatch.setattr(devices, "has_fast_bf16", lambda: not fast)
    assert Learner.load(tmp_path / "saved", device="cpu").devices.precision == precision
