"""Tables as CSV, and as aligned text for the terminal."""

import csv
import io
import textwrap
from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from pipeline_lib.reporting.table import BLANK, Cell, Table

_GAP = "   "


def as_csv(table: Table) -> str:
    """One line for each row, which carries its marks along, since a CSV has no footnotes."""
    counted = [any(row.cells[index].seeds for row in table.rows) for index in range(len(table.columns))]
    header = [table.corner, *table.rows[0].keys]
    for column, has_seeds in zip(table.columns, counted, strict=True):
        title = column.csv_title or column.title
        header += [title, f"{title} sd", f"{title} seeds", f"{title} planned"] if has_seeds else [title]
    lines: list[list[object]] = [[*map(inert, header), "Notes"]]
    for row in table.rows:
        line: list[object] = [inert(row.title), *map(inert, row.keys.values())]
        for column, cell, has_seeds in zip(table.columns, row.cells, counted, strict=True):
            line.append(inert(cell.text) if column.is_text else cell.text)
            if has_seeds:
                line += [cell.sd, *(cell.seeds or ("", ""))]
        lines.append([*line, " ".join(mark.meaning for mark in row.marks)])
    return csv_text(lines)


def csv_text(lines: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(lines)
    return text.getvalue()


def inert(text: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def as_text(table: Table) -> str:
    table = table.trimmed()
    titles = [column.title for column in table.columns]
    # There is no line for groups, so a title that is unclear without its group is spelt out.
    header = [
        table.corner,
        *(it.csv_title if it.csv_title and _is_unclear(it.title, titles) else it.title for it in table.columns),
    ]
    body = {
        id(row): [row.title + (f" [{row.signs}]" if row.signs else ""), *(_cell(table, cell) for cell in row.cells)]
        for row in table.rows
    }
    widths = [max(map(cell_len, column)) for column in zip(header, *body.values(), strict=True)]

    def aligned(texts: list[str]) -> str:
        padded = (text + " " * (width - cell_len(text)) for text, width in zip(texts, widths, strict=True))
        return _GAP.join(padded).rstrip()

    rule = "-" * (sum(widths) + len(_GAP) * len(table.columns))
    lines = [f"{table.title}. {table.caption}", rule, aligned(header), rule]
    for section, rows in table.sections:
        lines += [f"{section}:"] * bool(section) + [aligned(body[id(row)]) for row in rows]
    notes = [str(mark) for mark in table.footnotes]
    notes += ["* Best in its column."] * any(cell.best for row in table.rows for cell in row.cells)
    wrapped = [textwrap.fill(note, max(len(rule), 100), break_on_hyphens=False) for note in notes]
    return "\n".join([*lines, rule, *wrapped])


def _is_unclear(title: str, titles: list[str]) -> bool:
    return title.isdecimal() or titles.count(title) > 1


def _cell(table: Table, cell: Cell) -> str:
    parts = (f"{cell.text or BLANK:>5}", cell.sd and f"± {cell.sd}", table.count(cell), "*" * cell.best)
    return " ".join(filter(None, parts))
