"""The stored formats: what data files, checkpoints and evaluations say about themselves."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ValidationError

from pipeline_lib.errors import UserError
from pipeline_lib.spec.data_jobs import Cue
from pipeline_lib.spec.schema import Schema
from pipeline_lib.spec.stages import Stage
from pipeline_lib.spec.task import Task

RECORD_FILE = "stage.json"
WEIGHTS_FILE = "state.safetensors"
HISTORY_FILE = "history.csv"


class Origin(Schema):
    """Where a set of rows came from."""

    content_id: str
    """A hash of the file's bytes."""
    substitute: bool = False
    """A benchmark split that differs from the upstream one."""
    dropped_rows: int = 0
    """Rows left out of the file, such as MNLI's unlabelled ones."""


class Record(Schema):
    """A JSON file that every later release must open."""

    format: Literal[1] = 1

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except (OSError, ValidationError) as error:
            raise UserError(f"cannot read {path}; it is missing, damaged or from a newer cgcl: {error}") from None


class Machine(Schema):
    device: str
    ranks: int
    precision: Literal["fp32", "bf16"]
    peak_memory_bytes: int
    versions: dict[str, str]


class StageRecord(Record):
    """`stage.json` in a checkpoint."""

    stage: Stage
    tasks: tuple[Task, ...]
    model_revision: str
    weights_sha256: str
    previous_sha256: str | None
    """Of the checkpoint that this one continued."""
    notes: dict[str, Any]
    """The method's state besides tensors."""
    counts: dict[str, float]
    """What the method reports about this stage, such as `pseudo_samples`."""
    origin: Origin
    rows: int
    shortened_rows: int
    updates: int
    learning_rate: float
    trainable_parameters: int
    stored_bytes: int
    seconds: float
    machine: Machine


class Score(Schema):
    task: str
    cue: Cue
    rows: int
    correct: int
    off_label: int
    """Answers that are empty or are no label of the task."""
    shortened_rows: int
    routed_correctly: int | None
    """For a method with a router: rows for which it favoured their own task."""
    confusions: tuple[tuple[str, str, int], ...]
    """The commonest wrong answers, as label, answer and count."""
    origin: Origin
    seconds: float
    weights_sha256: str
    predictions: Path

    @property
    def accuracy(self) -> float:
        return 100 * self.correct / self.rows


class EvaluationRecord(Record):
    scores: tuple[Score, ...]
    machine: Machine
