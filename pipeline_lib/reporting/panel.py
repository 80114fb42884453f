"""Sorts runs into panels. A panel is the runs behind one numbered table and its companions."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from statistics import fmean
from typing import TypeVar

from pipeline_lib.analysis.outcomes import Outcome
from pipeline_lib.analysis.slots import GROWING, Entry, Order, RunKey, Slot
from pipeline_lib.analysis.statistics import Spread
from pipeline_lib.reporting.table import Cell, rounded
from pipeline_lib.spec.identity import digest, slug

STANDARD, LONG, OWN = "Standard CL benchmark", "Long sequence benchmark", "Own orders"
BENCHMARKS = dict.fromkeys("123", STANDARD) | dict.fromkeys("456", LONG)
BENCHMARKS |= {"superni-1": "SuperNI", "superni-2": "SuperNI", "trace-1": "TRACE", "trace-2": "TRACE"}
BENCHMARKS |= {"banking77": "Banking77"}

Measure = Callable[[RunKey], float | None]
_Item = TypeVar("_Item")
_Key = TypeVar("_Key")


class Panel:
    def __init__(
        self, label: str, name: str, slots: list[Slot], outcomes: Mapping[RunKey, Outcome], decimals: int = 2
    ) -> None:
        self.title = f"Table {label}"
        self.name, self.decimals = name, decimals
        self.slots = {slot.key: slot for slot in slots}
        self.outcomes = {key: outcomes[key] for key in self.slots if key in outcomes}
        self.titles = {slot.entry: slot.title for slot in slots}
        self.method_names = {slot.entry: slot.method_name for slot in slots}
        self.blocks = group_by(self.titles, lambda entry: entry._replace(method=""))
        self.entries = [entry for block in self.blocks.values() for entry in block]
        orders = dict.fromkeys(slot.order for slot in slots)
        self.benchmarks = group_by(orders, lambda order: BENCHMARKS.get(order.paper_number, OWN))
        self.orders = [order for orders in self.benchmarks.values() for order in orders]
        self._keys = group_by(self.slots, lambda key: (key.entry, key.order))
        self.measured = {name for outcome in self.outcomes.values() for name in outcome.measures}
        self.grows = all(entry.scenario == GROWING for entry in self.entries)
        metrics = {row.metric for outcome in self.outcomes.values() for row in outcome.final_rows}
        self.quantity, self.unit = ("accuracy", "%") if metrics == {"accuracy"} else ("score", "0 to 100")

    @property
    def axis_title(self) -> str:
        return f"{self.quantity.capitalize()} ({self.unit})"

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

    def repeats(self, entry: Entry, orders: Sequence[Order]) -> dict[int, list[RunKey]]:
        """The planned passes through all these orders: one for each seed that they share.

        Where each order has seeds of its own instead, a pass takes the next seed of each, and goes by the first.
        """
        keys = [sorted(self.keys(entry, [order])) for order in orders]
        seeds = [{key.seed for key in own} for own in keys]
        if len(set.union(*seeds)) == len(orders) * min(map(len, seeds)) == sum(map(len, seeds)):
            return {repeat[0].seed: list(repeat) for repeat in zip(*keys, strict=True)}
        return {
            seed: [RunKey(entry, order.name, seed) for order in orders] for seed in sorted(set.intersection(*seeds))
        }

    def measure(self, name: str) -> Measure:
        return lambda key: self.outcomes[key].measures.get(name) if key in self.outcomes else None

    def by_seed(self, entry: Entry, orders: Sequence[Order], measure: Measure) -> dict[int, float]:
        """Each seed's mean over the orders. A seed that lacks one is left out, since orders differ in difficulty."""
        means = {}
        for seed, keys in self.repeats(entry, orders).items():
            values = [value for key in keys if (value := measure(key)) is not None]
            if len(values) == len(orders):
                means[seed] = fmean(values)
        return means

    def cell(self, entry: Entry, orders: Sequence[Order], measure: Measure, decimals: int | None = None) -> Cell:
        values, planned = self.by_seed(entry, orders, measure).values(), len(self.repeats(entry, orders))
        spread, decimals = Spread.of(values), self.decimals if decimals is None else decimals
        seeds = (len(values), planned) if planned else None
        return Cell(rounded(spread.mean, decimals), rounded(spread.sd, decimals), seeds)

    def _describe(self, entry: Entry, shared: bool) -> str:
        variants = zip(*map(_setting, self.blocks), strict=True)
        parts = zip(_setting(entry), variants, strict=True)
        return ", ".join(text for text, values in parts if text and (len(set(values)) == 1) == shared)


def _setting(entry: Entry) -> tuple[str, ...]:
    return (
        entry.model,
        f"{entry.samples} samples per {entry.samples_per}",
        "class-incremental" if entry.scenario == GROWING else "",
        {"generate": "labels generated", "rank": "labels ranked"}.get(entry.answers, ""),
    )


def order_title(order: Order) -> str:
    is_title = order.name.lower().startswith("order") or (
        order.name == order.paper_number and not order.name.isdecimal()
    )
    return order.name if is_title else f"Order-{order.name}"


def size_of(samples: str) -> float:
    return math.inf if samples == "all" else int(samples)


def find_panels(slots: list[Slot], outcomes: Mapping[RunKey, Outcome], decimals: int = 2) -> list[Panel]:
    """One for each sample size, model and scenario, numbered in that order; then those that grids name."""
    named = group_by((slot for slot in slots if slot.table), lambda slot: str(slot.table))
    unnamed = (slot for slot in slots if not slot.table)
    plain = group_by(unnamed, lambda slot: (slot.entry.samples, slot.entry.model, slot.entry.scenario))
    models = list(dict.fromkeys(model for _, model, _ in plain))
    blocks = sorted(plain, key=lambda block: (size_of(block[0]), models.index(block[1])))
    free_numbers = (str(number) for number in count(1) if str(number) not in named)
    labelled = {next(free_numbers): plain[block] for block in blocks} | named
    panels: dict[str, Panel] = {}
    for label in sorted(labelled, key=lambda label: int(label) if label.isdecimal() else math.inf):
        # An underscore parts a table's name from its companions', and file systems may ignore case.
        stem = slug(label.replace("_", "-")).lower()
        name = f"table{stem}" if stem.isdecimal() else f"table-{stem}"
        name = f"{name}-{digest(label)}" if name in panels else name
        panels[name] = Panel(label, name, labelled[label], outcomes, decimals)
    return list(panels.values())


def group_by(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)
