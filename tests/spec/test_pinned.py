"""Stage keys and loss curves that must not move unnoticed.

If a curve moves on purpose, raise the revision of the code that moved it. That changes the key. Then pin both anew.
If a key moves alone, users' finished stages would be trained again for nothing.
"""

import shutil
from pathlib import Path

import pytest
import yaml

from pipeline_lib.data.wordnet import fetch_wordnet
from pipeline_lib.spec.config_file import parse_experiment
from pipeline_lib.spec.plan import Plan
from tests.commands.experiments import finish
from tests.lessons import history
from tests.support import ROOT

PINNED = yaml.safe_load(Path(__file__).with_name("pinned.yaml").read_text())
FIXTURE = ROOT / "tests" / "commands" / "format_1"


def observed(method):
    """From users' files, through sampling and noise, to two stages of a model whose weights are committed."""
    shutil.copytree(FIXTURE / "model", "model", dirs_exist_ok=True)
    fetch_wordnet(None)
    tasks = {name: {"train": str(FIXTURE / f"{name}-test.csv"), "text": "body"} for name in ("colours", "reviews")}
    config = {"name": "pinned", "models": "model", "methods": method, "orders": {"one": list(tasks)}, "tasks": tasks}
    settings = {
        "seeds": 0,
        "samples": 3,
        "device": "cpu",
        "max_answer_tokens": 4,
        "answers": "generate",
        "train": {"steps": 3, "batch_size": 2},
    }
    run = finish(Plan(parse_experiment(config | settings)))
    return {"scores": run.evaluations[-1].key, "losses": [loss for it in run.stages for loss in history(it).loss]}


@pytest.mark.parametrize("method", PINNED["curves"])
def test_keys_and_loss_curves(method, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found, expected = observed(method), PINNED["curves"][method]
    assert found["scores"] == expected["scores"]
    assert found["losses"] == pytest.approx(expected["losses"], rel=1e-3)


def benchmark_keys():
    config = {"name": "x", "models": "google-t5/t5-large", "methods": ["olora", "epi"], "orders": 1, "seeds": 0}
    return [run.evaluations[-1].key for run in Plan(parse_experiment(config)).runs]


def test_keys_of_the_benchmark(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert benchmark_keys() == PINNED["benchmark"]
