"""What all tables of a panel share: their sections, names and notes."""

from collections.abc import Iterator

from pipeline_lib.analysis.slots import Entry, Order
from pipeline_lib.reporting.marks import listing, missing_runs, mixed_budgets
from pipeline_lib.reporting.panel import Panel
from pipeline_lib.reporting.table import Column, Table, TableRow


def sections(panel: Panel) -> Iterator[tuple[str, list[Order], list[Entry]]]:
    """Each benchmark with the entries that may be compared on it: those of one block that ran the same orders."""
    for block in panel.blocks.values():
        for orders in panel.benchmarks.values():
            planned = {entry: [order for order in orders if panel.keys(entry, [order])] for entry in block}
            for shared in dict.fromkeys(tuple(found) for found in planned.values() if found):
                entries = [entry for entry in block if tuple(planned[entry]) == shared]
                yield listing("Order", (order.name for order in shared)), list(shared), entries


def panel_table(panel: Panel, kind: str, caption: str, columns: list[Column], rows: list[TableRow]) -> Table:
    name, title = (
        (f"{panel.name}_{kind}", f"{panel.title}, {kind.replace('_', ' ')}") if kind else (panel.name, panel.title)
    )
    caption = "; ".join(filter(None, (caption, panel.subject))) + "."
    return Table(name, title, caption, columns, rows, missing_runs(panel) + mixed_budgets(panel))


def spread_note(table: Table, with_sd: bool = True) -> str:
    seeds = table.usual_seeds
    note = f"Mean{' ± sd' * with_sd} over {seeds} seeds." if seeds > 1 else "One seed, so no spread."
    if any(table.count(cell) for row in table.rows for cell in row.cells):
        note += " (k/n): k of n planned seeds; a mean over orders counts only the seeds that finished all of them."
    return note
