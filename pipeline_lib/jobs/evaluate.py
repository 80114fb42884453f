"""The job that scores one checkpoint on all tasks so far."""

import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline_lib.data.answers import as_labels
from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.engine.answering import Answer
from pipeline_lib.files import atomically, write_text
from pipeline_lib.jobs.train import open_learner
from pipeline_lib.spec.records import EvaluationRecord, Score
from pipeline_lib.spec.stages import Evaluation, Scoring
from pipeline_lib.storage.inventory import Inventory

_CONFUSIONS_KEPT = 5


def evaluate_stage(evaluation: Evaluation) -> None:
    stage, inventory = evaluation.stage, Inventory()
    learner = open_learner(
        stage.model_copy(update={"max_answer_tokens": evaluation.max_answer_tokens}), stage.checkpoint
    )
    devices, scores = learner.devices, []
    for scoring in evaluation.scorings:
        weights = str(inventory.weights(stage.store.checkpoint(scoring.decided_by)))
        is_redone = evaluation.is_forced and scoring.decided_by == stage.key and scoring.rows.exists()
        score = devices.agreed(None if is_redone else _stored_score(scoring, weights))
        if score is None and scoring.is_erased:
            print(f"Task {scoring.task} is not scored, since its rows have been erased", file=sys.stderr)
            continue
        if score is None:
            scored = ExampleSet.read(scoring.rows)
            scored = replace(scored, task=scored.task.among(learner.method.tasks))
            title = f"{learner.method.title}, seed {stage.seed}, after task {len(stage.tasks)}, scoring {scoring.task}"
            started = time.perf_counter()
            answers = learner.answer(scored.task, [example.text for example in scored.examples], title, scoring.answers)
            score = _score(scoring, scored, answers, stage.tasks, time.perf_counter() - started, weights)
            if devices.is_main:
                _write_predictions(scoring.predictions, scored, answers, stage.tasks, score)
        scores.append(score)
    record = EvaluationRecord(
        scores=tuple(scores), machine=devices.describe(), max_answer_tokens=evaluation.max_answer_tokens
    )
    if devices.is_main:
        write_text(evaluation.summary, record.model_dump_json(indent=1))
    devices.finish()


def _stored_score(scoring: Scoring, weights: str) -> Score | None:
    """Left by a job that was killed later on, or by an earlier stage whose answers cannot have changed."""
    with suppress(OSError, pa.ArrowException):
        score = Score.model_validate_json(pq.read_schema(scoring.predictions).metadata[b"score"])
        return score if score.weights_sha256 == weights else None
    return None


def _score(
    scoring: Scoring, scored: ExampleSet, answers: list[Answer], tasks: Sequence[str], seconds: float, weights: str
) -> Score:
    given = as_labels(scored.task, [answer.text for answer in answers])
    pairs = Counter(zip((example.label for example in scored.examples), given, strict=True))
    wrong = [(label, answer, count) for (label, answer), count in pairs.most_common() if answer != label]
    routes = [tasks[answer.route] for answer in answers if answer.route is not None]
    return Score(
        task=scoring.task,
        cue=scoring.cue,
        rows=len(answers),
        correct=len(answers) - sum(count for _, _, count in wrong),
        off_label=sum(count for _, answer, count in wrong if answer not in scored.task.labels),
        distinct_answers=len(set(given)),
        shortened_rows=sum(answer.shortened for answer in answers),
        routed_correctly=routes.count(scoring.task) if routes else None,
        confusions=tuple(wrong[:_CONFUSIONS_KEPT]),
        origin=scored.origin,
        seconds=seconds,
        weights_sha256=weights,
        predictions=scoring.predictions,
    )


def _write_predictions(
    path: Path, scored: ExampleSet, answers: list[Answer], tasks: Sequence[str], score: Score
) -> None:
    columns = {
        "task": [score.task] * len(answers),
        "test_row": [example.row for example in scored.examples],
        "label": [example.label for example in scored.examples],
        "prediction": [answer.text for answer in answers],
        "confidence": pa.array([answer.confidence for answer in answers], pa.float64()),
        "cut_off": [answer.cut_off for answer in answers],
        "routed_to": pa.array(
            [None if answer.route is None else tasks[answer.route] for answer in answers], pa.string()
        ),
    }
    with atomically(path) as partial:
        pq.write_table(pa.table(columns, metadata={"score": score.model_dump_json()}), partial)
