import json
import shutil

import huggingface_hub
import pytest
from safetensors import safe_open

from pipeline_lib.data.model_files import fetch_model, model_folder, obtain_model, parameter_count
from pipeline_lib.errors import UserError
from pipeline_lib.spec.models import resolve_model
from tests.support import SMOLLM, T5_SMALL


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_another_architecture_is_refused(tiny_llama, tmp_path):
    folder = shutil.copytree(tiny_llama, tmp_path / "gpt")
    (folder / "config.json").write_text(json.dumps({"model_type": "gpt2"}))
    with pytest.raises(UserError, match=r"of type 'gpt2'.*llama, mistral, qwen2"):
        fetch_model(resolve_model(str(folder)))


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
def test_parameters_are_counted_from_the_config(name):
    with safe_open(obtain_model(resolve_model(name)) / "model.safetensors", "pt") as file:
        stored = sum(file.get_tensor(key).numel() for key in file.keys())  # noqa: SIM118
    assert parameter_count(resolve_model(name)) == pytest.approx(stored, rel=0.01)
