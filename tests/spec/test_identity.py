import hashlib
import json
import subprocess
import sys
from pathlib import Path
from typing import Annotated
from unittest.mock import patch

import pytest
import yaml

from pipeline_lib.errors import UserError
from pipeline_lib.methods.olora import OLora
from pipeline_lib.spec.config_file import parse_experiment
from pipeline_lib.spec.own_task import OwnTask
from pipeline_lib.spec.plan import Plan
from pipeline_lib.spec.registry import registry
from pipeline_lib.spec.revisions import REVISIONS
from pipeline_lib.spec.schema import FirstDefault
from pipeline_lib.spec.settings import Training
from pipeline_lib.spec.stage_identity import sources_of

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
    assert [run.method_config.method.settings.learning_rate for run in runs] == [0.1, None, 0.5]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"methods": ["olara"]}, "'olara'.*Did you mean 'olora'.*seqlora"),
        ({"methods": ["cgcl"]}, "needs a host"),
        ({"methods": ["olora+seqlora"]}, "only these modifiers"),
        ({"methods": ["olora+da+cgcl"]}, "cgcl already includes da"),
        ({"methods": [{"name": "olora", "alpha": 1}]}, "unknown key 'alpha'.*orthogonality"),
        ({"methods": ["olora", {"name": "olora", "l2": 1}]}, "its own label"),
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
    assert run.method_config.method.settings.learning_rate == 0.2


def test_cgcl_gets_the_same_noise_as_da():
    runs = plan(methods=["olora+da", "olora+cgcl"], method_settings={"da": {"noise_rate": 0.3}}).runs
    assert [run.method_config.method.noise.rate for run in runs] == [0.3, 0.3]


def test_a_new_revision_of_a_methods_code_retrains_only_what_uses_it(monkeypatch):
    before = [plan(methods=name).stages.keys() for name in ("olora+cgcl", "olora")]
    monkeypatch.setattr("pipeline_lib.methods.modifiers.da.DataAugmentation.revision", 2)
    assert plan().stages.keys().isdisjoint(before[0])
    assert plan(methods="olora").stages.keys() == before[1]


def test_an_order_of_one_task_needs_no_brackets():
    assert plan(orders={"mine": "agnews"}).runs[0].tasks == ("agnews",)


def test_a_new_setting_at_its_default_orphans_nothing(monkeypatch):
    before = plan(methods="olora").stages.keys()

    class Settings(OLora.Settings):
        novelty: float = 1.0

    monkeypatch.setattr(OLora, "Settings", Settings)
    assert plan(methods="olora").stages.keys() == before
    assert plan(methods={"name": "olora", "novelty": 2}).stages.keys().isdisjoint(before)


def test_a_changed_default_is_the_same_as_writing_the_new_value(monkeypatch):
    old, new = (plan(methods={"name": "olora", "l2": l2}).stages.keys() for l2 in (0, 0.3))

    class Settings(OLora.Settings):
        l2: Annotated[float, FirstDefault(0.0)] = 0.3

    monkeypatch.setattr(OLora, "Settings", Settings)
    assert plan(methods="olora").stages.keys() == new
    assert plan(methods={"name": "olora", "l2": 0}).stages.keys() == old


def test_no_default_changes_unnoticed():
    """If this fails, annotate the setting with `FirstDefault`. Only a new setting may add a line to the file."""
    schemas = {"train": Training, "tasks": OwnTask} | {name: method.Settings for name, method in registry().items()}
    pinned = yaml.safe_load(Path(__file__).with_name("first_defaults.yaml").read_text())
    found = {name: json.loads(json.dumps(schemas[name].first_defaults())) for name in pinned}
    assert found == pinned


def test_the_usual_number_of_updates_may_be_written_out_unless_it_would_skip_rows():
    assert plan(train={"steps": 100}).stages.keys() == plan().stages.keys()
    assert plan(train={"steps": 100}, samples="all").stages.keys().isdisjoint(plan(samples="all").stages)


@pytest.mark.parametrize(
    ("step", "stages", "evaluations"),
    [
        ("benchmark", 0, 0),
        ("sampling", 0, 0),
        ("noise", 4, 4),
        ("glosses", 8, 8),
        ("scored rows", 8, 0),
        ("scoring", 8, 0),
    ],
)
def test_a_revision_of_shared_code_reaches_just_what_rests_on_it(monkeypatch, step, stages, evaluations):
    before = plan(methods=["olora", "olora+da"])
    monkeypatch.setitem(REVISIONS, step, 9)
    after = plan(methods=["olora", "olora+da"])
    assert len(before.stages.keys() & after.stages) == stages
    assert len(before.evaluations.keys() & after.evaluations) == evaluations


