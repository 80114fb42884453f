"""Answers as users get them: spelt as labels, and withheld where the confidence is too low."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pipeline_lib.data.answers import as_labels
from pipeline_lib.errors import UserError
from pipeline_lib.spec.task import Answers, Task

if TYPE_CHECKING:
    from pipeline_lib.engine.answering import Answer


@dataclass(frozen=True)
class Prediction:
    answer: str | None
    """None where no label reaches the confidence that was asked for."""
    confidence: float | None
    """Of the best label, whether or not it was withheld. A written answer has none."""
    ranking: tuple[tuple[str, float], ...]
    """The best labels that reach that confidence, each with its own."""
    shortened: bool
    cut_off: bool


def way_to_answer(task: Task, top: int, min_confidence: float) -> Answers | None:
    """Only ranked labels have confidences. None leaves the choice to the stage."""
    if not (isinstance(top, int) and top >= 1):
        raise UserError(
            f"top, the number of labels to give for each text, must be an integer of at least 1, not {top!r}"
        )
    if not (isinstance(min_confidence, int | float) and 0 <= min_confidence <= 1):
        raise UserError(f"the minimum confidence must be a probability from 0 to 1, not {min_confidence!r}")
    if top == 1 and not min_confidence:
        return None
    if task.is_written:
        raise UserError(f"task {task.name!r} has written answers, so it has no labels to rank and no confidences")
    return "rank"


def as_predictions(task: Task, answers: Sequence["Answer"], min_confidence: float) -> list[Prediction]:
    predictions = []
    for answer, text in zip(answers, as_labels(task, (answer.text for answer in answers)), strict=True):
        ranking = tuple(entry for entry in answer.ranking if entry[1] >= min_confidence)
        given = (ranking[0][0] if ranking else None) if answer.ranking else text
        predictions.append(Prediction(given, answer.confidence, ranking, answer.shortened, answer.cut_off))
    return predictions
