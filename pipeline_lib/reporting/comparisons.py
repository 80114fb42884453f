"""The tables that test each method against its reference."""

from statistics import fmean

from pipeline_lib.analysis.paired_rows import Pairs, interval_over_rows
from pipeline_lib.analysis.slots import Entry, Order
from pipeline_lib.analysis.statistics import FEWEST_SEEDS, Comparison, compare, holm
from pipeline_lib.reporting.marks import RowMaker, counted
from pipeline_lib.reporting.measures import CUE_METRICS, METRICS, applies
from pipeline_lib.reporting.panel import Panel, group_by
from pipeline_lib.reporting.panel_tables import panel_table, sections
from pipeline_lib.reporting.table import Cell, Column, Mark, Table, rounded
from pipeline_lib.spec.report_settings import ReportSettings

_TESTED = {
    "final_average": ("statistics", "final average {}"),
    "forgetting": ("forgetting_statistics", "forgetting"),
    "cue_gap": ("cue_statistics", "the cue gap"),
}
_TOO_NARROW = Mark(
    "≈", f"With fewer than {FEWEST_SEEDS} seeds the interval over rows is too narrow. With one it covers only the rows."
)


def statistics_table(panel: Panel, settings: ReportSettings, name: str = "final_average") -> Table:
    row, rows, comparisons, over_rows = RowMaker(panel), [], [], []
    for heading, orders, block in sections(panel):
        entries = [entry for entry in block if applies(panel, entry, orders, name)]
        for entry in entries:
            if (reference := _reference(panel, entry, entries, settings.reference)) == entry:
                continue
            planned, seeds = _paired_seeds(panel, entry, reference, orders, name)
            ours, theirs = (
                {seed: fmean(pair[side].measures[name] for pair in pairs) for seed, pairs in enumerate(seeds)}
                for side in (0, 1)
            )
            comparisons.append(found := compare(ours, theirs, settings.confidence))
            over_rows.append(interval_over_rows(seeds, settings.confidence) if name == "final_average" else None)
            difference = Cell(rounded(found.difference, panel.decimals), seeds=(found.seeds, planned))
            cells = [Cell(panel.titles[reference]), difference, *_ends(panel, found.interval)]
            rows.append(row(entry, cells, heading))
            if over_rows[-1] and found.seeds < FEWEST_SEEDS:
                rows[-1].marks = [*rows[-1].marks, _TOO_NARROW]
    corrected = holm([found.p for found in comparisons])
    for made, found, p, interval in zip(rows, comparisons, corrected, over_rows, strict=True):
        verdict = _verdict(found, p, 1 - settings.confidence, (METRICS | CUE_METRICS)[name].sign)
        made.cells += [Cell(_p_value(found.p)), Cell(_p_value(p)), Cell(verdict)]
        made.cells += _ends(panel, interval) if any(over_rows) else []

    level = f"{100 * settings.confidence:g}% interval"
    columns = [Column("Against", is_text=True), Column("Difference")]
    columns += [Column(end, f"{level} over seeds") for end in ("Low", "High")]
    columns += [Column("p"), Column("p (Holm)"), Column("Verdict", is_text=True)]
    if any(over_rows):
        columns += [
            Column(end, f"{level} over rows and seeds", csv_title=f"{end} with rows") for end in ("Low", "High")
        ]
    kind, quantity = _TESTED[name]
    table = panel_table(panel, kind, f"Difference in {quantity.format(panel.quantity)} (points)", columns, rows)
    table.is_telling = any(over_rows) or any(found.interval for found in comparisons)
    table.notes[:0] = [
        f"Paired t-test whose unit is the seed ({table.usual_seeds} unless a cell says otherwise): orders that share "
        "a seed share their data, so they are averaged first. The verdict follows Holm's correction for the table's "
        f"{counted(len(rows), 'comparison')}; the intervals are uncorrected. A claim needs {FEWEST_SEEDS} seeds.",
        *["The interval over rows and seeds also allows for the choice of scored rows."] * any(over_rows),
    ]
    return table


def _paired_seeds(
    panel: Panel, entry: Entry, reference: Entry, orders: list[Order], name: str
) -> tuple[int, list[Pairs]]:
    """How many seeds were planned for both, and the runs of those that have the measure on every order."""
    ours = [[key._replace(entry=reference) for key in keys] for keys in panel.repeats(entry, orders).values()]
    shared, measure = [keys for keys in ours if all(key in panel.slots for key in keys)], panel.measure(name)
    whole = [
        key
        for keys in shared
        if all(measure(key._replace(entry=side)) is not None for key in keys for side in (entry, reference))
        for key in keys
    ]
    return len({key.seed for keys in shared for key in keys}), [
        [(panel.outcomes[key._replace(entry=entry)], panel.outcomes[key]) for key in keys]
        for keys in group_by(whole, lambda key: key.seed).values()
    ]


def _ends(panel: Panel, interval: tuple[float, float] | None) -> list[Cell]:
    return [Cell(rounded(end, panel.decimals)) for end in interval or (None, None)]


def _reference(panel: Panel, entry: Entry, entries: list[Entry], chosen: str | None) -> Entry:
    """A name that several entries share means the unlabelled one, or else the first."""
    names = panel.method_names
    by_method = {names[other]: other for other in reversed(entries)} | {other.method: other for other in entries}
    host = names[entry].partition("+")[0] if "+" in names[entry] else None
    return next((by_method[name] for name in (chosen, host, "olora") if name in by_method), entries[0])


def _p_value(p: float | None) -> str:
    return "<0.0001" if p is not None and p < 0.0001 else rounded(p, 4)


def _verdict(comparison: Comparison, corrected: float | None, level: float, sign: int) -> str:
    if comparison.seeds < FEWEST_SEEDS or comparison.difference is None:
        return "too few seeds"
    if corrected is None:
        return "no spread to test"
    if corrected >= level:
        return "not significant"
    return "better" if sign * comparison.difference > 0 else "worse"
