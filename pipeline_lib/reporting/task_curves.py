"""The report's leading figure: each task's score as later tasks are learnt."""

import math
import textwrap
from dataclasses import replace

import numpy as np
from matplotlib.artist import Artist

from pipeline_lib.analysis.metrics import average_by_stage
from pipeline_lib.analysis.outcomes import Outcome
from pipeline_lib.analysis.slots import Entry, Order
from pipeline_lib.reporting.drawing import WIDTH, Picture, Sheet, batches, house_style, line_style
from pipeline_lib.reporting.marks import RowMaker
from pipeline_lib.reporting.panel import Panel, order_title
from pipeline_lib.scoring.metrics import title_of

_NARROW, _MOST_TICKS = 3.9, 8
_MARKERS = "osx^+vD"  # open and unlike, so that equal curves do not hide each other
_Plots = list[tuple[str, dict[Entry, np.ndarray]]]
"""Each plot's title, and each entry's scores from stage 0 on, with NaN where there is none."""


def draw_task_curves(panel: Panel) -> list[Picture]:
    """For the first order that was scored after each of several stages, and for each later one with other tasks."""
    pictures, drawn = [], set[str]()
    for order in panel.orders:
        runs = _runs(panel, order)
        if runs and drawn.isdisjoint(tasks := next(iter(runs.values()))[0].tasks):
            drawn.update(tasks)
            with house_style():
                pictures.append(_picture(panel, order, runs))
    return [replace(it, name=f"{it.name}{number if number > 1 else ''}") for number, it in enumerate(pictures, 1)]


def _runs(panel: Panel, order: Order) -> dict[Entry, list[Outcome]]:
    return {
        entry: runs
        for entry in panel.entries
        if (runs := [outcome for outcome in panel.finished(entry, [order]) if "forgetting" in outcome.measures])
    }


def _picture(panel: Panel, order: Order, runs: dict[Entry, list[Outcome]]) -> Picture:
    plots, rows = _plots(panel, runs), RowMaker(panel)
    labels = {
        entry: rows.legend(entry, panel.label(entry), len(own), len(panel.keys(entry, [order])))
        for entry, own in runs.items()
    }

    def draw(width: float, across: int, has_notes: bool, *suffixes: str) -> dict[str, bytes]:
        marks = [mark for entry in runs for mark in rows.marks[entry] if has_notes]
        sheet = Sheet(": ".join(filter(None, (panel.subject, order_title(order)))), marks, width)
        return sheet.save(_draw(sheet, panel, plots, labels, across), *suffixes)

    across = math.ceil(len(plots) / math.ceil(len(plots) / 5))
    files = draw(min(WIDTH, max(7.5, 2.5 * across)), across, True, "png", "pdf")
    caption = f"Each task's {panel.quantity} as later tasks of {order_title(order)} are learnt. Mean over seeds."
    narrow = draw(_NARROW, 2, False, "png")["png"]
    return Picture(f"{panel.name}_curves", "Each task over time", caption, files, narrow)


def _plots(panel: Panel, runs: dict[Entry, list[Outcome]]) -> _Plots:
    def mean(curves: list[np.ndarray]) -> np.ndarray:
        return np.array([np.nan, *np.mean(curves, axis=0)])

    learnt = next(iter(runs.values()))[0].final_rows
    averages = {entry: mean([average_by_stage(it.scores, it.weights) for it in own]) for entry, own in runs.items()}
    plots = [("All classes so far" if panel.grows else "Average so far", averages)]
    for place, row in enumerate(learnt):
        title = f"{place + 1}. {row.task}" + f" ({title_of(row.metric)})" * (panel.quantity != "accuracy")
        plots.append((title, {entry: mean([it.scores[:, place] for it in own]) for entry, own in runs.items()}))
    for task in dict.fromkeys(task for own in runs.values() for it in own for task in it.monitored):
        stages = range(len(learnt) + 1)
        curves = {
            entry: np.mean([[it.monitored.get(task, {}).get(stage, np.nan) for stage in stages] for it in own], axis=0)
            for entry, own in runs.items()
        }
        plots.append((f"{task} (monitored)", curves))
    return plots


def _draw(sheet: Sheet, panel: Panel, plots: _Plots, labels: dict[Entry, str], across: int) -> dict[str, Artist]:
    known = np.array([curve for _, curves in plots for curve in curves.values()])
    first, last = int(np.isnan(known[:, 0]).all()), known.shape[1] - 1
    limits = (max(-3, np.nanmin(known) - 8), min(103, np.nanmax(known) + 8))
    handles: dict[str, Artist] = {}
    for row in batches(plots, across):
        titles = [
            textwrap.fill(title.replace("_", " "), int((sheet.width / across - 0.35) / 0.075)) for title, _ in row
        ]
        sheet.depth += 0.15 * max(title.count("\n") for title in titles)
        made = sheet.row(len(row), 1.35, of=across, left=0.55, below=0.45)
        for axes, title, (_, curves) in zip(made, titles, row, strict=True):
            for entry, curve in curves.items():
                index = panel.entries.index(entry)
                marker, style = _MARKERS[index % len(_MARKERS)], line_style(index)
                [handles[labels[entry]]] = axes.plot(curve, marker=marker, markersize=4.5, fillstyle="none", **style)
            axes.set(title=title, xlabel="Tasks learnt", xlim=(first - 0.3, last + 0.3), ylim=limits)
            axes.set_xticks(range(first, last + 1, math.ceil((last + 1 - first) / _MOST_TICKS)))
            axes.locator_params(axis="y", nbins=4)
            axes.grid(axis="y")
        made[0].set_ylabel(panel.axis_title)
    return handles
