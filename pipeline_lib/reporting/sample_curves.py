"""The final average against the number of samples, which cuts across the panels."""

from collections.abc import Mapping

from matplotlib.artist import Artist

from pipeline_lib.analysis.outcomes import Outcome
from pipeline_lib.analysis.slots import Entry, RunKey, Slot
from pipeline_lib.analysis.statistics import Spread
from pipeline_lib.reporting.drawing import WIDTH, Picture, Sheet, house_style, line_style
from pipeline_lib.reporting.marks import RowMaker
from pipeline_lib.reporting.panel import Panel, group_by, size_of
from pipeline_lib.reporting.panel_tables import sections

_FEWEST_SIZES = 3


def draw_sample_curves(slots: list[Slot], outcomes: Mapping[RunKey, Outcome]) -> list[Picture]:
    """A figure for each model on which some method was planned at enough sample sizes."""
    by_method = group_by(slots, lambda slot: slot.entry._replace(samples="")).values()
    varied = (slot for own in by_method if len({slot.entry.samples for slot in own}) >= _FEWEST_SIZES for slot in own)
    by_model = group_by(varied, lambda slot: slot.entry._replace(samples="", method="")).values()
    panels = [Panel("", f"samples{number}", own, outcomes) for number, own in enumerate(by_model, 1)]
    with house_style():
        return [_draw(panel) for panel in panels if panel.outcomes]


def _draw(panel: Panel) -> Picture:
    sizes = sorted({entry.samples for entry in panel.entries}, key=size_of)
    methods = group_by(sorted(panel.entries, key=lambda entry: size_of(entry.samples)), lambda entry: entry.method)
    benchmarks = group_by(sections(panel), lambda section: section[0])
    rows, final = RowMaker(panel), panel.measure("final_average")
    marks = [mark for found in rows.marks.values() for mark in found]
    sheet = Sheet(panel.subject, marks, WIDTH if len(benchmarks) > 1 else 7.5)
    handles: dict[str, Artist] = {}
    for (heading, found), axes in zip(benchmarks.items(), sheet.grid(len(benchmarks)), strict=True):
        for index, entries in enumerate(methods.values()):
            spreads = {entry: Spread.of(panel.by_seed(entry, found[0][1], final).values()) for entry in entries}
            points = [
                (sizes.index(entry.samples), spread.mean, spread.sd or 0)
                for entry, spread in spreads.items()
                if spread.mean is not None
            ]
            if points:
                places, means, sds = zip(*points, strict=True)
                bars = axes.errorbar(places, means, sds, marker=".", elinewidth=0.8, **line_style(index))
                handles[_legend(rows, entries)] = bars[0]
        axes.set(
            title=heading,
            xlabel=f"Samples per {panel.entries[0].samples_per}",
            ylabel=f"Final average {panel.axis_title.lower()}",
        )
        axes.set_xticks(range(len(sizes)), sizes)
    caption = f"Final average {panel.quantity} of {panel.subject} at each sample size: mean ± sd over seeds."
    return Picture(panel.name, "Sample size", caption, sheet.save(handles, "png", "pdf"))


def _legend(rows: RowMaker, entries: list[Entry]) -> str:
    panel = rows.panel
    finished, planned = (sum(len(runs(entry)) for entry in entries) for runs in (panel.finished, panel.keys))
    return rows.legend(entries[0], panel.titles[entries[0]], finished, planned)
