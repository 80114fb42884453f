"""Reads JSON and JSON Lines, whose records are rows or chats."""

import json
import re
from collections.abc import Iterator, Sequence

from pipeline_lib.data.readers.cells import FileRow, as_text, find_columns, is_blank
from pipeline_lib.data.readers.chats import CHAT_KEYS, chat_cells, chat_turns
from pipeline_lib.errors import UserError, listed
from pipeline_lib.spec.columns import column_key

_BETWEEN_VALUES = re.compile(r"\s*")
_START = re.compile(r'\s*(\[\s*)?\{\s*"')


class _Object(dict[str, object]):
    """Remembers its pairs, since a dict hides a repeated key."""

    __slots__ = ("pairs",)

    def __init__(self, pairs: list[tuple[str, object]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def looks_like_json(text: str) -> bool:
    return bool(_START.match(text))


def read_json(text: str, where: str, columns: Sequence[str], references: int = 0) -> list[FileRow]:
    answer_key = column_key(columns[-references]) if references else "label"
    return as_text(_rows(_records(text, where, columns), where, columns, answer_key), where, references)


def _rows(
    records: list[tuple[int, object]], where: str, columns: Sequence[str], answer_key: str
) -> Iterator[tuple[int, Sequence[object]]]:
    places_by_keys: dict[tuple[str, ...], list[int]] = {}
    known = set(map(column_key, {key for _, record in records if isinstance(record, _Object) for key in record}))
    for number, record in records:
        place = f"{where}, row {number}"
        if not isinstance(record, _Object | None):
            raise UserError(f"{place}: expected an object with the keys {listed(columns)}")
        if not record or is_blank(value for _, value in record.pairs):
            continue
        pairs = record.pairs
        if column_key(columns[0]) not in known and (turns := chat_turns(record)):
            beside = [(key, value) for key, value in pairs if column_key(key) not in CHAT_KEYS]
            pairs = [*beside, *chat_cells(turns, place, columns, known - CHAT_KEYS, answer_key)]
        keys, values = zip(*pairs, strict=True)
        if keys not in places_by_keys:
            # A key that other records have was left out for being empty.
            omitted = sorted(known.difference(map(column_key, keys)))
            places_by_keys[keys] = find_columns([*keys, *omitted], place, columns, by_number=False)
        yield number, [values[index] if index < len(values) else None for index in places_by_keys[keys]]


def _records(text: str, where: str, columns: Sequence[str]) -> list[tuple[int, object]]:
    """Either suffix is used for either form: one list of records, or one record to a line."""
    decoder = json.JSONDecoder(object_pairs_hook=_Object, parse_int=str, parse_float=str, strict=False)
    values: list[tuple[int, object]] = []
    line, previous, end = 1, 0, 0
    while (gap := _BETWEEN_VALUES.match(text, end)) and (start := gap.end()) < len(text):
        line, previous = line + text.count("\n", previous, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            place, found = f"{where}, line {error.lineno}, column {error.colno}", text[error.pos : error.pos + 20]
            raise UserError(f"{place}: invalid JSON at {found!r}: {error.msg}") from None
        except RecursionError:
            raise UserError(f"{where}, line {line}: the JSON is nested too deeply") from None
        values.append((line, value))
    if len(values) == 1:
        whole = values[0][1]
        members = [value for _, value in whole.pairs] if isinstance(whole, _Object) else []
        lists = [value for value in members if isinstance(value, list) and value and isinstance(value[0], _Object)]
        # A lone record may hold a list too, such as a chat's turns.
        if len(lists) == 1 and (_has(lists[0][0], columns[0]) or not (_has(whole, columns[0]) or chat_turns(whole))):
            whole = lists[0]
        if isinstance(whole, list):
            return list(enumerate(whole, 1))
    return values


def _has(record: object, column: str) -> bool:
    return isinstance(record, dict) and column_key(column) in map(column_key, record)
