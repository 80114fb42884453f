"""Sorts runs into panels. A panel is the runs behind one numbered table and its companions."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from statistics import fmean
from typing import TypeVar

from pipeline_lib.analysis.outcomes import Outcome
from pipeline_lib.analysis.slots import Entry, Order, RunKey, Slot
from pipeline_lib.analysis.statistics import Spread
from pipeline_lib.reporting.table import Cell, rounded
from pipeline_lib.spec.identity import digest, slug

STANDARD, LONG, OWN = "Standard CL benchmark", "Long sequence benchmark", "Own orders"
BENCHMARKS = dict.fromkeys("123", STANDARD) | dict.fromkeys("456", LONG)

Measure = Callable[[RunKey], float | None]
_Item = TypeVar("_Item")
_Key = TypeVar("_Key")


class Panel:
    def __init__(self, label: str, name: str, slots: list[Slot], outcomes: Mapping[RunKey, Outcome]) -> None:
        self.title = f"Table {label}"
        self.name = name
        self.slots = {slot.key: slot for slot in slots}
        self.outcomes = {key: outcomes[key] for key in self.slots if key in outcomes}
        self.titles = {slot.entry: slot.title for slot in slots}
        self.method_names = {slot.entry: slot.method_name for slot in slots}
        self.blocks = group_by(self.titles, lambda entry: (entry.model, entry.samples))
        self.entries = [entry for block in self.blocks.values() for entry in block]
        orders = dict.fromkeys(slot.order for slot in slots)
        self.benchmarks = group_by(orders, lambda order: BENCHMARKS.get(order.paper_number, OWN))
        self.orders = [order for orders in self.benchmarks.values() for order in orders]
        self._keys = group_by(self.slots, lambda key: (key.entry, key.order))

    @property
    def subject(self) -> str:
        """What all rows have in common."""
        return self._describe(self.entries[0], shared=True)

    def section(self, entry: Entry) -> str:
        """What sets an entry's block apart from the panel's others."""
        return self._describe(entry, shared=False)

    def label(self, entry: Entry) -> str:
        return ", ".join(filter(None, (self.titles[entry], self.section(entry))))

    def anchor(self, entry: Entry) -> str:
        return f"{self.name}-{digest(entry)}"

    def keys(self, entry: Entry, orders: Sequence[Order] | None = None) -> list[RunKey]:
        return [key for order in orders or self.orders for key in self._keys.get((entry, order.name), ())]

    def finished(self, entry: Entry, orders: Sequence[Order] | None = None) -> list[Outcome]:
        return [self.outcomes[key] for key in self.keys(entry, orders) if key in self.outcomes]

    def seeds(self, entry: Entry, orders: Sequence[Order]) -> list[int]:
        """The seeds planned for every one of these orders."""
        return sorted(set.intersection(*({key.seed for key in self.keys(entry, [order])} for order in orders)))

    def measure(self, name: str) -> Measure:
        return lambda key: self.outcomes[key].measures.get(name) if key in self.outcomes else None

    def by_seed(self, entry: Entry, orders: Sequence[Order], measure: Measure) -> dict[int, float]:
        """Each seed's mean over the orders. A seed that lacks one is left out, since orders differ in difficulty."""
        means = {}
        for seed in self.seeds(entry, orders):
            values = [value for order in orders if (value := measure(RunKey(entry, order.name, seed))) is not None]
            if len(values) == len(orders):
                means[seed] = fmean(values)
        return means

    def cell(self, entry: Entry, orders: Sequence[Order], measure: Measure, decimals: int = 2) -> Cell:
        values, planned = self.by_seed(entry, orders, measure).values(), len(self.seeds(entry, orders))
        spread = Spread.of(values)
        seeds = (len(values), planned) if planned else None
        return Cell(rounded(spread.mean, decimals), rounded(spread.sd, decimals), seeds)

    def _describe(self, entry: Entry, shared: bool) -> str:
        models, sizes = (set(values) for values in zip(*self.blocks, strict=True))
        parts = [(entry.model, models), (f"{entry.samples} samples per task", sizes)]
        return ", ".join(text for text, values in parts if (len(values) == 1) == shared)


def order_title(order: Order) -> str:
    return order.name if order.name.lower().startswith("order") else f"Order-{order.name}"


def size_of(samples: str) -> float:
    return math.inf if samples == "all" else int(samples)


def find_panels(slots: list[Slot], outcomes: Mapping[RunKey, Outcome]) -> list[Panel]:
    """One for each sample size and model, numbered in that order as in the paper; then those that grids name."""
    named = group_by((slot for slot in slots if slot.table), lambda slot: str(slot.table))
    plain = group_by((slot for slot in slots if not slot.table), lambda slot: (slot.entry.samples, slot.entry.model))
    models = list(dict.fromkeys(model for _, model in plain))
    blocks = sorted(plain, key=lambda block: (size_of(block[0]), models.index(block[1])))
    free_numbers = (str(number) for number in count(1) if str(number) not in named)
    labelled = {next(free_numbers): plain[block] for block in blocks} | named
    panels: dict[str, Panel] = {}
    for label in sorted(labelled, key=lambda label: int(label) if label.isdecimal() else math.inf):
        # An underscore parts a table's name from its companions', and file systems may ignore case.
        stem = slug(label.replace("_", "-")).lower()
        name = f"table{stem}" if stem.isdecimal() else f"table-{stem}"
        name = f"{name}-{digest(label)}" if name in panels else name
        panels[name] = Panel(label, name, labelled[label], outcomes)
    return list(panels.values())


def group_by(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)
