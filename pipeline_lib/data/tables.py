"""Reads named columns, as text, from a table as people save it: CSV, TSV, JSON, JSON Lines or Parquet."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline_lib.errors import UserError
from pipeline_lib.spec.own_task import column_key
from pipeline_lib.spec.sources import refuse_oversized

MAX_ROW_CHARACTERS = 1_000_000
_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 50
_BETWEEN_JSON_VALUES = re.compile(r"\s*")

_RawRows = Iterator[tuple[int, Sequence[object]]]


class Row(NamedTuple):
    number: int
    """From 1: as a spreadsheet shows it, the line of a JSON Lines file, or else the place among the records."""
    cells: tuple[str, ...]


class MissingColumnError(UserError):
    pass


def read_table(content: bytes, where: str, columns: Sequence[str]) -> list[Row]:
    """The cells of `columns` in every row that is not blank. `where` is the file's path."""
    suffix = Path(where).suffix.lower()
    if suffix in {".csv", ".tsv", ".tab", ".txt"}:
        return _delimited(_decode(content, where), where, columns)
    if suffix in {".json", ".jsonl", ".ndjson"}:
        return _as_text(_json(_decode(content, where), where, columns), where)
    if suffix in {".parquet", ".pq"}:
        return read_arrow(_parquet(content, where), where, columns)
    raise UserError(f"{where}: cannot read this kind of file. Save it as .csv, .tsv, .json, .jsonl or .parquet")


def read_arrow(table: pa.Table, where: str, columns: Sequence[str]) -> list[Row]:
    refuse_oversized(table.nbytes, where)
    cells = [table.column(place).to_pylist() for place in find_columns(table.column_names, where, columns)]
    rows = _as_text(enumerate(zip(*cells, strict=True), 1), where)

    def is_blank(row: Row) -> bool:
        return _is_blank(row.cells) and _is_blank(column[row.number - 1].as_py() for column in table.columns)

    return [row for row in rows if not is_blank(row)]


def read_lines(content: bytes, where: str) -> list[Row]:
    lines = enumerate(io.StringIO(_decode(content, where), newline=None), 1)
    return _as_text(((number, [line]) for number, line in lines if line.strip()), where)


def _decode(content: bytes, where: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{where}, line {line}: the file is not UTF-8. Save it as UTF-8 ('CSV UTF-8' in Excel)"
        ) from None


def find_columns(header: Sequence[str], where: str, columns: Sequence[str]) -> list[int]:
    keys = [column_key(name) for name in header]
    for column in columns:
        if column_key(column) not in keys:
            found = ", ".join(repr(name[:40]) for name in header[:30])
            raise MissingColumnError(f"{where}: there is no column {column!r}. Found: {found or 'nothing'}")
        if keys.count(column_key(column)) > 1:
            raise UserError(f"{where}: two columns are named {column!r}. Rename one")
    return [keys.index(column_key(column)) for column in columns]


def _as_text(rows: Iterable[tuple[int, Sequence[object]]], where: str) -> list[Row]:
    result = []
    for number, values in rows:
        if odd := [value for value in values if isinstance(value, list | tuple | dict | bytes)]:
            raise UserError(f"{where}, row {number}: expected text or a number, not {repr(odd[0])[:60]}")
        cells = tuple(
            "" if value is None or (isinstance(value, float) and math.isnan(value)) else str(value) for value in values
        )
        if sum(map(len, cells)) > MAX_ROW_CHARACTERS:
            raise UserError(f"{where}, row {number}: a row may have at most {MAX_ROW_CHARACTERS:,} characters")
        result.append(Row(number, cells))
    return result


def _is_blank(cells: Iterable[object]) -> bool:
    return all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in cells)


