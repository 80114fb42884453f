"""The paper's figures beside ours.

`published.csv` holds Tables 1-5 of *Data Efficient Continual Learning of Large Language Model* (anonymous submission),
and then the figures for SuperNI and TRACE, which name their own source.
"""

import csv
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from pipeline_lib.analysis.results import Result
from pipeline_lib.analysis.slots import Entry, Order, RunKey
from pipeline_lib.reporting.marks import RowMaker
from pipeline_lib.reporting.panel import Panel, size_of
from pipeline_lib.reporting.panel_tables import panel_table, spread_note
from pipeline_lib.reporting.score_tables import main_columns
from pipeline_lib.reporting.table import Cell, Mark, Table, TableRow, rounded
from pipeline_lib.spec.plan import Run

SOURCE = "Data Efficient Continual Learning of Large Language Model (anonymous submission)"
_DEPARTS = "§"
_AVERAGES = {"123": "standard_avg", "456": "long_avg"}
_RATE, _ALPHA, _ANSWER_TOKENS = 1e-4, 0.003, 50


class PaperModel(NamedTuple):
    name: str
    """As `published.csv` spells it."""
    title: str
    family: str
    hub_ids: tuple[str, ...]
    batch_size: int
    figure: int
    """The number of its figure of each task's final accuracy."""


T5 = PaperModel("t5-large", "T5-large", "t5", ("google-t5/t5-large", "t5-large"), 128, 2)
LLAMA = PaperModel("llama-2-7b", "LLaMA-2-7B", "llama", ("meta-llama/Llama-2-7b-hf",), 64, 3)


def paper_model(name: str) -> PaperModel | None:
    return next((model for model in (T5, LLAMA) if name.split("@")[0] in model.hub_ids), None)


def published_table(panel: Panel, results: Mapping[RunKey, Result]) -> Table:
    """It has rows only for the paper's methods on the paper's orders."""
    columns = [(column, orders) for column, orders in main_columns(panel) if _paper_column(orders)]
    row, final, rows = RowMaker(panel), panel.measure("final_average"), []
    spans = [orders for _, orders in columns]
    for entry in panel.entries:
        measured = row(entry, [panel.cell(entry, orders, final) for orders in spans])
        runs = [[results[key] for key in panel.keys(entry, orders)] for orders in spans]
        keys = {"Method": measured.title} | measured.keys
        rows += _beside(
            replace(measured, title="Measured", section=panel.label(entry), keys=keys),
            entry,
            spans,
            runs,
            panel.decimals,
        )
    caption = "Measured beside published average accuracy (%) after the last task"
    table = panel_table(panel, "published", caption, [column for column, _ in columns], rows)
    table.corner = "Source"
    _number_departures(rows)
    table.notes[:0] = [
        spread_note(table),
        f"Published figures are from {SOURCE}, which does not state its number of updates.",
        "A difference is shown only where the model, the data and every stated setting are the paper's.",
    ]
    return table


def _beside(
    measured: TableRow, entry: Entry, spans: list[list[Order]], runs: list[list[Result]], decimals: int
) -> list[TableRow]:
    """The measured row, the nearest published one and their difference. `spans` and `runs` go by column."""
    model = paper_model(entry.model) or (T5 if "t5" in entry.model.lower() else LLAMA)
    samples = "500" if size_of(entry.samples) >= 500 else "100"
    published, differences, reasons = [], [], []
    for ours, orders, results in zip(measured.cells, spans, runs, strict=True):
        methods = {_paper_method(result.run) for result in results}
        key = (model.name, samples, *methods, _paper_column(orders))
        theirs = _figures(decimals).get(key, Cell())
        departures = [reason for result in results for reason in _departures(result, model, samples)]
        published.append(theirs)
        differences.append(Cell() if departures else difference(ours, theirs, decimals))
        reasons += departures
    if not any(cell.text for cell in published):
        return []
    plain = replace(measured, marks=[], anchor="")
    rows = [measured, replace(plain, title=f"Published: {model.title}, {samples} samples", cells=published)]
    if reasons:
        rows[1].marks = [Mark(_DEPARTS, f"Our runs are no replication: they use {', '.join(dict.fromkeys(reasons))}.")]
    if any(cell.text for cell in differences):
        rows.append(replace(plain, title="Difference", cells=differences))
    return rows