@pytest.mark.parametrize(
    ("methods", "first_stages"),
    [
        (["seqlora", "inclora", {"name": "olora", "sweep": {"orthogonality": [0.1, 0.5, 5]}}], 1),
        (["seqlora+cgcl", {"name": "olora+cgcl", "sweep": {"orthogonality": [0, 1], "host_weight": [1, 2]}}], 1),
        ([{"name": "inclora+recall", "sweep": {"recall_weight": [1, 2], "drift_weight": [0, 10, 100]}}], 2),
        ([{"name": "olora", "sweep": {"l2": [0, 0.1], "rank": [4, 8]}}, "nlora", "seqlora"], 5),
    ],
)
def test_a_first_stage_is_shared_by_runs_whose_differences_cannot_affect_it(methods, first_stages):
    runs = plan(methods=methods).runs
    assert len({run.stages[0].key for run in runs}) == first_stages
    assert len({run.stages[1].key for run in runs}) == len(runs)


def test_a_model_folder_is_identified_by_all_its_bytes_and_not_by_its_name(tmp_path, monkeypatch):
    monkeypatch.setenv("CGCL_CACHE", str(tmp_path / "cache"))
    (folder := tmp_path / "model").mkdir()
    (folder / "config.json").write_text("{}")
    (folder / "model.safetensors").write_bytes(bytes(2**24 + 10**5))
    keys = plan(models=str(folder)).stages.keys()
    folder = folder.rename(tmp_path / "renamed")
    with patch("hashlib.file_digest", wraps=hashlib.file_digest) as hashed:
        assert plan(models=str(folder)).stages.keys() == keys
    assert [Path(call.args[0].name).name for call in hashed.call_args_list] == ["config.json"]
    with (folder / "model.safetensors").open("r+b") as weights:
        weights.seek(30_000)
        weights.write(b"\1")
    assert plan(models=str(folder)).stages.keys().isdisjoint(keys)


def test_line_ends_are_no_part_of_a_files_identity(tmp_path):
    def keys(content):
        (tmp_path / "a.csv").write_bytes(content)
        return plan(orders={"mine": "a"}, tasks={"a": {"train": str(tmp_path / "a.csv")}}).stages.keys()

    plain = keys(b"text,label\nup,a\n")
    assert keys(b"\xef\xbb\xbftext,label\r\nup,a") == keys(b"text,label\rup,a\r") == plain
    assert keys(b"text,label\nup,b\n") != plain


PLUGIN = """
from pipeline_lib.methods.seqlora import SeqLora
from factors import FACTOR

class Mine(SeqLora):
    name, title = "mine", "Mine"

    def rate_factor(self, step, steps):
        return FACTOR * 1.0
"""


def test_a_plugins_code_is_part_of_its_identity_and_its_comments_are_not(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "factors", raising=False)

    def keys(plugin, factor):
        (tmp_path / "mine.py").write_text(plugin)
        (tmp_path / "factors.py").write_text(f"FACTOR = {factor}")
        runs = plan(methods=["mine+da", "olora"], plugins=str(tmp_path / "mine.py")).runs
        return [run.stages[-1].key for run in runs]

    mine, shipped = keys(PLUGIN, 1)
    assert keys(PLUGIN + "\n# a remark", 1) == [mine, shipped]
    for edited in (keys(PLUGIN.replace("1.0", "0.0"), 1), keys(PLUGIN, 2)):
        assert (edited[0] != mine, edited[1]) == (True, shipped)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x = 1", "defines no method"),
        ("x = (", r"mine\.py.*SyntaxError"),
        ("\nimport absent_module", r"mine\.py, line 2.*absent_module"),
        (PLUGIN.replace("from factors import FACTOR", "").replace('"mine"', '"olora"'), "another method already has"),
    ],
)
def test_a_faulty_plugin_is_named(tmp_path, code, message):
    (tmp_path / "mine.py").write_text(code)
    with pytest.raises(UserError, match=message):
        plan(plugins=str(tmp_path / "mine.py"))


def test_a_method_saved_inside_the_package_counts_by_its_source():
    added = type("Added", (OLora,), {"name": "added", "revision": 2, "__module__": "pipeline_lib.methods.nlora"})
    assert (len(sources_of(added)), sources_of(OLora)) == (1, ())


def test_two_plugins_cannot_each_have_a_helper_of_one_name(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "factors", raising=False)
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "factors.py").write_text("FACTOR = 1")
        (tmp_path / name / "method.py").write_text(PLUGIN.replace("mine", name))
    with pytest.raises(UserError, match=r"two/factors\.py cannot be imported.* same name as .*one/factors\.py"):
        plan(plugins=[str(tmp_path / name / "method.py") for name in ("one", "two")])
