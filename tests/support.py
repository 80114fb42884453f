"""What tests in several folders share."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(
    not (SHARED / "data").is_dir(), reason="the benchmark and golden files are not in ../shared"
)

T5_SMALL = "google-t5/t5-small"
SMOLLM = "HuggingFaceTB/SmolLM2-135M"
