"""The jobs that train and evaluate, and the files they leave."""

from pathlib import Path
from typing import Any

from pipeline_lib.spec.data_jobs import Cue, erased_keys
from pipeline_lib.spec.declaration import Declaration
from pipeline_lib.spec.models import ModelRef
from pipeline_lib.spec.registry import method_class
from pipeline_lib.spec.schema import Schema
from pipeline_lib.spec.settings import Compute, Device, SampleSize, Training
from pipeline_lib.spec.stage_identity import sources_of
from pipeline_lib.spec.store import Store
from pipeline_lib.spec.task import Answers


class MethodChoice(Schema):
    """A method with every one of its settings filled in."""

    name: str
    settings: dict[str, Any]
    plugins: tuple[Path, ...] = ()
    sources: tuple[str, ...] = ()
    """Hashes of the user's code that it had when it was planned."""

    @classmethod
    def of(cls, method: Declaration, plugins: tuple[Path, ...] = ()) -> "MethodChoice":
        settings = method.settings.model_dump(mode="json")
        return cls(name=method.name, settings=settings, plugins=plugins, sources=sources_of(type(method)))

    @property
    def kind(self) -> type[Declaration]:
        return method_class(self.name, self.plugins)

    def build(self) -> Declaration:
        """A setting that a stored choice lacks is newer than it, and takes the value that stood for its absence."""
        kind = self.kind
        return kind(kind.Settings.parse(kind.Settings.first_defaults() | self.settings, f"method {self.name!r}"))


class Setup(Schema):
    """All that a `Learner` is made from."""

    model: ModelRef
    method: MethodChoice
    train: Training
    seed: int
    device: Device
    compute: Compute
    chat_template: bool = False
    """Whether the tokeniser's template is used, if it has one."""
    max_answer_tokens: int | None = None
    answers: Answers = "auto"


class Stage(Setup):
    """One task learnt after the tasks before it."""

    key: str
    """Names and a hash of all that determines the result; also its folder in the store."""
    samples: SampleSize
    tasks: tuple[str, ...]
    """The tasks so far; the last is the one learnt."""
    data: tuple[Path, ...]
    """The current task's rows; for a joint method, those of every task so far."""
    previous: str | None

    @property
    def store(self) -> Store:
        return self.model.store

    @property
    def checkpoint(self) -> Path:
        return self.store.checkpoint(self.key)

    @property
    def previous_checkpoint(self) -> Path | None:
        return self.store.checkpoint(self.previous) if self.previous else None

    @property
    def marker(self) -> Path:
        """The rule's output. Snakemake deletes outputs when a job starts or fails, so the checkpoint is not one."""
        return self.checkpoint.with_name("trained")

    @property
    def log(self) -> Path:
        return self.store.logs / "train" / f"{self.key}.log"


class Scoring(Schema):
    """One pass over one task's rows."""

    task: str
    cue: Cue
    rows: Path
    split: Path
    """The file from which the rows are chosen."""
    decided_by: str
    """The stage that fixes these answers: an earlier one where the method cannot change them afterwards."""
    predictions: Path
    answers: Answers = "auto"
    metric: str = "accuracy"
    is_monitor: bool = False
    """Whether the task is never trained on."""

    @property
    def is_erased(self) -> bool:
        return not (self.rows.exists() or self.split.exists()) and erased_keys(self.split).exists()


class Evaluation(Schema):
    """One stage scored on all tasks so far."""

    key: str
    stage: Stage
    scorings: tuple[Scoring, ...]
    max_answer_tokens: int | None
    is_forced: bool = False
    """Whether the user asked for it to run again, though it may be finished."""

    @property
    def summary(self) -> Path:
        """An `EvaluationRecord`."""
        return self.stage.store.stages / f"{self.key}.json"

    @property
    def marker(self) -> Path:
        """The rule's output, for the same reason as a stage's."""
        return self.summary.with_suffix(".scored")

    @property
    def log(self) -> Path:
        return self.stage.store.logs / "evaluate" / f"{self.key}.log"
