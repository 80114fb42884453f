"""An interval for the difference between two methods that covers the choice of scored rows as well as of seeds.

Seeds and rows are crossed, as readers and cases are in the method of Obuchowski and Rockette. The spread of the seeds'
differences misses what the same rows add to every seed alike, which is the covariance between seeds.
"""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, variance

import numpy as np

from pipeline_lib.analysis.outcomes import Outcome

Pairs = Sequence[tuple[Outcome, Outcome]]
"""One seed's runs of the two methods, order by order."""
_Parts = dict[str, list[tuple[np.ndarray, np.ndarray]]]


def interval_over_rows(seeds: Sequence[Pairs], confidence: float) -> tuple[float, float] | None:
    """Of the difference in the final average. None unless both methods' scores of the very same rows are known."""
    if not seeds or not all(_share_rows(*pair) for pairs in seeds for pair in pairs):
        return None
    count, parts = len(seeds), [_row_parts(pairs) for pairs in seeds]
    differences = [
        fmean(a.measures["final_average"] - b.measures["final_average"] for a, b in pairs) for pairs in seeds
    ]
    total = of_rows = _variance(parts) / count**2
    freedom = np.inf
    if count > 1:
        of_seeds = variance(differences) / count
        covariance = (of_rows * count**2 - sum(_variance([own]) for own in parts)) / (count * (count - 1))
        # A few seeds may agree by luck, but the error is never less than the rows alone give.
        total = max(of_seeds + max(covariance, 0), of_rows)
        freedom = (count - 1) * (total / of_seeds) ** 2 if of_seeds else np.inf  # Hillis's, for that method
    if total < 1e-12:
        return None

    from scipy.special import stdtrit

    reach = float(stdtrit(min(freedom, 1e6), (1 + confidence) / 2) * np.sqrt(total))
    return fmean(differences) - reach, fmean(differences) + reach


def _share_rows(ours: Outcome, theirs: Outcome) -> bool:
    if not ours.by_row or ours.by_row.keys() != theirs.by_row.keys():
        return False
    return all(np.array_equal(values.rows, theirs.by_row[task].rows) for task, values in ours.by_row.items())


def _row_parts(pairs: Pairs) -> _Parts:
    """By task, the rows and how far each moves the seed's difference."""
    parts: _Parts = defaultdict(list)
    for ours, theirs in pairs:
        for (task, (rows, scores)), weight in zip(ours.by_row.items(), ours.weights, strict=True):
            gaps, size = scores.astype(float) - theirs.by_row[task].scores, len(rows)
            parts[task].append((rows, (gaps - gaps.mean()) * weight / len(pairs) / np.sqrt(size * max(size - 1, 1))))
    return parts


def _variance(parts: Sequence[_Parts]) -> float:
    """Of the sum of these seeds' differences, were the rows drawn anew. A row that recurs is drawn once."""
    total = 0.0
    for task in dict.fromkeys(task for own in parts for task in own):
        rows, moves = zip(*(part for own in parts for part in own.get(task, ())), strict=True)
        total += np.square(np.bincount(np.concatenate(rows), np.concatenate(moves))).sum()
    return total
