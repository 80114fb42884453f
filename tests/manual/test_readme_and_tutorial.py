"""Types the README's and the tutorial's commands into a shell. Tiny models stand in the cache under the real names."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from pipeline_lib.data.wordnet import fetch_wordnet
from tests.support import ROOT, T5_SMALL, put_in_hub_cache
from tests.tiny_encoders import save_encoder

README, TUTORIAL = ((ROOT / name).read_text() for name in ("README.md", "docs/tutorial.md"))
BLOCK = re.compile(r"(?:`(?P<file>[\w.]+)`:\n\n)?^```(?P<kind>\w+)\n(?P<text>.*?)^```$", re.MULTILINE | re.DOTALL)


class Checkout:
    """An installed checkout as a user sees it, and a shell that keeps its folder and its environment."""

    def __init__(self, folder, hub):
        self.folder, self.script = folder, []
        self.variables = os.environ | {"HF_HUB_CACHE": str(hub), "HF_HUB_OFFLINE": "1", "PIP_NO_INDEX": "1"}
        for name in ("Makefile", "pyproject.toml", "config"):
            (folder / name).symlink_to(ROOT / name)
        (folder / ".venv").mkdir()
        (folder / ".venv" / "bin").symlink_to(Path(sys.executable).parent)
        (folder / ".venv" / ".installed").touch()

    def type(self, command):
        lasting = re.findall(r"\b(?:source|cd) \S+", command)
        script = "\n".join([*self.script, command])
        self.script += lasting
        done = subprocess.run(
            ["bash", "-ec", script], cwd=self.folder, env=self.variables, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        return done.stderr + done.stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory, tiny_t5):
    if not Path(sys.executable).with_name("activate").exists():
        pytest.skip("the manual's commands activate a virtual environment, and the tests do not run in one")
    fetch_wordnet(None)
    hub = tmp_path_factory.mktemp("hub")
    encoder = save_encoder(tmp_path_factory.mktemp("encoder"))
    put_in_hub_cache(hub, T5_SMALL, tiny_t5)
    put_in_hub_cache(hub, "sentence-transformers/all-mpnet-base-v2", encoder)
    return Checkout(tmp_path_factory.mktemp("checkout"), hub)


def first_words(output):
    """How each line begins, which does not depend on the model's weights."""
    lines = (line for line in output.splitlines() if line.strip() and not line.startswith(("...", "-", "*")))
    return {re.sub(r"\d+", "0", re.split(r"[ ,]", line)[0]) for line in lines}


def test_the_tutorial_leads_to_a_table_with_ones_own_method_and_to_a_classifier(checkout):
    for block in BLOCK.finditer(TUTORIAL):
        if block["kind"] != "console":
            (checkout.folder / block["file"]).write_text(block["text"])
            continue
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block["text"], re.MULTILINE):
            assert first_words(shown) <= first_words(checkout.type(command)), command

    assert set(pd.read_csv(checkout.folder / "results/mine/scores.csv")["method"]) >= {"seqlora", "careful"}
    assert (checkout.folder / "results/demo/report.html").exists()
    labelled = pd.read_csv(checkout.folder / "labelled.csv")
    assert len(labelled) == 3 and labelled["is_label"].all()


def test_every_command_of_the_readme_runs(checkout):
    assert "```" not in README, "only indented commands are run"
    commands = [line.partition("#")[0].strip() for line in re.findall(r"^    (\S.*)", README, re.MULTILINE)]
    commands.remove("make test")  # which is running
    checkout.script, trial = [], checkout.folder / "trial"
    trial.mkdir()
    for block in BLOCK.finditer(TUTORIAL):
        if block["kind"] in ("csv", "text"):
            (trial / block["file"]).write_text(block["text"])
    for command in commands:
        checkout.type(command)
    assert (trial / "results/first/report.html").exists()
    assert len(pd.read_csv(trial / "labelled.csv")) == 3
