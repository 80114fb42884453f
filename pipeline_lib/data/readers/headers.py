"""Tells the header from the rows in a grid of cells, such as a CSV file or a sheet."""

import logging
from collections.abc import Sequence
from itertools import takewhile

from pipeline_lib.data.readers.cells import FileRow, MissingColumnError, as_text, find_columns, is_figure
from pipeline_lib.errors import UserError, listed
from pipeline_lib.spec.columns import column_key, column_number

HEADER_WITHIN_ROWS = 50
_USUAL_NAMES = {"body", "comment", "content", "input", "message", "review", "sentence", "text", "title", "tweet"}
_log = logging.getLogger(__name__)


class UnclearHeaderError(UserError):
    pass


def split_header(
    grid: list[FileRow], where: str, columns: Sequence[str], header: bool | None
) -> tuple[FileRow | None, list[FileRow]]:
    """The header, if there is one, and the rows below it. `grid` has no blank rows."""
    if found := named_header(grid, columns, header):
        return found, _below(found, grid, where)
    numbers = [column_number(column) for column in columns]
    first = next((row for row in grid if width(row) >= max(numbers)), None) if all(numbers) else None
    if first is None:
        raise missing_column(grid, where, columns)
    if header is False:
        return None, grid
    if header or _is_header(first, grid, where, numbers[0] - 1):
        return first, _below(first, grid, where)
    return None, grid


def named_header(grid: list[FileRow], columns: Sequence[str], header: bool | None = None) -> FileRow | None:
    """The first row that names all the columns, leaving aside those given by number."""
    wanted = [column_key(column) for column in columns]
    names = {key for key in wanted if not column_number(key)}
    for row in _top(grid) if header is not False else ():
        keys = _keys(row)
        if names and names.issubset(keys):
            return row
        # Columns may be named 1 and 2. A data row may hold those numbers too, but not above a column of text.
        if not names and set(wanted).issubset(keys):
            below = column_cells([other for other in _top(grid) if other.number > row.number], keys.index(wanted[0]))
            if 2 * sum(map(is_figure, below)) < len(below):
                return row
    return None


def missing_column(grid: list[FileRow], where: str, columns: Sequence[str]) -> MissingColumnError:
    """Shows the likeliest header, and not a title above it."""
    wanted = set(map(column_key, columns))
    row = max(
        _top(grid), key=lambda row: (len(wanted.intersection(_keys(row))), width(row) > 1), default=FileRow(0, ())
    )
    absent = [
        name for name in columns if column_key(name) not in _keys(row) and not 0 < column_number(name) <= width(row)
    ]
    advice = ". If the file has no header row, give its columns by number, from 1"
    plain = not grid or len(absent) < len(columns) or any(map(column_number, columns))
    return MissingColumnError(where, (absent or columns)[0], row.cells, "" if plain else advice)


def select(header: FileRow | None, rows: list[FileRow], where: str, columns: Sequence[str]) -> list[FileRow]:
    if header and named_header([header, *rows[:HEADER_WITHIN_ROWS]], columns):
        places = find_columns(_keys(header), where, columns)
    else:
        places = [column_number(column) - 1 for column in columns]
    chosen = ((number, [cells[place] if place < len(cells) else "" for place in places]) for number, cells in rows)
    return as_text(chosen, where)


def width(row: FileRow) -> int:
    """Without the empty cells at its end."""
    return next((count for count in range(len(row.cells), 0, -1) if row.cells[count - 1].strip()), 0)


def column_cells(rows: Sequence[FileRow], place: int) -> list[str]:
    """Those that are not empty."""
    return [cell for row in rows if place < len(row.cells) and (cell := row.cells[place].strip())]


def _top(grid: list[FileRow]) -> list[FileRow]:
    return list(takewhile(lambda row: row.number <= HEADER_WITHIN_ROWS, grid))


def _keys(row: FileRow) -> list[str]:
    return [column_key(name.strip('\ufeff"')) for name in row.cells]


def _below(header: FileRow, grid: list[FileRow], where: str) -> list[FileRow]:
    """Files that were joined end to end repeat their header, which is left out."""
    names = list(filter(None, _keys(header)))
    longest = 2 * sum(map(len, header.cells))

    def repeats(row: FileRow) -> bool:
        if sum(map(len, row.cells)) > longest + len(row.cells):  # most rows, and cheap to tell
            return False
        theirs = list(filter(None, _keys(row)))
        if theirs != names and sorted(theirs) == sorted(names):
            raise UserError(
                f"{where}, row {row.number}: the header is repeated, with its columns in another order. Put the "
                "columns in the same order throughout the file"
            )
        return theirs == names

    return [row for row in grid if row.number > header.number and not repeats(row)]


def _is_header(first: FileRow, grid: list[FileRow], where: str, text_place: int) -> bool:
    """Decided only where the signs agree, since a wrong guess loses a row or invents one."""
    keys = _keys(first)
    rest = [row for row in grid if row.number > first.number and row.cells != first.cells]
    counts_up = len(keys) > 1 and keys == [str(place) for place in range(len(keys))]  # as pandas names columns
    like_header, like_data = counts_up or keys[text_place] in _USUAL_NAMES, False
    for place, cell in enumerate(first.cells):
        if cell.strip() and (below := column_cells(rest, place)) and not counts_up:
            figures = all(map(is_figure, below))
            like_header |= figures and not is_figure(cell) and len(below) > 1
            like_data |= cell.strip() in below or (figures and is_figure(cell))
    shown = f"{where}, row {first.number} ({listed(map(repr, first.cells), 5)})"
    if like_header == like_data:
        raise UnclearHeaderError(f"{shown} may be a header or an example. Set header: true or header: false")
    if like_header:
        _log.warning("%s is read as the header", shown)
    return like_header
