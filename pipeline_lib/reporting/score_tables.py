"""The tables that need no store: the main one, metrics, monitored tasks and the cue, with their tests."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from pipeline_lib.analysis.outcomes import find_outcomes
from pipeline_lib.analysis.row_scores import read_row_scores
from pipeline_lib.analysis.scores import read_scores
from pipeline_lib.analysis.slots import GROWING, Order, RunKey, slots_in
from pipeline_lib.errors import UserError
from pipeline_lib.reporting.comparisons import statistics_table
from pipeline_lib.reporting.marks import RowMaker, counted
from pipeline_lib.reporting.measures import CUE_METRICS, METRICS, OCCASIONAL, Metric, applies
from pipeline_lib.reporting.panel import OWN, Panel, find_panels, group_by, order_title
from pipeline_lib.reporting.panel_tables import panel_table, sections, spread_note
from pipeline_lib.reporting.table import Cell, Column, Table
from pipeline_lib.scoring.metrics import title_of
from pipeline_lib.spec.report_settings import ReportSettings

_MOST_TASKS_NAMED = 4


def tables_from_scores(*paths: Path, settings: ReportSettings | None = None) -> list[Table]:
    """Rebuild these tables from one or several `scores.csv`, without the store or the config."""
    scores, settings = read_scores(*paths), settings or ReportSettings()
    if scores.empty:
        raise UserError(f"there are no scores in {', '.join(map(str, paths))}")
    settings.check_reference([*scores["method"].unique(), *scores["method_name"].unique()])
    panels = find_panels(slots_in(scores), find_outcomes(scores, read_row_scores(*paths)), settings.decimals)
    return [table for panel in panels for table in score_tables(panel, settings)]


def score_tables(panel: Panel, settings: ReportSettings) -> list[Table]:
    """The panel's main table, then those of its companions that apply."""
    tables = [main_table(panel)]
    if panel.outcomes:
        tables += [monitor_table(panel), metrics_table(panel), statistics_table(panel, settings)]
    if "forgetting" in panel.measured:
        tables.append(statistics_table(panel, settings, "forgetting"))
    if "cue_gap" in panel.measured:
        tables += [cue_table(panel), statistics_table(panel, settings, "cue_gap")]
    return [table for table in tables if table.rows]


def main_columns(panel: Panel) -> list[tuple[Column, list[Order]]]:
    """Each order, and an average after each benchmark that has several."""
    columns = []
    for benchmark, orders in panel.benchmarks.items():
        group = "" if list(panel.benchmarks) == [OWN] else benchmark
        columns += [(Column(order_title(order), group), [order]) for order in orders]
        if len(orders) > 1:
            csv_title = f"{benchmark.split()[0]} Avg" if len(panel.benchmarks) > 1 else ""
            columns.append((Column("Avg", group, csv_title=csv_title), orders))
    return columns


def main_table(panel: Panel) -> Table:
    columns, row, final = main_columns(panel), RowMaker(panel), panel.measure("final_average")
    rows = [row(entry, [panel.cell(entry, orders, final) for _, orders in columns]) for entry in panel.entries]
    caption = f"Average {panel.quantity} ({panel.unit}) after the last task"
    if panel.grows:
        caption = "Accuracy (%) over all classes after the last batch"
    table = panel_table(panel, "", caption, [column for column, _ in columns], rows)
    table.mark_best([1] * len(columns))
    table.notes[:0] = [spread_note(table), *_metric_notes(panel)]
    if not panel.grows and any(entry.scenario == GROWING for entry in panel.entries):
        table.notes.append("A class-incremental run's figure is its accuracy over all classes.")
    return table


def metrics_table(panel: Panel) -> Table:
    metrics = {name: metric for name, metric in METRICS.items() if name in panel.measured or name not in OCCASIONAL}
    table = _measures_table(panel, "metrics", f"Continual-learning metrics ({panel.unit})", metrics)
    table.is_telling = len(table.trimmed().columns) > 1
    if any(outcome.conditions.score_after == "last_task" for outcome in panel.outcomes.values()):
        table.notes.append("Runs scored only after the last task have no metric that needs the earlier stages.")
    if "forward_transfer" in metrics:
        table.notes.append("Forward transfer is measured against this experiment's runs of Per-task LoRA.")
    return table


