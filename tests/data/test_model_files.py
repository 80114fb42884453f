import fnmatch
import json
import shutil
import subprocess
import sys

import huggingface_hub
import pytest
import torch
from safetensors import safe_open
from transformers import AutoModelForCausalLM

from pipeline_lib.data import model_config
from pipeline_lib.data.model_files import fetch_model, model_folder, obtain_model, parameter_count
from pipeline_lib.errors import UserError
from pipeline_lib.spec.models import resolve_model
from tests.support import ROOT, SMOLLM, T5_SMALL


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_config(folder, **config):
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"model_type": "vit"}, "does not turn text into text"),
        ({"model_type": "whisper"}, "does not turn text into text"),
        ({"model_type": "novel", "auto_map": {}}, "needs code from its own repository"),
        ({"model_type": "novel"}, "transformers does not know"),
    ],
)
def test_what_writes_no_text_from_text_is_refused(tiny_llama, tmp_path, config, reason):
    folder = with_config(shutil.copytree(tiny_llama, tmp_path / "other"), **config)
    with pytest.raises(UserError, match=f"of type '{config['model_type']}', which {reason}"):
        fetch_model(resolve_model(str(folder)))


def test_common_types_have_the_family_that_transformers_gives(tmp_path, monkeypatch):
    expected = {kind: family for family, kinds in model_config.COMMON_TYPES.items() for kind in kinds}
    monkeypatch.setattr(model_config, "COMMON_TYPES", {})
    assert {kind: model_config.model_family(with_config(tmp_path, model_type=kind)) for kind in expected} == expected


def test_planning_with_a_common_type_imports_no_torch(tiny_gpt2):
    code = f"""
import sys
from pipeline_lib.data.model_files import fetch_model, model_folder, parameter_count
from pipeline_lib.modeling.support import refusal
from pipeline_lib.spec.models import resolve_model
from pipeline_lib.spec.registry import build_method
from pipeline_lib.spec.settings import Training
model = resolve_model({str(tiny_gpt2)!r})
fetch_model(model)
assert parameter_count(model) and refusal(build_method("epi", {{}}), model_folder(model), Training())
sys.exit("torch" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """The snapshot of someone/model, whose tokeniser has only GPT-2's two files."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    folder = tmp_path / "models--someone--model" / "snapshots" / ("a" * 40)
    folder.mkdir(parents=True)
    for name in ("model.safetensors", "vocab.json", "merges.txt"):
        (folder / name).touch()
    return with_config(folder, model_type="gpt2")


def test_a_cached_model_gets_its_chat_template_once(cached, monkeypatch):
    asked = []

    def download(repository, revision, allow_patterns, **_):
        asked.append((repository, revision))
        if any(fnmatch.fnmatch("chat_template.jinja", pattern) for pattern in allow_patterns):
            (cached / "chat_template.jinja").touch()

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert [obtain_model(resolve_model(f"someone/model@{cached.name}")) for _ in range(2)] == [cached] * 2
    assert asked == [("someone/model", cached.name)] and (cached / "chat_template.jinja").exists()


def test_a_cached_model_still_opens_without_a_network(cached, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert obtain_model(resolve_model(f"someone/model@{cached.name}")) == cached


def test_a_gated_model_says_how_to_get_access(monkeypatch):
    def refuse(*_, **__):
        raise huggingface_hub.errors.GatedRepoError.__new__(huggingface_hub.errors.GatedRepoError)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(UserError, match=r"is gated.*hf auth login"):
        fetch_model(resolve_model("someone/gated"))


def test_a_compute_job_never_downloads_and_says_how_to_fetch():
    with pytest.raises(UserError, match="hf download someone/absent"):
        model_folder(resolve_model("someone/absent"))


def test_a_working_folder_keeps_to_the_commit_that_it_first_fetched():
    model = resolve_model(T5_SMALL)
    fetch_model(model)
    assert model.pin.read_text() == model_folder(model).name
    model.pin.write_text("0" * 40)
    with pytest.raises(UserError, match="--revision 0000"):
        model_folder(model)


@pytest.mark.parametrize("name", [T5_SMALL, SMOLLM])
def test_parameters_are_counted_from_the_headers(name):
    with safe_open(obtain_model(resolve_model(name)) / "model.safetensors", "pt") as file:
        stored = sum(file.get_tensor(key).numel() for key in file.keys())  # noqa: SIM118
    assert parameter_count(resolve_model(name)) == stored


def test_parameters_are_counted_over_shards_and_in_the_older_format(tiny_gpt2, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(tiny_gpt2)
    model.save_pretrained(tmp_path / "shards", max_shard_size="100KB")
    model.config.save_pretrained(tmp_path / "older")
    torch.save(model.state_dict(), tmp_path / "older" / "pytorch_model.bin")
    assert parameter_count(resolve_model("shards")) == model.num_parameters()
    assert parameter_count(resolve_model("older")) == pytest.approx(model.num_parameters(), rel=0.05)
