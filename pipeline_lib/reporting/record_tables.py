"""The tables that need the store's records: cost, what methods count, and the rows behind each task."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import NamedTuple

from pipeline_lib.analysis.cost import cost_of
from pipeline_lib.analysis.results import Result
from pipeline_lib.analysis.slots import RunKey
from pipeline_lib.reporting.marks import RowMaker, block_keys
from pipeline_lib.reporting.panel import Panel, group_by
from pipeline_lib.reporting.panel_tables import panel_table, sections, spread_note
from pipeline_lib.reporting.published import published_table
from pipeline_lib.reporting.published_written import published_written_table
from pipeline_lib.reporting.table import Cell, Column, Table, TableRow


class Quantity(NamedTuple):
    title: str
    unit: float = 1
    decimals: int = 2


COSTS = {
    "updates": Quantity("Updates", decimals=0),
    "trainable_parameters": Quantity("Trainable parameters", decimals=0),
    "stored_bytes": Quantity("Stored (MB)", 1e6),
    "training_seconds": Quantity("Training (min)", 60),
    "evaluation_seconds": Quantity("Evaluation (min)", 60),
    "peak_memory_bytes": Quantity("Peak memory (GB)", 1e9),
}


def record_tables(panel: Panel, results: Mapping[RunKey, Result]) -> list[Table]:
    """Those that apply to the panel."""
    makers = (published_table, published_written_table, cost_table, counts_table, data_table)
    return [table for make in makers if panel.outcomes and (table := make(panel, results)).rows]


def cost_table(panel: Panel, results: Mapping[RunKey, Result]) -> Table:
    costs = {key: cost_of(results[key]) for key in panel.slots}
    table = _means_table(panel, "cost", "The cost of one run", COSTS, costs)
    machines = [machine for key in panel.slots for machine in results[key].machines]
    devices = sorted({f"{machine.ranks} × {machine.device} in {machine.precision}" for machine in machines})
    table.notes.append(f"Measured on {'; '.join(devices)}.")
    return table


def counts_table(panel: Panel, results: Mapping[RunKey, Result]) -> Table:
    counts = {key: _mean_counts(results[key]) for key in panel.outcomes}
    quantities = {name: Quantity(name.replace("_", " ").capitalize()) for found in counts.values() for name in found}
    caption = "What methods count in a stage, averaged over the stages that count it"
    return _means_table(panel, "counts", caption, quantities, counts)


def data_table(panel: Panel, results: Mapping[RunKey, Result]) -> Table:
    rows = []
    for block, entries in panel.blocks.items():
        finished = [results[key] for entry in entries for key in panel.keys(entry) if key in panel.outcomes]
        scored = group_by((score for result in finished for score in result.final_scores), lambda score: score.task)
        for task, scores in scored.items():
            trained = [result.training_rows[task] for result in finished if task in result.training_rows]
            cells, replaced = [], task in finished[0].replaced_tasks
            for records in (trained, scores):
                cells += [
                    _range(record.rows for record in records),
                    _range(record.shortened_rows for record in records),
                    _range(record.origin.dropped_rows for record in records),
                    Cell(
                        ", ".join(
                            sorted({"yes" if replaced or record.origin.substitute else "no" for record in records})
                        )
                    ),
                ]
            cells.insert(1, _range(record.rows_seen for record in trained))
            rows.append(TableRow(task, cells, panel.section(block), keys=block_keys(panel, block)))
    columns = [
        Column(title, part, csv_title=f"{part} {title.lower()}", is_warning=title != "Rows")
        for part in ("Training", "Scoring")
        for title in ("Rows", "Shortened", "Dropped", "Substitute")
    ]
    columns.insert(1, Column("Seen", "Training", csv_title="Training rows seen"))
    table = panel_table(panel, "data", "The rows really used", columns, rows)
    table.corner = "Task"
    table.notes.insert(
        0,
        "Of the rows drawn for training, those seen were in at least one update. "
        "Shortened rows were cut to the token limit. Dropped rows were left out of the file, as MNLI's unlabelled ones "
        "are. A substitute is not the benchmark's own split. A range spans the runs.",
    )
    return table


def _means_table(
    panel: Panel,
    kind: str,
    caption: str,
    quantities: Mapping[str, Quantity],
    values: Mapping[RunKey, Mapping[str, float]],
) -> Table:
    def measure(name: str, key: RunKey) -> float | None:
        return values[key][name] / quantities[name].unit if name in values.get(key, ()) else None

    row, rows = RowMaker(panel), []
    for heading, orders, entries in sections(panel):
        for entry in entries:
            known = {name for key in panel.keys(entry, orders) for name in values.get(key, ())}
            cells = [
                replace(panel.cell(entry, orders, partial(measure, name), quantity.decimals), sd="")
                if name in known
                else Cell()
                for name, quantity in quantities.items()
            ]
            if known:
                rows.append(row(entry, cells, heading))
    table = panel_table(panel, kind, caption, [Column(quantity.title) for quantity in quantities.values()], rows)
    table.notes.insert(0, spread_note(table, with_sd=False))
    return table


def _mean_counts(result: Result) -> dict[str, float]:
    counts = group_by((item for stage in result.stages.values() for item in stage.counts.items()), lambda item: item[0])
    return {name: fmean(value for _, value in items) for name, items in counts.items()}


def _range(values: Iterable[int | None]) -> Cell:
    found = sorted({value for value in values if value is not None})
    return Cell(" to ".join(map(str, dict.fromkeys(found[:1] + found[-1:]))))
