"""Scores stored answers by their task's metric, and keeps each row's score beside them."""

import math
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np

from pipeline_lib.data.answers import as_labels
from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.errors import UserError
from pipeline_lib.files import write_text
from pipeline_lib.scoring.metrics import METRICS, REVISION, row_scores
from pipeline_lib.scoring.predictions import read_answers
from pipeline_lib.spec.records import EvaluationRecord, RowScores, Score
from pipeline_lib.spec.stages import Evaluation, Scoring
from pipeline_lib.spec.task import Task


class MetricScore(Score):
    """A record's counts, with the figure on which tables rest."""

    metric: str
    score: float
    standard_error: float | None
    scoring: Scoring


class RowValues(NamedTuple):
    rows: np.ndarray
    """Their places in the source file."""
    scores: np.ndarray


def metric_scores(evaluation: Evaluation, record: EvaluationRecord) -> list[MetricScore]:
    """Scores whatever has not been. A task is left out if that would need answers or rows that are gone."""
    scorings = {(scoring.task, scoring.cue): scoring for scoring in evaluation.scorings}
    found = []
    for counts in record.scores:
        scoring, values = scorings[counts.task, counts.cue], None
        if (mean := counts.accuracy) is None:
            if (rows := written_scores(scoring, counts, scoring.metric)) is None:
                continue
            mean, values = fmean(rows.scores), rows.scores
        error = _standard_error(mean, counts.rows, None if METRICS[scoring.metric].is_binary else values)
        found.append(
            MetricScore.model_construct(
                **vars(counts), metric=scoring.metric, score=mean, standard_error=error, scoring=scoring
            )
        )
    return found


def _standard_error(mean: float, rows: int, graded: Sequence[float] | None) -> float | None:
    if graded is None:
        return math.sqrt(mean * (100 - mean) / rows)
    return stdev(graded) / math.sqrt(rows) if rows > 1 else None


def row_values(score: MetricScore) -> RowValues | None:
    """The score of each row, if it is still known."""
    if score.is_written:
        kept = written_scores(score.scoring, score, score.metric)
        return RowValues(np.array(kept.test_rows, np.int32), np.array(kept.scores, np.float32)) if kept else None
    if (answers := read_answers(score)) is None:
        return None
    # A grid has millions of answers, but few distinct ones.
    wanted, given = (answers[name].combine_chunks().dictionary_encode() for name in ("label", "prediction"))
    places = {label: place for place, label in enumerate(wanted.dictionary.to_pylist())}
    spelt = as_labels(Task(name=score.task, header="", labels=tuple(places)), given.dictionary.to_pylist())
    are_right = np.array([places.get(label, -1) for label in spelt])[given.indices] == wanted.indices.to_numpy()
    return RowValues(answers["test_row"].to_numpy().astype(np.int32), are_right * np.float32(100))


def read_rows(scoring: Scoring) -> ExampleSet | None:
    """None if they have been erased, or are damaged until the next run."""
    with suppress(UserError):
        return ExampleSet.read(scoring.rows)
    return None


def written_scores(scoring: Scoring, counts: Score, metric: str) -> RowScores | None:
    file, kept = RowScores.file_beside(counts.predictions, metric), None
    with suppress(UserError):  # none yet, or a damaged one
        kept = RowScores.read(file)
    if kept and kept.weights_sha256 != counts.weights_sha256:
        kept = None
    if (kept and kept.revision == REVISION) or (answers := read_answers(counts)) is None:
        return kept
    if (rows := read_rows(scoring)) is None:
        return kept
    scored = RowScores(
        revision=REVISION,
        weights_sha256=counts.weights_sha256,
        test_rows=answers["test_row"].to_pylist(),
        scores=tuple(row_scores(metric, rows, answers["prediction"].to_pylist())),
    )
    write_text(file, scored.model_dump_json())
    return scored
