"""The job that has one checkpoint answer all tasks so far, and stores the answers."""

import logging
import time
from collections.abc import Sequence

from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.engine.answering import Answer
from pipeline_lib.files import write_text
from pipeline_lib.jobs.train import open_learner
from pipeline_lib.scoring.counts import count_answers
from pipeline_lib.scoring.predictions import score_in, write_predictions
from pipeline_lib.spec.records import EvaluationRecord, Score
from pipeline_lib.spec.stages import Evaluation, Scoring
from pipeline_lib.storage.inventory import Inventory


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
            logging.getLogger(__name__).warning("Task %s is not scored, since its rows have been erased", scoring.task)
            continue
        if score is None:
            scored = ExampleSet.read(scoring.rows).among(learner.method.tasks)
            title = f"{learner.method.title}, seed {stage.seed}, after task {len(stage.tasks)}, scoring {scoring.task}"
            started = time.perf_counter()
            answers = learner.answer(scored.task, [example.text for example in scored.examples], title, scoring.answers)
            score = _score(scoring, scored, answers, stage.tasks, time.perf_counter() - started, weights)
            if devices.is_main:
                _write_predictions(scored, answers, stage.tasks, score)
        scores.append(score)
    record = EvaluationRecord(
        scores=tuple(scores), machine=devices.describe(), max_answer_tokens=evaluation.max_answer_tokens
    )
    if devices.is_main:
        write_text(evaluation.summary, record.model_dump_json(indent=1))
    devices.finish()


def _stored_score(scoring: Scoring, weights: str) -> Score | None:
    """Left by a job that was killed later on, or by an earlier stage whose answers cannot have changed."""
    score = score_in(scoring.predictions)
    return score if score and score.weights_sha256 == weights else None


def _score(
    scoring: Scoring, scored: ExampleSet, answers: list[Answer], tasks: Sequence[str], seconds: float, weights: str
) -> Score:
    routes = [tasks[answer.route] for answer in answers if answer.route is not None]
    return Score(
        task=scoring.task,
        cue=scoring.cue,
        **count_answers(scored, [answer.text for answer in answers], [answer.confidence for answer in answers]),
        cut_off=sum(answer.cut_off for answer in answers),
        shortened_rows=sum(answer.shortened for answer in answers),
        routed_correctly=routes.count(scoring.task) if routes and not scoring.is_monitor else None,
        origin=scored.origin,
        seconds=seconds,
        weights_sha256=weights,
        predictions=scoring.predictions,
    )


def _write_predictions(scored: ExampleSet, answers: list[Answer], tasks: Sequence[str], score: Score) -> None:
    columns: dict[str, Sequence[object]] = {
        "task": [score.task] * len(answers),
        "test_row": [example.row for example in scored.examples],
        "label": [example.label for example in scored.examples],
        "prediction": [answer.text for answer in answers],
        "confidence": [answer.confidence for answer in answers],
        "cut_off": [answer.cut_off for answer in answers],
        "routed_to": [None if answer.route is None else tasks[answer.route] for answer in answers],
    }
    write_predictions(score, columns)
