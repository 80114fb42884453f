"""Loads a tokeniser, or takes the copy that this process was forked with."""

from pathlib import Path
from typing import Any

_AHEAD: dict[Path, Any] = {}


def load_tokenizer(folder: Path) -> Any:
    """One that nobody else holds, so the caller may change it."""
    from transformers import AutoTokenizer

    return _AHEAD.pop(folder) if folder in _AHEAD else AutoTokenizer.from_pretrained(folder)


def load_ahead(folder: Path) -> None:
    """Each later fork of this process gets its first tokeniser for nothing."""
    _AHEAD[folder] = load_tokenizer(folder)
