"""The interval over rows and seeds, on simulated answers to shared rows."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from pipeline_lib.analysis.outcomes import Outcome
from pipeline_lib.analysis.paired_rows import interval_over_rows
from pipeline_lib.scoring.stored import RowValues

EXPERIMENTS, TASKS, ROWS = 1000, 4, 200
_FINAL_ROWS = [SimpleNamespace(scenario="task_incremental")] * TASKS


def outcome(scores, rows=None):
    """`scores` is by task and row."""
    rows = np.arange(scores.shape[1]) if rows is None else rows
    by_row = {str(task): RowValues(rows, own) for task, own in enumerate(scores)}
    return Outcome(_FINAL_ROWS[: len(scores)], np.empty(0), {"final_average": float(scores.mean())}, [], by_row=by_row)


def test_one_seed_gives_the_paired_interval_over_rows():
    ours, theirs = np.random.default_rng(0).uniform(0, 100, (2, 1, 50))
    expected = stats.norm.interval(0.9, (ours - theirs).mean(), stats.sem((ours - theirs)[0]))
    assert interval_over_rows([[(outcome(ours), outcome(theirs))]], 0.9) == pytest.approx(expected, rel=1e-4)


def test_runs_that_repeat_the_same_answers_add_no_certainty():
    pair = tuple(map(outcome, np.random.default_rng(0).uniform(0, 100, (2, 2, 50))))
    assert interval_over_rows([[pair] * 3] * 3, 0.95) == pytest.approx(interval_over_rows([[pair]], 0.95))


def test_other_rows_or_equal_answers_give_no_interval():
    ours, theirs = np.random.default_rng(0).uniform(0, 100, (2, 1, 50))
    assert interval_over_rows([[(outcome(ours), outcome(theirs, np.arange(1, 51)))]], 0.95) is None
    assert interval_over_rows([[(outcome(ours), outcome(ours))]] * 3, 0.95) is None


def simulated(random, luck, taste, file_rows):
    """Two equally good methods and three seeds. A run has its luck, and a method suits some rows in every run."""
    ease = 0.7 + random.normal(0, 1, (TASKS, file_rows)) + random.normal(0, taste, (2, TASKS, file_rows))
    for _ in range(3):
        rows = np.sort(random.permutation(file_rows)[:ROWS])
        right = ease[:, :, rows] + random.normal(0, luck, (2, 1, 1)) + random.normal(0, 0.5, (2, TASKS, ROWS)) > 0
        yield [tuple(outcome(100.0 * side, rows) for side in right)]


@pytest.mark.parametrize(
    ("luck", "taste", "file_rows"), [(0.04, 0.3, ROWS), (0.1, 0.3, ROWS), (0, 0.8, ROWS), (0.04, 0.3, 2 * ROWS)]
)
def test_about_95_percent_of_intervals_hold_the_true_difference(luck, taste, file_rows):
    random, intervals, differences = np.random.default_rng(0), [], []
    for _ in range(EXPERIMENTS):
        seeds = list(simulated(random, luck, taste, file_rows))
        intervals.append(interval_over_rows(seeds, 0.95))
        differences.append([a.measures["final_average"] - b.measures["final_average"] for [(a, b)] in seeds])
    (low, high), differences = np.transpose(intervals), np.array(differences)
    reach = stats.t.ppf(0.975, 2) * stats.sem(differences, axis=1)
    covered, by_seeds = np.mean((low <= 0) & (high >= 0)), np.mean(abs(differences.mean(axis=1)) <= reach)
    print(f"{covered=:.3f} ±{np.mean(high - low) / 2:.1f}; {by_seeds=:.3f} ±{reach.mean():.1f}")
    assert 0.91 < covered < 0.98
    assert luck or by_seeds < 0.9, "the simulation must be able to expose an interval that ignores the rows"
