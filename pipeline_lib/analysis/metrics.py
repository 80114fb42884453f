"""Continual-learning metrics of one run, in percent. docs/metrics.md defines them."""

import math

import numpy as np


def matrix_metrics(accuracy: np.ndarray) -> dict[str, float]:
    """`accuracy[i, j]` is task j's after stage i. A metric that needs an unscored entry, given as NaN, is NaN."""
    final, learnt = accuracy[-1], accuracy.diagonal()
    old_tasks = range(len(accuracy) - 1)
    return {
        "final_average": final.mean(),
        "average_over_stages": _mean([row[: stage + 1].mean() for stage, row in enumerate(accuracy)]),
        "learning_accuracy": learnt.mean(),
        "backward_transfer": _mean([final[task] - learnt[task] for task in old_tasks]),
        "forgetting": _mean([accuracy[task:-1, task].max() - final[task] for task in old_tasks]),
    }


def forgetting_by_stage(accuracy: np.ndarray) -> np.ndarray:
    """The forgetting that the run would show, had it ended at each stage; none at the first."""
    later = [matrix_metrics(accuracy[:stages, :stages])["forgetting"] for stages in range(2, len(accuracy) + 1)]
    return np.array([0.0, *later])


def _mean(values: list[float]) -> float:
    return sum(values) / len(values) if values else math.nan
