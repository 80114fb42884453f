"""What tests in several folders share."""

import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(
    not (SHARED / "data").is_dir(), reason="the benchmark and golden files are not in ../shared"
)

T5_SMALL = "google-t5/t5-small"
SMOLLM = "HuggingFaceTB/SmolLM2-135M"


def put_in_hub_cache(hub, name, model):
    """The folder `model` becomes the main branch of the Hub's model `name`."""
    repository, commit = hub / f"models--{name.replace('/', '--')}", "a" * 40
    shutil.copytree(model, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