def _delimited(text: str, where: str, columns: Sequence[str]) -> list[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    delimiter, header_row, header = _find_header(text[:MAX_ROW_CHARACTERS], columns)
    places = find_columns(header, where, columns)
    width = max(place for place, name in enumerate(header) if name.strip()) + 1

    def rows(quoting: Any) -> _RawRows:
        number = 0
        try:
            for number, cells in enumerate(_reader(text, delimiter, quoting=quoting, strict=True), 1):
                if number <= header_row or _is_blank(cells) or _repeats(header, cells, f"{where}, row {number}"):
                    continue
                if not _is_blank(cells[width:]):
                    raise UserError(
                        f"{where}, row {number}: {len(cells)} cells under a header of {width}. "
                        f"Put text that holds {delimiter!r} between double quotes"
                    )
                yield number, [cells[place] if place < len(cells) else "" for place in places]
        except csv.Error as error:
            raise _QuotingError(
                f"{where}, row {number + 1}: {error}. A double quote is not closed, a quote within quotes is not "
                f"doubled, or the row has over {MAX_ROW_CHARACTERS:,} characters"
            ) from None

    if delimiter != "\t":
        return _as_text(rows(csv.QUOTE_MINIMAL), where)
    # Spreadsheets quote tab-separated text, while in most published TSV files a quote is just a character.
    try:
        quoted = _as_text(rows(csv.QUOTE_MINIMAL), where)
    except _QuotingError:
        return _as_text(rows(csv.QUOTE_NONE), where)
    for row in quoted:
        if any("\t" in cell and "\n" in cell for cell in row.cells):
            raise UserError(f"{where}, row {row.number}: a double quote runs over several rows. Save the file as CSV")
    return quoted


def _repeats(header: Sequence[str], cells: Sequence[str], where: str) -> bool:
    """Files that were joined end to end repeat their header, perhaps after a byte-order mark."""
    if sum(map(len, cells)) > 2 * sum(map(len, header)) + len(cells):  # most rows, and cheap to tell
        return False
    ours, theirs = ([column_key(name.strip('\ufeff"')) for name in row if name.strip()] for row in (header, cells))
    if theirs != ours and sorted(theirs) == sorted(ours):
        raise UserError(f"{where}: the header comes again, with its columns in another order. Use one order")
    return theirs == ours


class _QuotingError(UserError):
    pass


def _reader(text: str, delimiter: str, **dialect: Any) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, **dialect)


def _find_header(start: str, columns: Sequence[str]) -> tuple[str, int, list[str]]:
    """The delimiter, number and cells of the earliest row that names the most of `columns`."""
    wanted = {column_key(column) for column in columns}
    candidates: list[tuple[str, int, list[str]]] = []
    for delimiter in _DELIMITERS:
        with suppress(csv.Error):
            for number, cells in enumerate(islice(_reader(start, delimiter), _HEADER_WITHIN_ROWS), 1):
                if not _is_blank(cells):
                    candidates.append((delimiter, number, cells))

    def fitness(candidate: tuple[str, int, list[str]]) -> tuple[int, int, int]:
        _, number, cells = candidate
        named = len(wanted.intersection(map(column_key, cells)))
        # Where no row names any, the error should show the likeliest header and not a title above it.
        return (named, -number, len(cells)) if named else (0, int(len(cells) > 1), -number)

    return max(candidates, key=fitness, default=(",", 1, []))


def _json(text: str, where: str, columns: Sequence[str]) -> _RawRows:
    places_by_keys: dict[tuple[str, ...], list[int]] = {}
    records = _json_records(text, where)
    forms = {tuple(key for key, _ in record) for _, record in records if isinstance(record, _JsonObject)}
    known = {column_key(key) for keys in forms for key in keys}
    for number, record in records:
        if not isinstance(record, _JsonObject | None):
            raise UserError(f"{where}, row {number}: expected an object with the keys {', '.join(columns)}")
        if record and not _is_blank(value for _, value in record):
            keys, values = zip(*record, strict=True)
            if keys not in places_by_keys:
                # A key that other records have was left out for being empty.
                omitted = sorted(known.difference(map(column_key, keys)))
                places_by_keys[keys] = find_columns([*keys, *omitted], f"{where}, row {number}", columns)
            yield number, [values[place] if place < len(values) else None for place in places_by_keys[keys]]


class _JsonObject(tuple[tuple[str, Any], ...]):
    """Pairs rather than a dict, which would hide a repeated key."""


def _json_records(text: str, where: str) -> list[tuple[int, object]]:
    """Either suffix is used for either form: one list of records, or one record to a line."""
    decoder = json.JSONDecoder(object_pairs_hook=_JsonObject, parse_int=str, parse_float=str, strict=False)
    values: list[tuple[int, object]] = []
    line, previous, end = 1, 0, 0
    while (gap := _BETWEEN_JSON_VALUES.match(text, end)) and (start := gap.end()) < len(text):
        line, previous = line + text.count("\n", previous, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise UserError(f"{where}, line {error.lineno}, column {error.colno}: invalid JSON: {error.msg}") from None
        except RecursionError:
            raise UserError(f"{where}, line {line}: the JSON is nested too deeply") from None
        values.append((line, value))
    if len(values) == 1:
        whole = values[0][1]
        members = [value for _, value in whole] if isinstance(whole, _JsonObject) else []
        lists = [value for value in members if isinstance(value, list) and value and isinstance(value[0], _JsonObject)]
        records = lists[0] if len(lists) == 1 else whole
        if isinstance(records, list):
            return list(enumerate(records, 1))
    return values


def _parquet(content: bytes, where: str) -> pa.Table:
    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        about = file.metadata
        refuse_oversized(sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups)), where)
        return file.read()
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{where} is damaged or is no Parquet file: {error}") from None
