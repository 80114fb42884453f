"""A table's content, apart from the format in which it is written."""

from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

BLANK = "–"


def rounded(value: float | None, decimals: int = 2) -> str:
    """The one rounding that every format shows."""
    # Equal means that were summed in another order must print alike.
    return "" if value is None else f"{round(value, 9):z.{decimals}f}"


@dataclass
class Cell:
    text: str = ""
    sd: str = ""
    seeds: tuple[int, int] | None = None
    """How many seeds stand behind the number, and how many were planned."""
    best: bool = False


@dataclass(frozen=True)
class Column:
    title: str
    group: str = ""
    is_text: bool = False
    csv_title: str = ""
    """Where the title would be unclear without its group."""
    is_warning: bool = False
    """Whether it has nothing to say while all its cells are zero or "no"."""


class Mark(NamedTuple):
    sign: str
    meaning: str

    def __str__(self) -> str:
        return f"[{self.sign}] {self.meaning}" if self.sign else self.meaning


@dataclass
class TableRow:
    title: str
    cells: list[Cell]
    section: str = ""
    """A heading shared with the rows that it may be compared with."""
    marks: list[Mark] = field(default_factory=list)
    """A mark without a sign holds for the whole table."""
    keys: dict[str, str] = field(default_factory=dict)
    """Columns that only the CSV needs, since the other formats have them in headings."""
    anchor: str = ""
    """Where the page gives the provenance of these numbers."""

    @property
    def signs(self) -> str:
        return ",".join(mark.sign for mark in self.marks if mark.sign)


@dataclass
class Table:
    name: str
    """The stem of its files."""
    title: str
    caption: str
    columns: list[Column]
    rows: list[TableRow]
    notes: list[str] = field(default_factory=list)
    corner: str = "Method"
    is_telling: bool = True
    """Whether it says anything that the main table does not. Otherwise only its files are written."""

    def trimmed(self) -> "Table":
        """Without the columns that have nothing to say. Only the CSV keeps them, for the programs that read it."""
        kept = [
            index
            for index, column in enumerate(self.columns)
            if any(_says_something(column, row.cells[index]) for row in self.rows)
        ]
        rows = [replace(row, cells=[row.cells[index] for index in kept]) for row in self.rows]
        return replace(self, columns=[self.columns[index] for index in kept], rows=rows)

    @property
    def groups(self) -> list[tuple[str, int]]:
        """Headings over several columns, with their widths; empty if there are none."""
        spans = [(group, len(list(run))) for group, run in groupby(column.group for column in self.columns)]
        return spans if any(group for group, _ in spans) else []

    @property
    def sections(self) -> list[tuple[str, list[TableRow]]]:
        return [(section, list(rows)) for section, rows in groupby(self.rows, lambda row: row.section)]

    @property
    def footnotes(self) -> list[Mark]:
        marks = dict.fromkeys(mark for row in self.rows for mark in row.marks)
        return sorted(marks, key=lambda mark: mark.sign) + [Mark("", note) for note in self.notes]

    @property
    def usual_seeds(self) -> int:
        """The count that goes without saying; cells with any other show their own."""
        return max((cell.seeds[1] for row in self.rows for cell in row.cells if cell.seeds), default=0)

    def count(self, cell: Cell) -> str:
        return f"({cell.seeds[0]}/{cell.seeds[1]})" if cell.seeds and cell.seeds[0] != self.usual_seeds else ""

    def mark_best(self, signs: list[int]) -> None:
        """Mark each section's best in each column, ties as printed included. A sign of -1 seeks the least, 0 none."""
        for _, rows in self.sections:
            for index, sign in enumerate(signs):
                cells = [row.cells[index] for row in rows if row.cells[index].text]
                if sign and len(cells) > 1:
                    best = max(sign * float(cell.text) for cell in cells)
                    for cell in cells:
                        cell.best = sign * float(cell.text) == best


def _says_something(column: Column, cell: Cell) -> bool:
    """A blank cell that awaits runs says so."""
    return cell.text.strip("0.") not in {"", "no"} if column.is_warning else bool(cell.text or cell.seeds)
