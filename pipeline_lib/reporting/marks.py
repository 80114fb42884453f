"""What a reader must know before comparing rows: privileges, departures from the benchmark, and missing runs."""

from collections.abc import Iterable, Iterator
from itertools import count, product
from string import ascii_lowercase
from typing import Any

from pipeline_lib.analysis.outcomes import Outcome
from pipeline_lib.analysis.slots import Entry
from pipeline_lib.reporting.panel import Panel, group_by, order_title
from pipeline_lib.reporting.table import Cell, Mark, TableRow
from pipeline_lib.storage.inventory import SUPERSEDED
from pipeline_lib.storage.readable import AWAITS_RANKING

TASK_ID = Mark("†", "Is given the task identity at test time.")
COLLAPSED = Mark(
    "!",
    "A run collapsed: right after learning a task, nearly all its answers were empty or no label, or all were alike. "
    "runs.csv says which.",
)
STORES_EXAMPLES = Mark("‡", "Stores examples of earlier tasks.")
READS_INSTRUCTION = Mark("¶", "Its router reads the instruction, which names the task.")


class RowMaker:
    """Makes a panel's rows, so that every table built on it carries the same marks."""

    def __init__(self, panel: Panel) -> None:
        self.panel = panel
        precisions = {outcome.conditions.precision for outcome in panel.outcomes.values()}
        remarks = {entry: _remarks(panel.finished(entry), len(precisions) > 1) for entry in panel.entries}
        holders = [found for found in remarks.values() if found]
        letters = _letters()
        signs = {
            remark: "" if all(remark in found for found in holders) else next(letters)
            for remark in dict.fromkeys(remark for found in holders for remark in found)
        }
        self.marks = {
            entry: _privileges(panel, entry)
            + _collapses(panel, entry)
            + [Mark(signs[remark], remark) for remark in found]
            for entry, found in remarks.items()
        }

    def __call__(self, entry: Entry, cells: list[Cell], orders: str = "", task: str = "") -> TableRow:
        panel = self.panel
        section = ", ".join(filter(None, (panel.section(entry), task, orders)))
        keys = block_keys(panel, entry) | {name: text for name, text in (("Orders", orders), ("Task", task)) if text}
        return TableRow(panel.titles[entry], cells, section, self.marks[entry], keys, panel.anchor(entry))

    def legend(self, entry: Entry, name: str, runs: int, planned: int) -> str:
        """An entry's name in a figure, with its signs and any shortfall of runs."""
        signs = self(entry, []).signs
        return name + f" [{signs}]" * bool(signs) + f" ({runs}/{planned} runs)" * (runs < planned)


def block_keys(panel: Panel, entry: Entry) -> dict[str, str]:
    """The columns in which a CSV says what an entry's block is. A setting that no block changes goes unsaid."""
    changed = [
        name for name, usual in Entry._field_defaults.items() if any(getattr(it, name) != usual for it in panel.blocks)
    ]
    return {name.replace("_", " ").capitalize(): getattr(entry, name) for name in ("model", "samples", *changed)}


def missing_runs(panel: Panel) -> list[str]:
    """A note that names every unfinished run, if there is one."""
    named = []
    for entry in panel.entries:
        missing = group_by((key for key in panel.keys(entry) if key not in panel.outcomes), lambda key: key.order)
        places = [
            f"{order_title(order)} {listing('seed', (key.seed for key in missing[order.name]))}"
            for order in panel.orders
            if order.name in missing
        ]
        if places:
            whole = len(places) > 1 and not panel.finished(entry)
            named.append(f"{panel.label(entry)} ({'every run' if whole else '; '.join(places)})")
    planned = len(panel.slots)
    return [f"Missing {planned - len(panel.outcomes)} of {planned} runs: {', '.join(named)}."] if named else []


def mixed_budgets(panel: Panel) -> list[str]:
    """A note if methods that stand side by side had different numbers of updates."""
    trained = {key: it for key, it in panel.outcomes.items() if it.conditions.updates and not it.conditions.joint}
    rivals = group_by(trained, lambda key: (key.entry._replace(method=""), key.order, key.seed)).values()
    is_mixed = any(len({_budget(trained[key]) for key in keys}) > 1 for keys in rivals)
    return ["These methods did not all get the same number of updates."] * is_mixed


