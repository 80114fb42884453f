"""Reads lists of references from formats whose cells hold only text."""

import ast
import json
import logging
import re
import warnings
from contextlib import suppress

from pipeline_lib.data.readers.cells import FileRow, as_text

_log = logging.getLogger(__name__)
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")
_PRINTED_LIST = re.compile(rf"\[\s*+(?:(?:{_QUOTED.pattern})\s*+,?\s*+)*+\]")


def spread_lists(rows: list[FileRow], where: str, references: int) -> list[FileRow]:
    """Of the last `references` columns, one holds lists if every filled cell is a list of texts."""
    if not references:
        return rows
    values: list[list[object]] = [list(row.cells) for row in rows]
    for place in range(-references, 0):
        lists = [_texts_in(row.cells[place].strip() or "[]") for row in rows]
        if any(lists) and None not in lists:
            _log.warning(
                "%s: the answers look like lists, so each item is read as one acceptable answer. If a whole list is "
                "meant as one answer, save the table as JSON Lines, with each answer as a string",
                where,
            )
            for cells, texts in zip(values, lists, strict=True):
                cells[place] = texts
    return as_text(zip((row.number for row in rows), values, strict=True), where, references)


def _texts_in(cell: str) -> list[str] | None:
    """A list as JSON writes it, or as pandas does."""
    for parse in (json.loads, _printed_items) if cell.startswith("[") else ():
        with (
            suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError),
            warnings.catch_warnings(action="ignore"),
        ):
            items = parse(cell)
            return items if isinstance(items, list) and all(isinstance(item, str) for item in items) else None
    return None


def _printed_items(cell: str) -> list[str] | None:
    """One by one, since NumPy prints no commas and Python would join texts that have none between them."""
    return [ast.literal_eval(item) for item in _QUOTED.findall(cell)] if _PRINTED_LIST.fullmatch(cell) else None
