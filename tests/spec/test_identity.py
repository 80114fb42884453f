import subprocess
import sys

import pytest

from pipeline_lib.errors import UserError
from pipeline_lib.spec.config_file import parse_experiment
from pipeline_lib.spec.plan import Plan

BASE = {"name": "x", "models": ["google-t5/t5-small"], "methods": ["olora+cgcl"], "orders": [1], "seeds": [0]}


def plan(**changes):
    return Plan(parse_experiment(BASE | changes))


@pytest.mark.parametrize(
    "change",
    [
        {"name": "other"},
        {"orders": {"mine": ["dbpedia", "amazon", "yahoo", "agnews"]}},
        {"methods": [{"name": "OLoRA + CGCL", "label": "ours", "alpha": 0.003}]},
        {"methods": [{"name": "olora+cgcl", "prediction_draws": 4}]},
        {"device": "cpu", "compute": {"ranks": 2, "zero_stage": 1, "micro_batch_tokens": 99}},
        {"score_after": "last_task", "test_samples": 10, "score_on": "heldout"},
    ],
)
def test_what_does_not_determine_a_stage_leaves_its_identity_alone(change):
    assert plan(**change).stages.keys() == plan().stages.keys()


@pytest.mark.parametrize(
    "change",
    [
        {"seeds": [1]},
        {"samples": [500]},
        {"models": ["google-t5/t5-large"]},
        {"cue_share": 0.9},
        {"method_settings": {"cgcl": {"alpha": 0.001}}},
        {"method_settings": {"cgcl": {"noise_rate": 0.2}}},
        *({"train": {key: 32}} for key in ("steps", "batch_size", "learning_rate", "max_source_tokens")),
        {"train": {"precision": "bf16"}},
    ],
)
def test_what_determines_a_stage_changes_its_identity(change):
    assert plan(**change).stages.keys().isdisjoint(plan().stages)


@pytest.mark.parametrize(
    "change",
    [{"test_samples": 9}, {"max_answer_tokens": 9}, {"method_settings": {"cgcl": {"prediction_draws": 2}}}],
)
def test_what_determines_the_answers_changes_an_evaluations_identity(change):
    assert plan(**change).evaluations.keys().isdisjoint(plan().evaluations)


def test_orders_share_the_stages_that_they_start_with():
    assert len(plan(orders=[1, 2]).stages) == 6
    assert len(plan(orders=[4], score_after="last_task").evaluations) == 1


def test_the_rate_under_train_reaches_lora_methods_only():
    runs = plan(
        methods=["olora", "progprompt", {"name": "seqlora", "learning_rate": 0.5}], train={"learning_rate": 0.1}
    ).runs
    assert [run.contender.method.settings.learning_rate for run in runs] == [0.1, None, 0.5]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"methods": ["olara"]}, "'olara'.*Did you mean 'olora'.*seqlora"),
        ({"methods": ["cgcl"]}, "needs a host"),
        ({"methods": ["olora+seqlora"]}, "only modifiers"),
        ({"methods": ["olora+da+cgcl"]}, "cgcl already includes da"),
        ({"methods": [{"name": "olora", "alpha": 1}]}, "unknown key 'alpha'.*orthogonality"),
        ({"methods": ["olora", {"name": "olora", "l2": 1}]}, "give each a label"),
        ({"orders": [7]}, "unknown order '7'"),
        ({"orders": {"a": ["agnews", "agnews"]}}, "'agnews' is listed twice"),
        ({"orders": {"a": ["agnew"]}}, "unknown task 'agnew'.*dbpedia"),
        ({"train": {"step": 3}}, "unknown key 'step'.*batch_size"),
        ({"train": {"precision": "fp16"}}, "bf16 or fp32"),
        ({"compute": {"zero_stage": 3}}, "use 0, 1 or 2"),
        ({"samples": [0]}, "positive number of rows"),
        ({"name": "../x"}, "cannot name a folder"),
        ({"models": ["./no/such/folder"]}, "neither a folder"),
    ],
)
def test_mistakes_name_the_value_and_the_choices(change, message):
    with pytest.raises(UserError, match=message):
        plan(**change)


def test_planning_with_every_method_loads_no_torch():
    program = (
        "from pipeline_lib.spec.registry import registry; import sys; registry(); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_an_entrys_own_rate_beats_the_one_for_every_use():
    entry = {"name": "olora", "train": {"learning_rate": 0.2}}
    [run] = plan(methods=[entry], method_settings={"olora": {"learning_rate": 0.1}}).runs
    assert run.contender.method.settings.learning_rate == 0.2


def test_cgcl_gets_the_same_noise_as_da():
    runs = plan(methods=["olora+da", "olora+cgcl"], method_settings={"da": {"noise_rate": 0.3}}).runs
    assert [run.contender.method.noise.rate for run in runs] == [0.3, 0.3]


def test_a_new_revision_of_a_methods_code_retrains_only_what_uses_it(monkeypatch):
    before = [plan(methods=name).stages.keys() for name in ("olora+cgcl", "olora")]
    monkeypatch.setattr("pipeline_lib.methods.da.DataAugmentation.revision", 2)
    assert plan().stages.keys().isdisjoint(before[0])
    assert plan(methods="olora").stages.keys() == before[1]


def test_an_order_of_one_task_needs_no_brackets():
    assert plan(orders={"mine": "agnews"}).runs[0].tasks == ("agnews",)
