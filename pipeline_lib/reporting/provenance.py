"""Where each number came from: `runs.csv`, and the page's account of each row."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pipeline_lib.analysis.cost import cost_of
from pipeline_lib.analysis.outcomes import Outcome
from pipeline_lib.analysis.results import Result
from pipeline_lib.analysis.slots import Entry, RunKey
from pipeline_lib.reporting.measures import CUE_METRICS, METRICS
from pipeline_lib.reporting.panel import Panel, group_by
from pipeline_lib.reporting.plain import csv_text
from pipeline_lib.reporting.record_tables import COSTS
from pipeline_lib.reporting.table import rounded

_CONFUSIONS_SHOWN = 3


@dataclass(frozen=True)
class Account:
    """The provenance of one row."""

    anchor: str
    label: str
    facts: dict[str, list[str]]
    """Each with all the values that it has among the row's runs."""
    runs: list[tuple[str, int, str, str]]
    """Order, seed, final average or progress, and the last checkpoint."""
    data: list[tuple[str, str, str]]
    """Task, and the hashes of its training and scored files."""


def runs_csv(results: Mapping[RunKey, Result], outcomes: Mapping[RunKey, Outcome]) -> str:
    """One row for each planned run, finished or not."""
    rows = []
    for key, result in results.items():
        values = (outcomes[key].measures if key in outcomes else {}) | cost_of(result)
        rows.append(
            {"model": key.entry.model, "method": key.entry.method, "samples": key.entry.samples}
            | {"order": key.order, "seed": key.seed, "status": _status(result)}
            | {name: getattr(key.entry, name) for name in Entry._field_defaults}
            | {"ranked": " ".join(score.task for score in result.final_scores if score.is_ranked)}
            | {name: values.get(name) for name in (*METRICS, *CUE_METRICS, *COSTS)}
            | {name: "; ".join(found) for name, found in _facts([result]).items()}
            | {"tasks": " ".join(result.run.tasks), "checkpoint": result.run.stages[-1].checkpoint}
            | {"data": json.dumps({task: hashes for task, *hashes in _data([result])}, ensure_ascii=False)}
        )
    return csv_text([list(rows[0]), *(list(row.values()) for row in rows)])


def account_of(panel: Panel, entry: Entry, results: Mapping[RunKey, Result]) -> Account:
    own = {key: results[key] for key in panel.keys(entry)}
    final = panel.measure("final_average")
    runs = [
        (
            key.order,
            key.seed,
            _final(rounded(final(key), panel.decimals), _status(result)),
            str(result.run.stages[-1].checkpoint),
        )
        for key, result in own.items()
    ]
    facts = {"model": [entry.model], "samples": [entry.samples]} | _facts(own.values())
    return Account(panel.anchor(entry), panel.label(entry), facts, runs, _data(own.values()))


def confusions_of(results: Iterable[Result]) -> dict[str, list[tuple[str, str, float]]]:
    """Each task's commonest wrong answers after the last stage, as label, answer and percent of the scored rows."""
    labelled = (score for result in results for score in result.final_scores if not score.is_written)
    scores = group_by(labelled, lambda score: score.task)
    commonest = {}
    for task, found in scores.items():
        counts: Counter[tuple[str, str]] = Counter()
        for score in found:
            counts.update({(label, answer): count for label, answer, count in score.confusions})
        rows = sum(score.rows for score in found)
        commonest[task] = [(*pair, 100 * count / rows) for pair, count in counts.most_common(_CONFUSIONS_SHOWN)]
    return commonest


def _final(average: str, status: str) -> str:
    return average if status == "finished" else f"{average} ({status})" if average else status


def _status(result: Result) -> str:
    run = result.run
    scores = ((stage, score) for stage, record in result.evaluations.items() for score in record.scores)
    collapsed = [score.task for stage, score in scores if result.has_collapsed(stage, score)]
    if len(result.evaluations) == len(run.evaluations):
        if not result.finished:
            return "trained, but not scored on the tasks whose rows were erased"
        return f"finished, but collapsed on {', '.join(collapsed)}" if collapsed else "finished"
    return (
        f"unfinished: {len(result.stages)} of {len(run.stages)} stages trained, "
        f"{len(result.evaluations)} of {len(run.evaluations)} scored"
    )


def _facts(results: Iterable[Result]) -> dict[str, list[str]]:
    results = list(results)
    stages = [stage for result in results for stage in result.stages.values()]
    machines = [machine for result in results for machine in result.machines]
    versions = dict.fromkeys(tuple(machine.versions.items()) for machine in machines)
    facts: dict[str, Iterable[object]] = {
        "model_revision": (stage.model_revision for stage in stages),
        "batch_size": (result.run.method_config.train.batch_size for result in results),
        "learning_rate": (stage.learning_rate for stage in stages),
        "precision": (machine.precision for machine in machines),
        "devices": (f"{machine.ranks} × {machine.device}" for machine in machines),
        "versions": (", ".join(map(" ".join, libraries)) for libraries in versions),
        "settings_id": (result.settings_id for result in results),
        "settings": (json.dumps(result.settings, ensure_ascii=False) for result in results),
    }
    return {name: [str(value) for value in dict.fromkeys(values)] for name, values in facts.items()}


def _data(results: Iterable[Result]) -> list[tuple[str, str, str]]:
    hashes: dict[tuple[str, str, str], None] = {}
    for result in results:
        for score in result.final_scores:
            learnt = result.training_rows.get(score.task)
            hashes[score.task, learnt.origin.content_id if learnt else "", score.origin.content_id] = None
    return list(hashes)
