"""The measures of a run that tables show, and the runs that can have each."""

from typing import NamedTuple

from pipeline_lib.analysis.slots import Entry, Order
from pipeline_lib.reporting.panel import Panel


class Metric(NamedTuple):
    title: str
    sign: int
    """1 where more is better, -1 where less is, 0 where neither."""


METRICS = {
    "final_average": Metric("Final average", 1),
    "average_over_stages": Metric("Over stages", 1),
    "learning_accuracy": Metric("Learning", 1),
    "backward_transfer": Metric("Backward transfer", 1),
    "forward_transfer": Metric("Forward transfer", 1),
    "forgetting": Metric("Forgetting", -1),
    "off_label": Metric("Not a label", 0),
    "cut_off": Metric("Cut off", 0),
    "calibration_error": Metric("Calibration error", -1),
    "router_accuracy": Metric("Router", 0),
}
CUE_METRICS = {
    "cue_agreeing": Metric("Cue agreeing", 0),
    "cue_absent": Metric("Cue absent", 1),
    "cue_reversed": Metric("Cue reversed", 1),
    "cue_gap": Metric("Gap", -1),
}
OCCASIONAL = {"forward_transfer", "off_label", "cut_off", "calibration_error", "router_accuracy"}
"""Those that only some methods, tasks or experiments have."""
_WHOLE_MATRIX = {"average_over_stages", "learning_accuracy", "backward_transfer", "forgetting"}


def applies(panel: Panel, entry: Entry, orders: list[Order], name: str) -> bool:
    """Tells a measure that these runs cannot have from one that is only unfinished."""
    outcomes = panel.finished(entry, orders)
    if name in CUE_METRICS:
        return any(name in outcome.measures for outcome in outcomes or panel.outcomes.values())
    if name in _WHOLE_MATRIX and any(name not in outcome.measures for outcome in outcomes):
        runs = [outcome.conditions for outcome in outcomes]
        return all(run.score_after == "each_task" and run.stages > 1 for run in runs)
    return name not in OCCASIONAL or any(name in outcome.measures for outcome in outcomes)
