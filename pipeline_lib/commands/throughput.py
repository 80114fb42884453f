"""How fast a model runs: as this working folder recorded it, or else as the project measured it."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from pipeline_lib.commands.measurements import THROUGHPUT, ModelShape, Throughput
from pipeline_lib.commands.sizes import model_shape, stored_size
from pipeline_lib.errors import UserError
from pipeline_lib.spec.identity import STORE
from pipeline_lib.spec.models import ModelRef
from pipeline_lib.spec.records import RECORD_FILE, EvaluationRecord, Machine, StageRecord
from pipeline_lib.spec.stages import STAGES

_LATEST_STAGES = 20


class Recorded:
    """The latest finished stages of each model in the working folder, whichever experiment made them."""

    @cached_property
    def stages(self) -> list[StageRecord]:
        """Oldest first."""
        files: list[Path] = []
        for model in STAGES.glob("*"):
            files += sorted(model.glob(f"*/*/*/checkpoint/{RECORD_FILE}"), key=_age)[-_LATEST_STAGES:]
        return [StageRecord.read(file) for file in sorted(files, key=_age)]

    @property
    def latest_device(self) -> str | None:
        return _kind(self.stages[-1].machine) if self.stages else None

    def throughput(self, model: ModelRef, shape: ModelShape, device: str) -> Throughput | None:
        """This model's own records come first, then those of the family's latest model, then the project's figures."""
        for other in dict.fromkeys([model, *(record.stage.model for record in reversed(self.stages))]):
            with suppress(UserError, FileNotFoundError):  # an earlier experiment's model or data may be gone
                like = model_shape(other)
                if like and like.family == shape.family and (measured := self._measure(other, like, device)):
                    return measured
        shipped = THROUGHPUT.get((device, shape.family))
        return shipped and shipped._replace(source=f"the project's measurement of {shipped.source}")

    def _measure(self, model: ModelRef, shape: ModelShape, device: str) -> Throughput | None:
        records = [each for each in self.stages if each.stage.model.key == model.key and _kind(each.machine) == device]
        training = [_training(record) for record in records if record.updates]
        scoring = [work for record in records for work in _scoring(record, device)]
        if not (training and scoring):
            return None
        in_training, in_scoring = (
            shape.parameters * sum(tokens for tokens, _ in work) / sum(seconds for _, seconds in work)
            for work in (training, scoring)
        )
        source = f"this folder's last {len(records)} stage(s) of {model.name} on {records[-1].machine.device}"
        return Throughput(in_training, in_scoring, source)


def _training(record: StageRecord) -> tuple[float, float]:
    """Tokens, and seconds on all devices together."""
    train = record.stage.train
    row = stored_size(record.stage.data[-1], train.max_source_tokens).tokens
    return record.updates * train.batch_size * row, record.seconds * record.machine.ranks


def _scoring(record: StageRecord, device: str) -> Iterator[tuple[float, float]]:
    for file in record.stage.checkpoint.parent.glob("scores-*.json"):
        evaluation = EvaluationRecord.read(file)
        score = evaluation.scores[-1]  # of the task just learnt, so never copied from an earlier stage
        rows = STORE / "data" / "scored" / f"{score.predictions.stem.rpartition('-')[0]}.parquet"
        if _kind(evaluation.machine) == device:
            row = stored_size(rows, record.stage.train.max_source_tokens).tokens
            yield score.rows * row, score.seconds * evaluation.machine.ranks


def _kind(machine: Machine) -> str:
    return "cpu" if machine.device == "cpu" else "cuda"


def _age(file: Path) -> float:
    return file.stat().st_mtime
