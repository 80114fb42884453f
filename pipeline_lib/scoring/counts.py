"""What can be counted in a task's answers whatever its metric. It goes into the evaluation's record."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from pipeline_lib.data.answers import as_labels
from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.scoring.metrics import row_scores

CALIBRATION_BINS = 15
_CONFUSIONS_KEPT = 5


def count_answers(rows: ExampleSet, answers: Sequence[str], confidences: Sequence[float | None]) -> dict[str, Any]:
    """Fields of a `Score`. Those of a written task hold none of its texts, so they may outlive its rows."""
    task = rows.task
    are_right = [score > 0 for score in row_scores("exact_match" if task.is_written else "accuracy", rows, answers)]
    given = [answer.strip() for answer in answers] if task.is_written else as_labels(task, answers)
    wrong = Counter(
        (example.label, answer)
        for example, answer, is_right in zip(rows.examples, given, are_right, strict=True)
        if not (is_right or task.is_written)
    )
    labels, known = set(task.labels), [confidence for confidence in confidences if confidence is not None]
    return {
        "rows": len(answers),
        "correct": sum(are_right),
        "off_label": given.count("") if task.is_written else sum(answer not in labels for answer in given),
        "distinct_answers": len(set(given)),
        "confusions": tuple((*pair, count) for pair, count in wrong.most_common(_CONFUSIONS_KEPT)),
        "is_written": task.is_written,
        "is_ranked": bool(known),
        "overconfidence": _overconfidence(known, are_right) if known else (),
    }


def _overconfidence(confidences: Sequence[float], are_right: Sequence[bool]) -> tuple[float, ...]:
    bins = [0.0] * CALIBRATION_BINS
    for confidence, is_right in zip(confidences, are_right, strict=True):
        bins[min(int(confidence * CALIBRATION_BINS), CALIBRATION_BINS - 1)] += confidence - is_right
    return tuple(round(gap, 6) for gap in bins)
