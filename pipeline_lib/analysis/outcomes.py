"""What each finished run achieved, worked out from its rows of `scores.csv`."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from pipeline_lib.analysis.metrics import matrix_metrics
from pipeline_lib.analysis.row_scores import RowTable
from pipeline_lib.analysis.slots import GROWING, Entry, RunKey
from pipeline_lib.scoring.stored import RowValues

ALONE = "pertask"
"""The method whose scores are those of each task learnt alone."""


@dataclass(frozen=True)
class Outcome:
    final_rows: list[Any]
    """The last stage's rows of `scores.csv`, without a cue, in the order of learning."""
    scores: np.ndarray
    """By stage and task; NaN where not scored."""
    measures: dict[str, float]
    """Only those that the scores allow."""
    collapsed_on: list[str]
    """The tasks that it could not answer right after learning them."""
    monitored: dict[str, dict[int, float]] = field(default_factory=dict)
    """By task and stage. Stage 0 is the bare model."""
    by_row: dict[str, RowValues] = field(default_factory=dict)
    """The last stage's scores of single rows, by task. Empty unless every task has them."""

    @property
    def tasks(self) -> list[str]:
        return [row.task for row in self.final_rows]

    @property
    def weights(self) -> np.ndarray:
        return _weights(self.final_rows)

    @property
    def conditions(self) -> Any:
        """A row, for the columns that describe the whole run."""
        return self.final_rows[-1]


def find_outcomes(scores: pd.DataFrame, row_table: RowTable | None = None) -> dict[RunKey, Outcome]:
    """A run is finished once its last stage is scored on all its tasks."""
    runs = defaultdict(list)
    for row in scores.astype(object).where(scores.notna(), None).itertuples(index=False):
        runs[RunKey(Entry(*(getattr(row, name) for name in Entry._fields)), row.order, row.seed)].append(row)
    outcomes = {key: outcome for key, rows in runs.items() if (outcome := _outcome(rows, row_table or {}))}
    _add_forward_transfer(outcomes)
    return outcomes


def _outcome(rows: list[Any], row_table: RowTable) -> Outcome | None:
    stages = rows[0].stages
    matrix = np.full((stages, stages), np.nan)
    final, monitored = defaultdict(list), defaultdict[str, dict[int, float]](dict)
    for row in sorted(rows, key=lambda row: row.position):
        if row.monitor:
            monitored[row.task][row.stage] = row.score
            continue
        if row.cue == "absent":
            matrix[row.stage - 1, row.position - 1] = row.score
        if row.stage == stages:
            final[row.cue].append(row)
    plain = final["absent"]
    if len(plain) < stages:
        return None
    weights = _weights(plain)
    measures = matrix_metrics(matrix, weights) | _answer_measures(plain)
    if len(final["agreeing"]) == len(final["reversed"]) == stages:
        measures |= {f"cue_{cue}": weights @ [row.score for row in scored] for cue, scored in final.items()}
        measures["cue_gap"] = measures["cue_agreeing"] - measures["cue_reversed"]
    known = {name: float(value) for name, value in measures.items() if not math.isnan(value)}
    collapsed_on = [row.task for row in rows if row.collapsed]
    return Outcome(plain, matrix, known, collapsed_on, dict(monitored), _by_row(plain, row_table))


def _weights(final_rows: list[Any]) -> np.ndarray:
    """Tasks weigh the same, but the batches of one growing task weigh by their rows."""
    weights = np.array([row.rows if row.scenario == GROWING else 1 for row in final_rows])
    return weights / weights.sum()


def _answer_measures(rows: list[Any]) -> dict[str, float]:
    """Each is a mean over the tasks to which it applies."""
    generated = [row for row in rows if not row.ranked]
    shares = {
        "off_label": [100 * row.off_label / row.rows for row in rows if row.off_label is not None],
        "cut_off": [100 * row.cut_off / row.rows for row in generated if row.cut_off is not None],
        "calibration_error": [row.calibration_error for row in rows if row.calibration_error is not None],
    }
    if rows[-1].scenario == GROWING and shares["calibration_error"]:
        shares["calibration_error"] = [rows[-1].pooled_calibration_error]
    if all(row.routed_correctly is not None for row in rows):
        shares["router_accuracy"] = [100 * row.routed_correctly / row.rows for row in rows]
    return {name: fmean(values) for name, values in shares.items() if values}


def _by_row(final_rows: list[Any], row_table: RowTable) -> dict[str, RowValues]:
    found = {}
    for row in final_rows:
        values = row_table.get((row.model, row.method, row.samples, row.order, row.seed, row.task))
        # The file of rows may be another report's.
        if not (values and math.isclose(values.scores.mean(dtype=float), row.score, abs_tol=1e-3)):
            return {}
        found[row.task] = values
    return found


def _add_forward_transfer(outcomes: dict[RunKey, Outcome]) -> None:
    """Against the run that learnt the same rows of each task alone. Of several, the unlabelled or else the first."""

    def setting(key: RunKey) -> tuple[object, ...]:
        rows = outcomes[key].final_rows
        scored = tuple((row.score_on, row.test_samples, row.cue_share, row.metric, row.ranked) for row in rows)
        return key.entry._replace(method=""), key.order, key.seed, scored

    baselines = [key for key, outcome in outcomes.items() if outcome.conditions.method_name == ALONE]
    alone: dict[tuple[object, ...], RunKey] = {}
    for key in sorted(baselines, key=lambda key: key.entry.method != ALONE):
        alone.setdefault(setting(key), key)
    for key, outcome in outcomes.items():
        if key not in baselines and "learning_accuracy" in outcome.measures and (base := alone.get(setting(key))):
            outcome.measures["forward_transfer"] = float(np.mean(outcome.scores.diagonal() - outcomes[base].scores[-1]))