def listing(noun: str, items: Iterable[object]) -> str:
    names = [str(item) for item in items]
    return f"{noun}{'s' * (len(names) > 1)} {', '.join(names)}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _privileges(panel: Panel, entry: Entry) -> list[Mark]:
    slots = [panel.slots[key] for key in panel.keys(entry)]
    held = {
        TASK_ID: any(slot.needs_task_id for slot in slots),
        STORES_EXAMPLES: any(slot.stores_examples for slot in slots),
        READS_INSTRUCTION: any(outcome.conditions.router_reads_instruction for outcome in panel.finished(entry)),
    }
    return [mark for mark, holds in held.items() if holds]


def _collapses(panel: Panel, entry: Entry) -> list[Mark]:
    has_collapsed = any(outcome.collapsed_on for outcome in panel.finished(entry))
    return [COLLAPSED] * has_collapsed


def _remarks(outcomes: list[Outcome], precisions_differ: bool) -> list[str]:
    remarks = list(dict.fromkeys(remark for outcome in outcomes for remark in _conditions(outcome)))
    if substitutes := sorted({row.task for outcome in outcomes for row in outcome.final_rows if row.substitute}):
        remarks.append(f"Substitute data, not the benchmark's own splits: {', '.join(substitutes)}.")
    drawn = [row for outcome in outcomes for row in outcome.final_rows if row.train_rows and row.samples != "all"]
    if short := sorted({f"{row.task} {row.train_rows}" for row in drawn if _is_short(row)}):
        remarks.append(f"Tasks with fewer training rows than were asked for: {', '.join(short)}.")
    rows = [row for outcome in outcomes for row in outcome.final_rows if row.rows_seen]
    if unseen := sorted(
        {f"{row.task} {row.rows_seen} of {row.train_rows}" for row in rows if row.rows_seen < row.train_rows}
    ):
        remarks.append(f"The updates met only some of the training rows: {', '.join(unseen)}.")
    if ranked := _ranked_unasked(outcomes):
        remarks.append(ranked)
    if precisions_differ and outcomes:
        remarks.append(f"Run in {' and '.join(sorted({outcome.conditions.precision for outcome in outcomes}))}.")
    if len({outcome.conditions.settings_id for outcome in outcomes}) > 1:
        remarks.append("Settings differ between the runs of one row.")
    return remarks


def _ranked_unasked(outcomes: list[Outcome]) -> str:
    """Where the config says how labels are answered, headings do."""
    tasks = {row.task: row.ranked for it in outcomes for row in it.final_rows if row.answers != "rank"}
    if not any(tasks.values()):
        return ""
    where = "" if all(tasks.values()) else f" for {', '.join(sorted(task for task in tasks if tasks[task]))}"
    return f"Labels were ranked, not generated{where}."


def _is_short(row: Any) -> bool:
    return row.samples_per == "task" and row.train_rows < int(row.samples)


def _conditions(outcome: Outcome) -> Iterator[str]:
    run = outcome.conditions
    if run.updates is None:
        yield "The number of updates is unknown, since the checkpoint is gone."
    elif run.updates == 0:
        yield "Not trained."
    elif run.joint:
        yield f"Trained on all tasks at once: {counted(run.updates, 'update')} in all, batch {run.batch_size}."
    else:
        fewest, most = _budget(outcome)
        yield f"{f'{fewest} to ' * (fewest < most)}{counted(most, 'update')} per task, batch {run.batch_size}."
    if run.schedule:
        yield f"Learning rate: {run.schedule}."
    if run.after_erasure:
        yield "Trained after the texts that it kept of an earlier task were erased."
    if run.superseded:
        yield SUPERSEDED
    if run.awaits_ranking:
        yield AWAITS_RANKING
    if run.score_on == "validation":
        yield "Scored on validation rows, not on the test set."
    if run.score_on == "heldout":
        yield "Scored on held-out training rows, not on the test set."
    if run.test_samples:
        yield f"Scored on at most {counted(run.test_samples, 'row')} per task."
    if run.cue_share is not None:
        yield f"A cue word agrees with the label in {100 * run.cue_share:g}% of the training rows."


def _budget(outcome: Outcome) -> tuple[int, int]:
    """The fewest and the most updates that a task got."""
    updates = [row.task_updates for row in outcome.final_rows if row.task_updates] or [outcome.conditions.updates]
    return min(updates), max(updates)


def _letters() -> Iterator[str]:
    return ("".join(letters) for length in count(1) for letters in product(ascii_lowercase, repeat=length))
