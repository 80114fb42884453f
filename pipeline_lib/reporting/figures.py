"""A panel's figures: each task's final score, score matrices, forgetting curves and training histories."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from pipeline_lib.analysis.metrics import forgetting_by_stage
from pipeline_lib.analysis.outcomes import Outcome
from pipeline_lib.analysis.results import Result
from pipeline_lib.analysis.slots import Entry, Order, RunKey
from pipeline_lib.reporting.drawing import WIDTH, Picture, Sheet, batches, house_style, line_style, text_width
from pipeline_lib.reporting.marks import RowMaker
from pipeline_lib.reporting.panel import Panel, order_title
from pipeline_lib.reporting.published import paper_model
from pipeline_lib.reporting.table import Mark
from pipeline_lib.spec.records import HISTORY_FILE

_MOST_BARS, _MOST_TILES, _MOST_NUMBERED_TASKS = 4, 7, 5


def draw_figures(panel: Panel, results: Mapping[RunKey, Result]) -> list[Picture]:
    """Those that the finished runs allow."""
    if not panel.outcomes:
        return []
    figures = _Figures(panel, results)
    with house_style():
        pictures = [figures.final_scores(), figures.matrices(), figures.forgetting(), figures.training()]
    return [picture for picture in pictures if picture]


class _Figures:
    def __init__(self, panel: Panel, results: Mapping[RunKey, Result]) -> None:
        self.panel, self.results, self.rows = panel, results, RowMaker(panel)
        self.tasks = {order: run.tasks for order in panel.orders for run in self._finished(order)}
        # Figures that have room for one order show the last, as the paper's do.
        self.shown = list(self.tasks)[-1]

    def final_scores(self) -> Picture:
        panel, order, tasks = self.panel, self.shown, self.tasks[self.shown]
        entries = self._with_and_without_cgcl([entry for entry in panel.entries if panel.finished(entry, [order])])
        bars = len(entries) * len(tasks)
        sheet = self._sheet(order_title(order), entries, min(WIDTH, max(7.5, 0.4 * bars)))
        crowded = text_width(tasks) * len(tasks) > sheet.width - 1
        [axes] = sheet.row(1, 2.6, below=0.3 + 0.6 * text_width(tasks) * crowded)
        handles, width = {}, 0.8 / len(entries)
        for index, entry in enumerate(entries):
            finals = np.array([outcome.scores[-1] for outcome in panel.finished(entry, [order])])
            style = self._style(entry)
            handles[self._label(entry, [order], len(finals))] = axes.bar(
                np.arange(len(tasks)) - 0.4 + width * (index + 0.5),
                finals.mean(axis=0),
                width,
                yerr=finals.std(axis=0, ddof=1) if len(finals) > 1 else None,
                color=style["color"],
                hatch={"-": "", "--": "//", ":": "..", "-.": "xx"}[style["linestyle"]],
                error_kw={"elinewidth": 0.8},
            )[0]
        axes.set_xticks(range(len(tasks)), tasks, rotation=35 * crowded, ha="right" if crowded else "center")
        axes.set(
            ylabel=f"{panel.quantity.capitalize()} after the last task ({panel.unit})",
            ylim=(0, 100),
            xlim=(-0.6, len(tasks) - 0.4),
        )
        axes.grid(axis="y")
        caption = (
            f"Each task's {panel.quantity} after the last task of {order_title(order)}; with several seeds, mean ± sd."
        )
        number = self._paper_figure()
        name, title = (f"figure{number}", f"Figure {number}") if number else (f"{panel.name}_tasks", "Each task")
        return Picture(name, title, caption, sheet.save(handles, "png", "pdf"))

    def matrices(self) -> Picture | None:
        matrices = {order: found for order in self.tasks if (found := self._matrices(order))}
        if not matrices:
            return None
        tiles = max(map(len, matrices.values()))
        across = math.ceil(tiles / math.ceil(tiles / _MOST_TILES))
        left = 0.35 + text_width([task for order in matrices for task in self.tasks[order]])
        pitch = min(2.2, (WIDTH - left - 0.15) / across)
        sheet = self._sheet(self.panel.axis_title.lower(), self.panel.entries, max(6.0, left + 0.15 + pitch * across))
        for order, found in matrices.items():
            tasks = self.tasks[order]
            for entries in batches(list(found), across):
                labels = [self._label(entry, [order], len(found[entry])) for entry in entries]
                titles = [textwrap.fill(label, int(pitch / 0.07), break_on_hyphens=False) for label in labels]
                sheet.depth += 0.14 * max(title.count("\n") for title in titles)
                [axes] = sheet.row(1, max(0.9, len(tasks) * (0.3 if len(tasks) <= 5 else 0.125)), left=left, below=0.1)
                _draw_tiles(axes, [found[entry].mean(axis=0) for entry in entries], titles, across)
                axes.set_yticks(range(len(tasks)), tasks, size=8)
                axes.set_ylabel(order_title(order))
        [scale] = sheet.row(1, 0.1, of=2, left=left, below=0.35)
        sheet.figure.colorbar(axes.images[0], cax=scale, orientation="horizontal")
        caption = (
            "A row is a task, and the columns are the stages from first to last: read along a row to see the task "
            "fade. Mean over seeds."
        )
        title = f"{self.panel.quantity.capitalize()} matrices"
        return Picture(f"{self.panel.name}_matrices", title, caption, sheet.save({}, "png"))

    def forgetting(self) -> Picture | None:
        matrices = {order: found for order in self.tasks if (found := self._matrices(order))}
        if not matrices:
            return None
        sheet, handles = self._sheet("forgetting", self.panel.entries, WIDTH if len(matrices) > 2 else 7.5), {}
        for (order, found), axes in zip(matrices.items(), sheet.grid(len(matrices)), strict=True):
            for entry, runs in found.items():
                curve = np.mean([forgetting_by_stage(run) for run in runs], axis=0)
                [line] = axes.plot(range(1, len(curve) + 1), curve, marker=".", **self._style(entry))
                handles[entry] = line
            axes.set(title=order_title(order), xlabel="Tasks learnt", ylabel="Forgetting (points)")
        drawn = {entry: sum(len(found.get(entry, ())) for found in matrices.values()) for entry in handles}
        legend = {self._label(entry, self.panel.orders, drawn[entry]): line for entry, line in handles.items()}
        caption = "How far the earlier tasks stand below their best, after each stage. Mean over seeds."
        return Picture(f"{self.panel.name}_forgetting", "Forgetting", caption, sheet.save(legend, "png"))

    def training(self) -> Picture | None:
        histories = {}
        for entry in self.panel.entries:
            keys = [key for key in self.panel.keys(entry, [self.shown]) if key in self.panel.outcomes]
            if keys and not (history := _history(self.results[keys[0]])).empty:
                histories[keys[0]] = history
        series = sorted({name for history in histories.values() for name in history}, key=lambda n: (n != "loss_ce", n))
        if not series:
            return None
        sheet = self._sheet(f"training on {order_title(self.shown)}", [], WIDTH if len(series) > 2 else 7.5)
        handles: dict[str, Artist] = {}
        for name, axes in zip(series, sheet.grid(len(series)), strict=True):
            for key, history in histories.items():
                if name in history:
                    [line] = axes.plot(history[name], linewidth=0.9, **self._style(key.entry))
                    handles[f"{self.panel.label(key.entry)}, seed {key.seed}"] = line
            axes.set(title="σ" if name == "sigma" else f"Loss: {name.removeprefix('loss_')}", xlabel="Tasks learnt")
            axes.ticklabel_format(axis="y", useOffset=False, scilimits=(-3, 4))
        caption = "Each loss term before its weight, and σ, at every update of one run for each method."
        return Picture(f"{self.panel.name}_training", "Training", caption, sheet.save(handles, "png"))

    def _finished(self, order: Order) -> list[Outcome]:
        return [outcome for entry in self.panel.entries for outcome in self.panel.finished(entry, [order])]

    def _matrices(self, order: Order) -> dict[Entry, np.ndarray]:
        """For each entry, the matrices of its fully scored runs of several tasks."""
        whole = {
            entry: [run.scores for run in self.panel.finished(entry, [order]) if "forgetting" in run.measures]
            for entry in self.panel.entries
        }
        return {entry: np.array(runs) for entry, runs in whole.items() if runs}

    def _with_and_without_cgcl(self, entries: list[Entry]) -> list[Entry]:
        """Narrow a crowd of bars to the comparison that the paper draws."""
        names = {entry: self.results[self.panel.keys(entry)[0]].run.method_config.method.name for entry in entries}
        pair = [entry for entry in entries if names[entry] in {"olora", "olora+cgcl"}]
        return (
            pair if len(entries) > _MOST_BARS and len(pair) == len({names[entry] for entry in pair}) == 2 else entries
        )

    def _paper_figure(self) -> int | None:
        """The paper draws Figure 2 from the runs of its Table 1, and Figure 3 from those of its Table 2."""
        block, *others = self.panel.blocks
        model = paper_model(block.model)
        if model and not others and (block, self.shown.paper_number) == (Entry(block.model, "100", ""), "6"):
            return model.figure if self.panel.name == f"table{model.figure - 1}" else None
        return None

    def _label(self, entry: Entry, orders: Sequence[Order], runs: int) -> str:
        return self.rows.legend(entry, self.panel.label(entry), runs, len(self.panel.keys(entry, orders)))

    def _style(self, entry: Entry) -> dict[str, Any]:
        return line_style(self.panel.entries.index(entry))

    def _sheet(self, topic: str, marked: list[Entry], width: float) -> Sheet:
        marks = [mark for entry in marked for mark in self.rows.marks[entry]]
        if missing := len(self.panel.slots) - len(self.panel.outcomes):
            marks.append(Mark("", f"{self.panel.title} lacks {missing} of its {len(self.panel.slots)} runs."))
        return Sheet(": ".join(filter(None, (self.panel.subject, topic))), marks, width)


def _draw_tiles(axes: Axes, matrices: list[np.ndarray], titles: list[str], across: int) -> None:
    """Many heat maps on one axes, which is many times quicker than an axes each."""
    size = len(matrices[0])
    pitch = size * 1.08
    for index, (matrix, title) in enumerate(zip(matrices, titles, strict=True)):
        start = index * pitch
        extent = (start, start + size, size - 0.5, -0.5)
        axes.imshow(matrix.T, extent=extent, vmin=0, vmax=100, cmap="YlGnBu", aspect="auto", interpolation="nearest")
        axes.text(start + size / 2, -0.5 - size * 0.02, title, ha="center", va="bottom", size=8.5)
        for stage, task in np.argwhere(~np.isnan(matrix)).tolist() if size <= _MOST_NUMBERED_TASKS else ():
            value = matrix[stage, task]
            colour = "white" if value > 55 else "black"
            axes.text(start + stage + 0.5, task, f"{value:.0f}", ha="center", va="center", size=8, color=colour)
    axes.set(xlim=(0, across * pitch), ylim=(size - 0.5, -0.5), xticks=[])
    axes.tick_params(length=0)
    axes.set_frame_on(False)


def _history(result: Result) -> pd.DataFrame:
    """A run's loss terms and σ, by the number of tasks learnt. A joint method's last stage spans them all."""
    joint = result.run.method_config.method.is_joint
    pieces = []
    for stage in result.run.stages[-1:] if joint else result.run.stages:
        path = stage.checkpoint / HISTORY_FILE
        if len(stage.tasks) in result.stages and result.stages[len(stage.tasks)].updates and path.is_file():
            history = pd.read_csv(path, usecols=lambda name: name.startswith("loss_") or name in {"step", "sigma"})
            steps, start = history.pop("step"), 0 if joint else len(stage.tasks) - 1
            pieces.append(history.set_axis(start + (len(stage.tasks) - start) * steps / steps.max()))
    return pd.concat(pieces).dropna(axis="columns", how="all") if pieces else pd.DataFrame()
