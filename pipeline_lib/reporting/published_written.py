"""Published figures for the benchmarks of written answers, beside ours only where the setting is the same."""

from collections.abc import Mapping
from dataclasses import replace

from pipeline_lib.analysis.results import Result
from pipeline_lib.analysis.slots import Entry, Order, RunKey
from pipeline_lib.reporting.marks import RowMaker
from pipeline_lib.reporting.measures import applies
from pipeline_lib.reporting.panel import Panel, order_title
from pipeline_lib.reporting.panel_tables import panel_table, spread_note
from pipeline_lib.reporting.published import LLAMA, T5, PaperModel, difference, paper_model, published_rows
from pipeline_lib.reporting.table import Cell, Column, Mark, Table, TableRow, rounded

_MEASURES = {"final_average": "score", "forgetting": "forgetting"}
_BATCH_SIZE, _RANK, _LORA_ALPHA = 32, 4, 32
_TRAINING = {T5: (100, 3e-4, 512), LLAMA: (50, 5e-5, 1024)}
"""SAPT's epochs, learning rate and longest prompt on SuperNI."""


def published_written_table(panel: Panel, results: Mapping[RunKey, Result]) -> Table:
    rows = [row for entry in panel.entries for order in panel.orders for row in _beside(panel, entry, order, results)]
    caption = "Measured beside published average score (0 to 100) after the last task"
    table = panel_table(panel, "published_superni", caption, [Column("Final average"), Column("Forgetting")], rows)
    table.corner = "Source"
    table.notes[:0] = [
        spread_note(table),
        "The model, data, metric and training budget are the benchmark's. Its own code also picks checkpoints on the "
        "test rows, draws one reference for each row and cuts prompts from the right, which ours does not.",
    ]
    return table


def _beside(panel: Panel, entry: Entry, order: Order, results: Mapping[RunKey, Result]) -> list[TableRow]:
    model, runs = (
        paper_model(entry.model),
        [results[key] for key in panel.keys(entry, [order]) if key in panel.outcomes],
    )
    if not (model and runs):
        return []
    wanted = (model.name, entry.samples, runs[0].run.method_config.method.title, order.paper_number, "")
    fields = ("model", "samples", "method", "column", "other_setting")
    found = next((row for row in published_rows() if tuple(row[name] for name in fields) == wanted), None)
    if not (found and all(_follows_protocol(result, model) for result in runs)):
        return []
    ours = [
        panel.cell(entry, [order], panel.measure(name)) if applies(panel, entry, [order], name) else Cell()
        for name in _MEASURES
    ]
    theirs = [Cell(rounded(float(found[column]), panel.decimals)) for column in _MEASURES.values()]
    row = RowMaker(panel)(entry, ours, order_title(order))
    row = replace(row, section=f"{panel.label(entry)}, {order_title(order)}", keys={"Method": row.title} | row.keys)
    marks = [Mark("§", f"Transcribed {found['transcribed']}, and not checked against the paper.")]
    gaps = [difference(*pair, panel.decimals) for pair in zip(ours, theirs, strict=True)]
    source = f"Published: {found['source']}"
    return [
        replace(row, title="Measured"),
        replace(row, title=source, cells=theirs, marks=marks * bool(found["transcribed"]), anchor=""),
        replace(row, title="Difference", cells=gaps, marks=[], anchor=""),
    ]


def _follows_protocol(result: Result, model: PaperModel) -> bool:
    grid, method, train = result.run.grid, result.run.method_config.method, result.run.method_config.train
    epochs, rate, prompt_tokens = _TRAINING[model]
    return (
        (train.epochs, train.batch_size, train.max_source_tokens) == (epochs, _BATCH_SIZE, prompt_tokens)
        and (train.schedule or "constant", train.warmup, train.quantization) == ("constant", 0, None)
        and {stage.learning_rate for stage in result.stages.values()} == {rate}
        and (method.settings.rank, method.settings.lora_alpha) == (_RANK, _LORA_ALPHA)
        and (grid.score_on, grid.test_samples) == ("test", None)
        and grid.max_answer_tokens in {None, 50}
        and all(it.metric == "superni_rouge_l" and not result.uses_substitute(it) for it in result.final_scores)
    )
