"""What all figures share: their look, their legends and their files."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pipeline_lib.reporting.table import Mark

WIDTH = 11.0
_Item = TypeVar("_Item")
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#555555", "#d55e00", "#8c6d31", "#7b4fc9")
_DASHES = ("-", "--", ":", "-.")
_STYLE: Any = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9.5,
    # Given a place, a title need not measure the axis labels to find one.
    "axes.titley": 1.0,
    "axes.axisbelow": True,
    "font.size": 9,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "savefig.dpi": 120,
    "text.parse_math": False,
}


@dataclass(frozen=True)
class Picture:
    name: str
    """The stem of its files."""
    title: str
    caption: str
    files: dict[str, bytes]
    """By suffix."""
    narrow: bytes | None = None
    """A PNG that the page shows instead on a small screen."""


@contextmanager
def house_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def line_style(index: int) -> dict[str, Any]:
    """An entry keeps its look in every figure of its panel."""
    return {"color": _COLOURS[index % len(_COLOURS)], "linestyle": _DASHES[index // len(_COLOURS) % len(_DASHES)]}


class Sheet:
    """A figure laid out in inches, from the top down. Matplotlib's layout engines would take most of the time."""

    def __init__(self, title: str, marks: Iterable[Mark], width: float = WIDTH) -> None:
        self.figure, self.width = Figure(), width
        self._boxes: dict[Axes, tuple[float, float, float, float]] = {}
        self._title = textwrap.fill(title, int(width / 0.09))
        # A figure travels without its table, so it carries the table's marks.
        self._notes = textwrap.fill(" ".join(map(str, sorted(set(marks)))), int(width / 0.058))
        self.depth = 0.15 + 0.18 * len(self._title.splitlines())

    def row(self, count: int, height: float, *, of: int = 0, left: float = 0.75, below: float = 0.55) -> list[Axes]:
        """Add `count` axes side by side, as wide as if there were `of`."""
        pitch = (self.width - 0.15) / (of or count)
        self.depth += 0.3 + height
        row = [self.figure.add_axes((0, 0, 1, 1)) for _ in range(count)]
        self._boxes |= {
            axes: (index * pitch + left, self.depth, pitch - left, height) for index, axes in enumerate(row)
        }
        self.depth += below
        return row

    def grid(self, count: int) -> list[Axes]:
        """Add `count` axes for curves."""
        across = 2 if count == 4 else min(count, 3)
        made = [axes for row in batches(range(count), across) for axes in self.row(len(row), 2.0, of=across, left=0.85)]
        for axes in made:
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
            axes.yaxis.set_major_locator(MaxNLocator(4))
            axes.grid(axis="y")
        return made

    def save(self, handles: Mapping[str, Artist], *suffixes: str) -> dict[str, bytes]:
        """Add the title, a legend of the handles and the notes, and render a file for each suffix."""
        width, figure = self.width, self.figure
        columns = max(1, min(len(handles), int((width - 0.3) / (text_width(handles) + 0.65))))
        notes = 0.1 + 0.13 * len(self._notes.splitlines())
        depth = self.depth + 0.1 + 0.19 * math.ceil(len(handles) / columns) + notes
        figure.set_size_inches(width, depth)
        figure.text(0.5, 1 - 0.12 / depth, self._title, ha="center", va="top", size=10.5)
        figure.text(0.5, 0.06 / depth, self._notes, ha="center", va="bottom", size=7.5, color="#5d6773")
        if handles:
            place = (0.5, (notes - 0.05) / depth)
            figure.legend(
                list(handles.values()), list(handles), ncols=columns, loc="lower center", bbox_to_anchor=place
            )
        for axes, (left, bottom, across, height) in self._boxes.items():
            axes.set_position((left / width, 1 - bottom / depth, across / width, height / depth))
        files = {}
        for suffix in suffixes:
            stream = io.BytesIO()
            self.figure.savefig(stream, format=suffix, metadata={"CreationDate": None} if suffix == "pdf" else None)
            files[suffix] = stream.getvalue()
        return files


def text_width(texts: Iterable[str]) -> float:
    """A generous guess, in inches, at the longest text's width."""
    return 0.072 * max(map(len, texts), default=0)


def batches(items: Sequence[_Item], size: int) -> list[Sequence[_Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
