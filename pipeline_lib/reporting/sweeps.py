"""The final score against each swept setting."""

from collections.abc import Mapping

from pipeline_lib.analysis.results import Result
from pipeline_lib.analysis.slots import Entry, RunKey
from pipeline_lib.analysis.statistics import Spread
from pipeline_lib.reporting.drawing import WIDTH, Picture, Sheet, house_style, line_style
from pipeline_lib.reporting.marks import RowMaker
from pipeline_lib.reporting.panel import Panel, group_by
from pipeline_lib.spec.method_configs import MethodConfig, spelt

_MOST_TICKS = 8


def draw_sweeps(panel: Panel, results: Mapping[RunKey, Result]) -> list[Picture]:
    configs = {key.entry: results[key].run.method_config for key in panel.slots if results[key].run.method_config.swept}
    sweeps = group_by(configs, lambda entry: (panel.section(entry), configs[entry].entry.model_dump_json())).values()
    plots = [(entries, setting) for entries in sweeps for setting in configs[entries[0]].swept]
    if not any(panel.finished(entry) for entry in configs):
        return []
    marks = [mark for entry, found in RowMaker(panel).marks.items() if entry in configs for mark in found]
    with house_style():
        sheet, handles = Sheet(panel.subject, marks, WIDTH if len(plots) > 1 else 7.5), {}
        for (entries, setting), axes in zip(plots, sheet.grid(len(plots)), strict=True):
            config = configs[entries[0]]
            values = list(dict.fromkeys(spelt(configs[entry].swept[setting]) for entry in entries))
            points = _points(panel, {entry: configs[entry] for entry in entries}, setting)
            best = {
                value: max(own, key=lambda point: point[1]) for value, own in group_by(points, lambda it: it[0]).items()
            }
            places = [values.index(value) for value, _, _ in points]
            if points:
                handles["One combination of settings"] = axes.scatter(
                    places, [mean for _, mean, _ in points], 12, "#9aa5b1"
                )
                _, means, sds = zip(*best.values(), strict=True)
                bars = axes.errorbar([values.index(value) for value in best], means, sds, marker=".", **line_style(0))
                handles["The best at each value"] = bars[0]
            title = ", ".join(filter(None, (config.entry.label or config.method.title, panel.section(entries[0]))))
            axes.set(title=title, xlabel=setting, ylabel=f"Final average {panel.axis_title.lower()}")
            stride = -(-len(values) // _MOST_TICKS)
            axes.set_xticks(range(0, len(values), stride), values[::stride])
        files = sheet.save(handles, "png", "pdf")
    caption = f"Final average {panel.quantity} against each swept setting: the mean over orders, ± sd over seeds."
    return [Picture(f"{panel.name}_sweep", "Sweeps", caption, files)]


def _points(panel: Panel, configs: Mapping[Entry, MethodConfig], setting: str) -> list[tuple[str, float, float]]:
    """Each finished combination's value of the setting, mean and sd."""
    points = []
    for entry, config in configs.items():
        orders = [order for order in panel.orders if panel.keys(entry, [order])]
        spread = Spread.of(panel.by_seed(entry, orders, panel.measure("final_average")).values())
        if spread.mean is not None:
            points.append((spelt(config.swept[setting]), spread.mean, spread.sd or 0.0))
    return points
