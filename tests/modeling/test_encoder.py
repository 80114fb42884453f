"""A sentence encoder is read as its own files ask."""

import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from pipeline_lib.data.encoder_tokenization import open_tokenizer
from pipeline_lib.modeling.loading import load_backbone
from pipeline_lib.spec.task import Task
from tests.tiny_encoders import save_encoder

BARE = Task(name="any", header="", labels=())
TEXTS = ["red", "the stone bird was very green", "river " * 100]


@pytest.mark.parametrize(
    ("kind", "pooling", "pool"),
    [
        ("bert", None, lambda states, prefix: states.mean(0)),
        (
            "mpnet",
            {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False},
            lambda states, prefix: states[0],
        ),
        ("bert", {"pooling_mode": "max"}, lambda states, prefix: states.amax(0)),
        ("bert", {"pooling_mode": ["lasttoken"]}, lambda states, prefix: states[-1]),
        ("bert", {"pooling_mode": "mean", "include_prompt": False}, lambda states, prefix: states[prefix:].mean(0)),
    ],
)
def test_pooling_prefix_and_length_are_the_models_own(tmp_path, kind, pooling, pool):
    prompts = {"prompts": {"query": "question ", "passage": "Text "}, "default_prompt_name": "query"}
    folder = save_encoder(tmp_path, kind, pooling, longest=20, prompts=prompts)
    rows = open_tokenizer(folder, 512).rows(BARE, TEXTS)
    last, _ = load_backbone(folder, torch.device("cpu"), torch.float32).pooled_states(rows)
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
    for text, found in zip(TEXTS, last, strict=True):
        ids = tokenizer(f"question {text}", truncation=True, max_length=20, return_tensors="pt").input_ids
        states = model(ids).last_hidden_state[0].detach()
        torch.testing.assert_close(found, pool(states, len(tokenizer("question ").input_ids) - 1))
    assert [row.shortened for row in rows] == [False, False, True]


@pytest.mark.parametrize(("kind", "longest"), [("bert", 66), ("mpnet", 64)])
def test_without_a_stated_limit_a_row_fits_the_positions(tmp_path, kind, longest):
    folder = save_encoder(tmp_path, kind)
    rows = open_tokenizer(folder, 512).rows(BARE, TEXTS[-1:])
    assert len(rows[0].source) == longest
    assert load_backbone(folder, torch.device("cpu"), torch.float32).pooled_states(rows)[0].isfinite().all()
