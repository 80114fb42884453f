"""Continual-learning metrics of one run, on a scale of 0 to 100. docs/metrics.md defines them."""

import math
from collections.abc import Sequence

import numpy as np

from pipeline_lib.spec.records import Score


def matrix_metrics(scores: np.ndarray, weights: np.ndarray | None = None) -> dict[str, float]:
    """`scores[i, j]` is task j's after stage i. A metric that needs an unscored entry, given as NaN, is NaN."""
    final, learnt, averages = scores[-1], scores.diagonal(), average_by_stage(scores, weights)
    old_tasks = range(len(scores) - 1)
    return {
        "final_average": averages[-1],
        "average_over_stages": averages.mean(),
        "learning_accuracy": learnt.mean(),
        "backward_transfer": _mean([final[task] - learnt[task] for task in old_tasks]),
        "forgetting": _mean([scores[task:-1, task].max() - final[task] for task in old_tasks]),
    }


def average_by_stage(scores: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The average over the tasks so far, after each stage."""
    weights = np.ones(len(scores)) if weights is None else weights
    return np.tril(scores) @ weights / weights.cumsum()


def forgetting_by_stage(scores: np.ndarray) -> np.ndarray:
    """The forgetting that the run would show, had it ended at each stage; none at the first."""
    later = [matrix_metrics(scores[:stages, :stages])["forgetting"] for stages in range(2, len(scores) + 1)]
    return np.array([0.0, *later])


def calibration_error(scores: Sequence[Score]) -> float | None:
    """The expected calibration error of all the ranked answers among these, taken together."""
    if not (ranked := [score for score in scores if score.overconfidence]):
        return None
    bins = zip(*(score.overconfidence for score in ranked), strict=True)
    return round(100 * sum(abs(sum(gaps)) for gaps in bins) / sum(score.rows for score in ranked), 4)


def _mean(values: list[float]) -> float:
    return sum(values) / len(values) if values else math.nan
