"""What is refused before anything is queued, and which layers `target_modules` names."""

import pytest

from pipeline_lib.errors import UserError
from pipeline_lib.modeling import support
from pipeline_lib.modeling.checks import check_model
from pipeline_lib.spec.registry import build_method
from pipeline_lib.spec.settings import Training
from tests.lessons import load


def check(folder, name, tasks=1, train=None, **settings):
    check_model(build_method(name, settings), folder, Training(**train or {}), max_answer_tokens=24, tasks=tasks)


@pytest.mark.parametrize(
    ("name", "targets", "expected"),
    [
        ("t5", None, ["q", "v"]),
        ("qwen3", None, ["q", "v"]),
        ("phi3", None, ["qkv"]),
        ("bloom", None, ["query_key_value"]),
        ("gpt2", None, ["c_attn"]),
        ("gpt2", ["c_proj"], ["c_128x32", "c_32x32"]),
        ("gpt2", ["mlp.c_proj", "c_fc"], ["c_128x32", "c_fc"]),
        ("qwen3", "all-linear", ["down", "gate", "k", "o", "q", "up", "v"]),
        ("gated-t5", "all-linear", ["k", "o", "q", "v", "wi_0", "wi_1", "wo"]),
    ],
)
def test_target_modules_name_these_tensors(saved, name, targets, expected):
    check(saved(name), "olora+cgcl", target_modules=targets)
    assert load(saved(name))[0].targets(targets) == expected


@pytest.mark.parametrize("wrong", ["q_proj", "lm_head"])
def test_a_wrong_module_is_refused_with_the_valid_ones(tiny_gpt2, wrong):
    with pytest.raises(UserError, match=rf"'{wrong}'.*Valid choices: attn.c_proj, c_attn, c_fc, c_proj, mlp.c_proj$"):
        check(tiny_gpt2, "inflora", target_modules=["c_fc", wrong])


@pytest.mark.parametrize("targets", ["q_proj", [], [1]])
def test_targets_must_be_a_list_of_names(targets):
    with pytest.raises(UserError, match="give all-linear, or a list of module names"):
        build_method("olora", {"target_modules": targets})


def test_the_order_of_targets_is_no_part_of_an_identity():
    one, other = (build_method("olora", {"target_modules": names}).settings for names in (["o", "q"], ["q", "o", "q"]))
    assert one.departures() == other.departures() == {"target_modules": ["o", "q"]}


@pytest.mark.parametrize(
    ("name", "train", "reason"),
    [
        ("gpt2", {}, "is of type gpt2"),
        ("windowed-qwen3", {}, "attention over 8"),
        ("t5", {"quantization": "nf4"}, "quantised"),
    ],
)
def test_a_prefix_is_refused_off_the_packed_path(saved, name, train, reason, monkeypatch):
    monkeypatch.setattr(support, "find_spec", lambda name: True)
    check(saved("mistral"), "epi+cgcl")
    with pytest.raises(UserError, match=f"EPI.* cannot run on a model that .*{reason}"):
        check(saved(name), "epi+cgcl", train=train)


def test_four_bits_without_bitsandbytes_says_how_to_get_it(tiny_t5, monkeypatch):
    monkeypatch.setattr(support, "find_spec", lambda name: None)
    with pytest.raises(UserError, match="pip install bitsandbytes"):
        check(tiny_t5, "olora", train={"quantization": "nf4"})


def test_rows_must_fit_the_model_with_their_soft_prompts_and_answers(tiny_gpt2, saved):
    check(tiny_gpt2, "olora", train={"max_source_tokens": 1000})
    check(saved("bloom"), "olora", train={"max_source_tokens": 8192})
    with pytest.raises(UserError, match=r"at most 1024\. Lower train\.max_source_tokens to 970"):
        check(tiny_gpt2, "progprompt", tasks=3, train={"max_source_tokens": 1000})
