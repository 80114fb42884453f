"""Turns a user's cells into a row's text, in the same way for training and for prediction."""

import io
import logging
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from pipeline_lib.data.examples import Example
from pipeline_lib.data.readers.cells import FileRow, MissingColumnError, as_text
from pipeline_lib.data.readers.delimited import looks_like_table
from pipeline_lib.data.readers.file_text import decode
from pipeline_lib.data.readers.headers import UnclearHeaderError
from pipeline_lib.data.readers.json_records import looks_like_json
from pipeline_lib.data.readers.tables import read_table, table_format
from pipeline_lib.errors import UserError, listed
from pipeline_lib.spec.columns import column_key, column_number
from pipeline_lib.spec.sources import read_local, unpack
from pipeline_lib.spec.task import Task

_log = logging.getLogger(__name__)
# Half an emoji, as left in JSON by a program that cut a text short. No tokeniser or Parquet file accepts one.
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def read_texts(task: Task, path: Path, columns: Sequence[str] | None = None) -> list[Example]:
    """A file of unlabelled texts, formatted as the task's training rows were. Each label is empty.

    `columns` has one name for each of the task's fields, and defaults to the fields' own names.
    """
    where = str(path)
    content = unpack(read_local(path), where)
    names = [field.name for field in task.fields]
    if columns and len(columns) != len(names):
        raise UserError(f"task {task.name!r} reads {len(names)} columns ({listed(names)}), not {len(columns)}")
    try:
        rows = _lines(content, where, names[0]) if len(names) == 1 and not columns else None
        if rows is None:
            rows = _table(content, where, columns or names)
        texts = [format_row(task, row, where) for row in rows]
    except MissingColumnError as error:
        if columns or not task.in_benchmark or not (texts := _benchmark_sentences(task, content, where)):
            raise UserError(f"{error}. Task {task.name!r} reads the columns {listed(names)}; see --column") from None
    if not texts:
        raise UserError(f"{where} has no rows")
    return [Example(index, text, "") for index, text in enumerate(texts)]


def format_row(task: Task, row: FileRow, where: str) -> str:
    """The text of a row whose first cells are the task's fields."""
    values = [clean(cell) for cell in row.cells[: len(task.fields)]]
    if not any(values):
        names = listed(repr(field.name) for field in task.fields)
        raise UserError(f"{where}, row {row.number}: there is no text in {names}. Fill it in or delete the row")
    return task.text(values)


def clean(cell: str) -> str:
    """Undo what depends on the program that saved the file."""
    cell = cell.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
    if not cell.isascii():
        cell = _LONE_SURROGATE.sub("\ufffd", cell).replace("\ufeff", "").replace("\xa0", " ")
        cell = unicodedata.normalize("NFC", cell)
    return cell.strip()


def _lines(content: bytes, where: str, column: str) -> list[FileRow] | None:
    """One text to a line, unless the file is a table."""
    if table_format(content, where) != "text":
        return None
    text = decode(content, where)
    if looks_like_json(text) or looks_like_table(text, column):
        return None
    lines = enumerate(io.StringIO(text, newline=None), 1)
    rows = as_text(((number, [line]) for number, line in lines if line.strip()), where)
    if len(rows) > 1 and column_key(rows[0].cells[0]) == column_key(column) and not column_number(column):
        _log.warning("%s, row %d (%r) is read as the header", where, rows.pop(0).number, column)
    return rows


def _table(content: bytes, where: str, columns: Sequence[str]) -> list[FileRow]:
    try:
        return read_table(content, where, columns)
    except UnclearHeaderError:
        # A label for a header is plain to see in the output, and a missing text is not.
        _log.warning("%s: the first row is read as a text. If it is a header, give --column its name", where)
        return read_table(content, where, columns, header=False)


def _benchmark_sentences(task: Task, content: bytes, where: str) -> list[str]:
    """The rows of a file in the benchmark's own form, whose `sentence` already holds the markers."""
    try:
        sentences = [row.cells[0] for row in read_table(content, where, ["sentence"])]
    except MissingColumnError:
        return []
    markers = tuple(field.before for field in task.fields if field.before) or ""
    return sentences if all(sentence.strip() and sentence.startswith(markers) for sentence in sentences) else []
