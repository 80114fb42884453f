"""Turns a user's cells into a row's text, in the same way for training and for prediction."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from pipeline_lib.data.examples import Example
from pipeline_lib.data.tables import MissingColumnError, Row, read_lines, read_table
from pipeline_lib.errors import UserError
from pipeline_lib.spec.sources import read_local
from pipeline_lib.spec.task import Task

# Half an emoji, as left in JSON by a program that cut a text short. No tokeniser or Parquet file accepts one.
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def read_texts(task: Task, path: Path, columns: Sequence[str] | None = None) -> list[Example]:
    """A file of unlabelled texts, formatted as the task's training rows were. Each label is empty.

    `columns` has one name for each of the task's fields, and defaults to the fields' own names.
    """
    content, where = read_local(path), str(path)
    names = [field.name for field in task.fields]
    if columns and len(columns) != len(names):
        raise UserError(f"task {task.name!r} reads {len(names)} columns ({', '.join(names)}), not {len(columns)}")
    if path.suffix.lower() == ".txt" and len(names) == 1 and not columns:
        texts = [format_row(task, row, where) for row in read_lines(content, where)]
    else:
        try:
            texts = [format_row(task, row, where) for row in read_table(content, where, columns or names)]
        except MissingColumnError as error:
            if columns or not task.in_benchmark or not (texts := _benchmark_sentences(task, content, where)):
                raise UserError(f"{error}. Task {task.name!r} reads the columns {', '.join(names)}") from None
    if not texts:
        raise UserError(f"{where} has no rows")
    return [Example(index, text, "") for index, text in enumerate(texts)]


def format_row(task: Task, row: Row, where: str) -> str:
    """The text of a row whose first cells are the task's fields."""
    values = [clean(cell) for cell in row.cells[: len(task.fields)]]
    if not any(values):
        names = ", ".join(repr(field.name) for field in task.fields)
        raise UserError(f"{where}, row {row.number}: there is no text in {names}. Fill it in or delete the row")
    return task.text(values)


def clean(cell: str) -> str:
    """Undo what depends on the program that saved the file."""
    cell = cell.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
    if not cell.isascii():
        cell = _LONE_SURROGATE.sub("\ufffd", cell).replace("\ufeff", "").replace("\xa0", " ")
        cell = unicodedata.normalize("NFC", cell)
    return cell.strip()


def _benchmark_sentences(task: Task, content: bytes, where: str) -> list[str]:
    """The rows of a file in the benchmark's own form, whose `sentence` already holds the markers."""
    try:
        sentences = [row.cells[0] for row in read_table(content, where, ["sentence"])]
    except MissingColumnError:
        return []
    markers = tuple(field.before for field in task.fields if field.before) or ""
    return sentences if all(sentence.strip() and sentence.startswith(markers) for sentence in sentences) else []
