"""The stored formats: what data files, checkpoints and evaluations say about themselves."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from pipeline_lib.errors import UserError
from pipeline_lib.spec.data_jobs import Cue
from pipeline_lib.spec.schema import Schema
from pipeline_lib.spec.stages import Setup, Stage
from pipeline_lib.spec.task import ANSWER_TOKENS, Task

RECORD_FILE = "stage.json"
WEIGHTS_FILE = "state.safetensors"
HISTORY_FILE = "history.csv"
ERASED_NOTE = "erased_tasks"
CONFIDENCE_NOTE = "confidence"
_OFF_LABEL_SHARE, _ROWS_TO_TELL_A_CONSTANT, _MISSES_TO_TELL_A_CONSTANT = 0.9, 10, 5


class Origin(Schema):
    """Where a set of rows came from."""

    content_id: str
    """A hash of the file's bytes."""
    substitute: bool = False
    """A benchmark split that differs from the upstream one."""
    dropped_rows: int = 0
    """Rows left out of the file, such as MNLI's unlabelled ones."""


class DamagedFileError(UserError):
    """A stored file that is cut short or garbled, and can be made again."""


class Record(Schema):
    """A JSON file that every later release must open."""

    format: Literal[1, 2] = 2

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate(json.loads(path.read_bytes()))
        except (OSError, ValidationError) as error:
            raise UserError(f"cannot read {path}; it is missing, edited or from a newer cgcl: {error}") from None
        except ValueError:
            raise DamagedFileError(f"{path} is damaged. Running its experiment makes it again") from None


class Machine(Schema):
    device: str
    ranks: int
    precision: Literal["fp32", "bf16", "bf16-mixed"]
    peak_memory_bytes: int
    versions: dict[str, str]


class TaskFacts(Schema):
    """How the last task was learnt."""

    without_texts_of: tuple[str, ...] = ()
    """The earlier tasks whose stored texts had been erased from the method's notes."""
    counts: dict[str, float]
    """What the method reports about it, such as `pseudo_samples`."""
    origin: Origin
    rows: int
    rows_seen: int
    """Those of `rows` that at least one update met."""
    shortened_rows: int
    updates: int
    learning_rate: float
    trainable_parameters: int
    seconds: float
    machine: Machine


class StageRecord(TaskFacts, Record):
    """`stage.json` in a checkpoint."""

    stage: Stage | Setup = Field(union_mode="left_to_right")
    """A `Setup` where a `Learner` was saved outside any experiment."""
    tasks: tuple[Task, ...]
    model_revision: str
    weights_sha256: str
    """Of all the weights' files, end to end."""
    previous_sha256: str | None
    """Of the checkpoint that this one continued."""
    files: dict[str, int]
    """The size of each file beside this one."""
    stored_bytes: int
    notes: dict[str, Any]
    """The method's state besides tensors."""

    @model_validator(mode="before")
    @classmethod
    def _migrate_format_1(cls, record: Any) -> Any:
        if not (isinstance(record, dict) and record.get("format") == 1 and "files" not in record):
            return record
        met = record["updates"] * record["stage"]["train"]["batch_size"] // len(record["stage"]["data"])
        return record | {"files": {WEIGHTS_FILE: record["stored_bytes"]}, "rows_seen": min(record["rows"], met)}

    @model_validator(mode="before")
    @classmethod
    def _migrate_answers(cls, record: Any) -> Any:
        stage = record.get("stage") if isinstance(record, dict) else None
        return record | {"stage": as_it_answered(stage)} if isinstance(stage, dict) else record


def as_it_answered(stored: dict[str, Any]) -> dict[str, Any]:
    """Before 0.3 every label was generated, and the default limit was stored, which would cut written answers."""
    if "answers" in stored:
        return stored
    usual_limit = {"max_answer_tokens": None} if stored.get("max_answer_tokens") == ANSWER_TOKENS else {}
    return stored | usual_limit | {"answers": "generate"}


class Score(Schema):
    """What was counted in one task's answers. A written task's metric is worked out later, as `RowScores`."""

    task: str
    cue: Cue
    rows: int
    correct: int
    """Right labels, or written answers that match a reference exactly."""
    off_label: int
    """Answers that are empty, or are no label of a task that has labels."""
    shortened_rows: int
    routed_correctly: int | None
    """For a method with a router: rows for which it favoured their own task."""
    confusions: tuple[tuple[str, str, int], ...]
    """The commonest wrong answers, as label, answer and count."""
    origin: Origin
    seconds: float
    weights_sha256: str
    predictions: Path
    distinct_answers: int | None = None
    is_written: bool = False
    is_ranked: bool | None = None
    """None before release 0.3, when every answer was generated."""
    cut_off: int | None = None
    """Answers that reached the limit on tokens."""
    overconfidence: tuple[float, ...] = ()
    """For each bin of confidence, the sum of the confidences less the number of right answers."""

    @property
    def accuracy(self) -> float | None:
        return None if self.is_written else 100 * self.correct / self.rows

    @property
    def is_degenerate(self) -> bool:
        """Whether nearly every answer is unusable, or all are alike though the rows are not nearly all of one class."""
        are_varied = self.rows >= _ROWS_TO_TELL_A_CONSTANT and self.rows - self.correct >= _MISSES_TO_TELL_A_CONSTANT
        return (self.distinct_answers == 1 and are_varied) or self.off_label >= _OFF_LABEL_SHARE * self.rows

    def without_texts(self, labels: Collection[str]) -> Self:
        kept = tuple(
            (label, answer, count) for label, answer, count in self.confusions if answer in labels or not answer
        )
        return self.model_copy(update={"confusions": kept})


class RowScores(Record):
    """Each row's score by one metric. It holds no text, so it outlives the erasure of a task's rows."""

    revision: int
    weights_sha256: str
    test_rows: tuple[int, ...]
    scores: tuple[float, ...]

    @staticmethod
    def file_beside(predictions: Path, metric: str) -> Path:
        return predictions.with_suffix(f".{metric}.json")

    @staticmethod
    def files_beside(predictions: Path) -> list[Path]:
        return list(predictions.parent.glob(f"{predictions.stem}.*.json"))


class EvaluationRecord(Record):
    scores: tuple[Score, ...]
    """Of every task so far, but for those whose rows have been erased."""
    machine: Machine
    max_answer_tokens: int | None = None