def monitor_table(panel: Panel) -> Table:
    """A section for each monitored task and order. Stage -1 stands for the change from the bare model to the last."""

    def measure(task: str, stage: int, key: RunKey) -> float | None:
        scores = panel.outcomes[key].monitored.get(task, {}) if key in panel.outcomes else {}
        if stage < 0 and scores:
            bare, last = scores.get(0), scores.get(len(panel.outcomes[key].tasks))
            return None if bare is None or last is None else last - bare
        return scores.get(stage)

    monitored = {key: outcome.monitored for key, outcome in panel.outcomes.items()}
    later = sorted({stage for tasks in monitored.values() for scores in tasks.values() for stage in scores} - {0})
    row, rows, stages = RowMaker(panel), [], [0, *later, -1]
    places = group_by(
        ((key, task) for key, tasks in monitored.items() for task in tasks),
        lambda place: (panel.section(place[0].entry), place[1], panel.slots[place[0]].order),
    )
    for (_, task, order), found in places.items():
        for entry, own in group_by((key for key, _ in found), lambda key: key.entry).items():
            scored = {0, -1, *(stage for key in own for stage in monitored[key][task])}
            cells = [
                panel.cell(entry, [order], partial(measure, task, it)) if it in scored else Cell() for it in stages
            ]
            rows.append(row(entry, cells, order_title(order), task))
    columns = [Column(str(stage), "After stage", csv_title=f"Stage {stage}") for stage in later]
    caption = "Scores (0 to 100) of the monitored tasks, which are never trained on"
    table = panel_table(panel, "monitor", caption, [Column("Bare model"), *columns, Column("Change")], rows)
    table.mark_best([stage < 0 for stage in stages])
    table.notes[:0] = [spread_note(table), "The change is from the bare model to the last stage."]
    if told := dict.fromkeys(slot.title for slot in panel.slots.values() if slot.needs_task_id):
        table.notes.append(f"A method that is told the task cannot answer one that it never learnt: {', '.join(told)}.")
    return table


def cue_table(panel: Panel) -> Table:
    table = _measures_table(panel, "cue", "Final average accuracy (%) with a planted cue", CUE_METRICS)
    table.notes.append("The gap is agreeing minus reversed: 0 for a model that ignores the cue.")
    return table


def _metric_notes(panel: Panel) -> list[str]:
    """Says what the scores are, unless all are accuracies."""
    scored = dict.fromkeys((row.task, title_of(row.metric)) for it in panel.outcomes.values() for row in it.final_rows)
    by_metric = {title: [task for task, _ in found] for title, found in group_by(scored, lambda it: it[1]).items()}
    if panel.quantity == "accuracy" or not by_metric:
        return []
    if len(by_metric) == 1:
        return [f"Every task is scored by {next(iter(by_metric))}."]
    parts = (
        f"{title} for {', '.join(tasks) if len(tasks) <= _MOST_TASKS_NAMED else counted(len(tasks), 'task')}"
        for title, tasks in by_metric.items()
    )
    return [f"Each task is scored by its own metric: {'; '.join(parts)}."]


def _measures_table(panel: Panel, kind: str, caption: str, metrics: Mapping[str, Metric]) -> Table:
    row, rows = RowMaker(panel), []
    for heading, orders, entries in sections(panel):
        for entry in entries:
            cells = [
                panel.cell(entry, orders, panel.measure(name)) if applies(panel, entry, orders, name) else Cell()
                for name in metrics
            ]
            if any(cell.seeds for cell in cells):
                rows.append(row(entry, cells, heading))
    columns = [Column(metric.title, is_warning=name in {"off_label", "cut_off"}) for name, metric in metrics.items()]
    table = panel_table(panel, kind, caption, columns, rows)
    table.mark_best([metric.sign for metric in metrics.values()])
    table.notes.insert(0, spread_note(table))
    return table
