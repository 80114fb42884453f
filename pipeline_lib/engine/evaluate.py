"""The job that scores one checkpoint on all tasks so far."""

import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline_lib.data.answers import normalise
from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.data.model_files import model_folder
from pipeline_lib.engine.answering import Answer, answer_texts
from pipeline_lib.engine.assembly import assemble
from pipeline_lib.engine.checkpoints import read_record, weights_hash
from pipeline_lib.engine.devices import open_devices
from pipeline_lib.engine.progress import Progress
from pipeline_lib.files import atomically, write_text
from pipeline_lib.spec.records import EvaluationRecord, Score
from pipeline_lib.spec.stages import Evaluation, Scoring

_CONFUSIONS_KEPT = 5


def evaluate_stage(evaluation: Evaluation) -> None:
    stage = evaluation.stage
    devices = open_devices(stage.device, stage.train.precision)
    method = assemble(stage, read_record(stage.checkpoint).tasks, model_folder(stage.model), devices, stage.checkpoint)
    scores = []
    for scoring in evaluation.scorings:
        score = devices.agreed(_stored_score(scoring))
        if score is None:
            scored = ExampleSet.read(scoring.rows)
            texts = [example.text for example in scored.examples]
            title = f"{method.title}, seed {stage.seed}, after task {len(stage.tasks)}, scoring {scoring.task}"
            progress = Progress(title, len(texts), enabled=devices.is_main)
            started = time.perf_counter()
            answers = answer_texts(method, scored.task, texts, evaluation.max_answer_tokens, devices, progress.show)
            score = _score(scoring, scored, answers, stage.tasks, time.perf_counter() - started)
            if devices.is_main:
                _write_predictions(scoring.predictions, scored, answers, stage.tasks, score)
        scores.append(score)
    record = EvaluationRecord(scores=tuple(scores), machine=devices.describe())
    if devices.is_main:
        write_text(evaluation.summary, record.model_dump_json(indent=1))
    devices.finish()


def _stored_score(scoring: Scoring) -> Score | None:
    """Left by a job that was killed later on, or by an earlier stage whose answers cannot have changed."""
    if not scoring.predictions.exists():
        return None
    score = Score.model_validate_json(pq.read_schema(scoring.predictions).metadata[b"score"])
    return score if score.weights_sha256 == weights_hash(scoring.decided_by) else None


def _score(scoring: Scoring, scored: ExampleSet, answers: list[Answer], tasks: Sequence[str], seconds: float) -> Score:
    labels = {normalise(label): label for label in scored.task.labels}
    pairs = Counter(
        (example.label, labels.get(normalise(answer.text), answer.text))
        for example, answer in zip(scored.examples, answers, strict=True)
    )
    wrong = [(label, answer, count) for (label, answer), count in pairs.most_common() if answer != label]
    routes = [tasks[answer.route] for answer in answers if answer.route is not None]
    return Score(
        task=scoring.task,
        cue=scoring.cue,
        rows=len(answers),
        correct=len(answers) - sum(count for _, _, count in wrong),
        off_label=sum(count for _, answer, count in wrong if answer not in scored.task.labels),
        shortened_rows=sum(answer.shortened for answer in answers),
        routed_correctly=routes.count(scoring.task) if routes else None,
        confusions=tuple(wrong[:_CONFUSIONS_KEPT]),
        origin=scored.origin,
        seconds=seconds,
        weights_sha256=str(weights_hash(scoring.decided_by)),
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
        "routed_to": pa.array(
            [None if answer.route is None else tasks[answer.route] for answer in answers], pa.string()
        ),
    }
    with atomically(path) as partial:
        pq.write_table(pa.table(columns, metadata={"score": score.model_dump_json()}), partial)
