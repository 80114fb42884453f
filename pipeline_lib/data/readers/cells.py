"""What the readers of all table formats share: a row of text cells, and the choice of columns."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pipeline_lib.errors import UserError, listed
from pipeline_lib.spec.columns import column_key, column_number

MAX_ROW_CHARACTERS = 1_000_000


class FileRow(NamedTuple):
    number: int
    """From 1: as a spreadsheet shows it, the line of a JSON Lines file, or else the place among the records."""
    cells: tuple[str, ...]


class MissingColumnError(UserError):
    def __init__(self, where: str, column: str, header: Sequence[str], advice: str = "") -> None:
        found = listed(map(repr, header), 30) or "nothing"
        super().__init__(f"{where}: there is no column {column!r}. Found: {found}{advice}")


def find_columns(header: Sequence[str], where: str, columns: Sequence[str], *, by_number: bool = True) -> list[int]:
    """The place of each column. A name in the header comes before a number."""
    keys = [column_key(name) for name in header]
    places = []
    for column in columns:
        if keys.count(key := column_key(column)) > 1:
            raise UserError(f"{where}: two columns are named {column!r}. Rename one")
        if key in keys:
            places.append(keys.index(key))
        elif by_number and 0 < column_number(column) <= len(keys):
            places.append(column_number(column) - 1)
        else:
            raise MissingColumnError(where, column, header)
    if len(set(places)) < len(set(map(column_key, columns))):
        raise UserError(f"{where}: two of {listed(columns)} are the same column. Choose each once")
    return places


def as_text(rows: Iterable[tuple[int, Sequence[object]]], where: str, references: int = 0) -> list[FileRow]:
    """The last `references` values of a row may be lists, whose items each become a cell."""
    result = []
    for number, values in rows:
        if references:
            values = [*values[:-references], *(item for value in values[-references:] for item in _items(value))]
        if odd := [value for value in values if isinstance(value, list | tuple | dict | bytes)]:
            raise UserError(f"{where}, row {number}: expected text or a number, not {repr(odd[0])[:60]}")
        cells = tuple(
            "" if value is None or (isinstance(value, float) and math.isnan(value)) else str(value) for value in values
        )
        if sum(map(len, cells)) > MAX_ROW_CHARACTERS:
            raise UserError(f"{where}, row {number}: a row may have at most {MAX_ROW_CHARACTERS:,} characters")
        result.append(FileRow(number, cells))
    return result


def _items(value: object) -> Sequence[object]:
    if isinstance(value, dict) and isinstance(value.get("text"), list):  # SQuAD's form, which many datasets follow
        value = value["text"]
    return (value or [None]) if isinstance(value, list) else [value]


def is_blank(cells: Iterable[object]) -> bool:
    return all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in cells)


def is_figure(cell: str) -> bool:
    """A number, amount, date or time, however it is written."""
    return not any(map(str.isalpha, cell)) and any(map(str.isdigit, cell))
