"""The runs that tables expect, finished or not. They come from a plan, or from `scores.csv` alone."""

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from pipeline_lib.spec.plan import Run
from pipeline_lib.spec.settings import SHIPPED_ORDERS

_PAPER_NUMBERS = {tasks: number for number, tasks in SHIPPED_ORDERS.items()}
GROWING = "class_incremental"


class Entry(NamedTuple):
    """What a row of a table stands for. Runs of different entries are never pooled."""

    model: str
    samples: str
    method: str
    scenario: str = "task_incremental"
    answers: str = "auto"
    samples_per: str = "task"


class Order(NamedTuple):
    name: str
    paper_number: str
    """The number or name under which this list of tasks is shipped, or empty."""


class RunKey(NamedTuple):
    entry: Entry
    order: str
    seed: int


@dataclass(frozen=True)
class Slot:
    """One run's place in one table."""

    table: str | None
    entry: Entry
    order: Order
    seed: int
    title: str
    needs_task_id: bool
    stores_examples: bool
    method_name: str
    """The host and its modifiers, whatever the entry's label."""

    @property
    def key(self) -> RunKey:
        return RunKey(self.entry, self.order.name, self.seed)


def slot_of(run: Run) -> Slot:
    method_config, grid = run.method_config, run.grid
    return Slot(
        grid.table,
        Entry(
            run.model.name,
            str(run.samples),
            method_config.label,
            grid.scenario,
            grid.answers,
            grid.samples_per,
        ),
        Order(run.order, _PAPER_NUMBERS.get(run.tasks, "")),
        run.seed,
        method_config.title,
        method_config.method.needs_task_id,
        method_config.method.stores_examples,
        method_config.method.name,
    )


def describe_grids(runs: list[Run]) -> dict[RunKey, str]:
    """The column `grids` for each run: the table, orders and seeds of every grid that plans it."""
    grids = defaultdict(list)
    for run in runs:
        orders = {name: _PAPER_NUMBERS.get(tasks, "") for name, tasks in run.grid.orders.items()}
        grids[slot_of(run).key].append({"table": run.grid.table, "orders": orders, "seeds": run.grid.seeds})
    return {key: json.dumps(found, ensure_ascii=False, separators=(",", ":")) for key, found in grids.items()}


def slots_in(scores: pd.DataFrame) -> list[Slot]:
    """Every run that was planned for the methods that have a score."""
    of_method = ["title", "needs_task_id", "stores_examples", "method_name"]
    rows = scores[[*of_method, "grids", *Entry._fields]].drop_duplicates()
    return [
        Slot(grid["table"], Entry(*entry), Order(*order), seed, title, needs_task_id, stores_examples, name)
        for title, needs_task_id, stores_examples, name, grids, *entry in rows.itertuples(index=False)
        for grid in json.loads(grids)
        for order in grid["orders"].items()
        for seed in grid["seeds"]
    ]