def _number_departures(rows: list[TableRow]) -> None:
    """Rows that depart from the paper in different ways need different signs."""
    marks = list(dict.fromkeys(mark for row in rows for mark in row.marks if mark.sign == _DEPARTS))
    if len(marks) > 1:
        signs = {mark: Mark(f"{_DEPARTS}{number}", mark.meaning) for number, mark in enumerate(marks, 1)}
        for row in rows:
            row.marks = [signs.get(mark, mark) for mark in row.marks]


@cache
def published_rows() -> list[dict[str, str]]:
    lines = files("pipeline_lib.reporting").joinpath("published.csv").read_text(encoding="utf-8").splitlines()
    return list(csv.DictReader(lines, restval=""))


@cache
def _figures(decimals: int) -> dict[tuple[str, ...], Cell]:
    return {
        (row["model"], row["samples"], row["method"], row["column"]): Cell(
            rounded(float(row["score"]), decimals), row["sd"] and rounded(float(row["sd"]), decimals)
        )
        for row in published_rows()
        if not row["source"]
    }


def _paper_column(orders: list[Order]) -> str:
    numbers = "".join(sorted(order.paper_number or "?" for order in orders))
    return f"order{numbers}" if len(numbers) == 1 and numbers.isdecimal() else _AVERAGES.get(numbers, "")


def _paper_method(run: Run) -> str:
    """By what the method is, not by its label. Table 5 repeats the figures of Table 1 at the usual α."""
    method = run.method_config.method
    alpha = method.settings.alpha if method.name == "olora+cgcl" else _ALPHA
    return method.title if alpha == _ALPHA else f"{method.title} (alpha={alpha:g})"


def difference(measured: Cell, published: Cell, decimals: int) -> Cell:
    if not (measured.text and published.text):
        return Cell()
    return Cell(rounded(float(measured.text) - float(published.text), decimals), seeds=measured.seeds)


def _departures(result: Result, model: PaperModel, samples: str) -> Iterator[str]:
    run, grid = result.run, result.run.grid
    method, train = run.method_config.method, run.method_config.train
    settings, defaults = method.settings.model_dump(), method.Settings().model_dump()
    rates = {stage.learning_rate for stage in result.stages.values()}
    usual_training = type(train)(
        steps=train.steps, epochs=train.epochs, batch_size=train.batch_size, precision=train.precision
    )
    free = {"alpha", "learning_rate", "copies_add_updates"} if method.name == "olora+cgcl" else {"learning_rate"}
    checks = {
        "another model": paper_model(run.model.name) != model,
        "another sample size": str(run.samples) != samples or grid.samples_per != "task",
        "substitute data": any(map(result.uses_substitute, result.final_scores)),
        "other scored rows": bool(grid.test_samples) or grid.score_on != "test",
        "another scenario": grid.scenario != "task_incremental",
        "ranked labels": any(score.is_ranked for score in result.final_scores),
        "a planted cue": grid.cue_share is not None,
        "another batch size": train.batch_size != model.batch_size,
        # The paper's rate is for LoRA; prompt methods take their own authors'.
        "another learning rate": bool(rates - {_RATE if method.uses_lora else method.learning_rates.get(model.family)}),
        "other training settings": train != usual_training or grid.max_answer_tokens not in {None, _ANSWER_TOKENS},
        "other method settings": any(settings[key] != defaults[key] for key in settings.keys() - free),
    }
    return (reason for reason, differs in checks.items() if differs)
