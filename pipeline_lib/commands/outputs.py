"""Files that a command writes where the user says."""

import csv
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from pipeline_lib.errors import UserError
from pipeline_lib.files import atomically


def check_writable(path: Path) -> None:
    """Called before the work, so that none is lost."""
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise UserError(f"cannot write {path}: {parent} is not a folder that you may write to")


def check_new_file(path: Path, *, may_replace: bool) -> None:
    check_writable(path)
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is not a file: name the file to write")
    if path.exists() and path.stat().st_size and not may_replace:
        raise UserError(f"{path} exists. Choose another name, or replace it with --force")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with atomically(path.resolve()) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
