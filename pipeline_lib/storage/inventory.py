"""What of a plan the store holds, whole and up to date. Reports, commands and the workflow all ask here."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

from pipeline_lib.engine.checkpoints import damaged_file
from pipeline_lib.errors import UserError
from pipeline_lib.spec.models import ModelRef
from pipeline_lib.spec.plan import Plan, Run
from pipeline_lib.spec.records import RECORD_FILE, DamagedFileError, EvaluationRecord, Record, RowScores, StageRecord
from pipeline_lib.spec.stages import Evaluation, Scoring, Stage

SUPERSEDED = "Made by cgcl 0.1, before a fix that changes this result. Running the experiment makes it again."
_Record = TypeVar("_Record", bound=Record)


class Inventory:
    """It reads each file once, so it describes one moment."""

    def __init__(self, *, superseded: bool = False) -> None:
        self.superseded = superseded
        self.damaged: dict[Path, None] = {}
        """The files that were found cut short or unreadable."""
        self.checkpoint = cache(self._checkpoint)
        self._family = cache(_family)
        self._summaries: dict[Path, EvaluationRecord | None] = {}
        self._outdated: dict[str, bool] = {}

    def describe_damage(self) -> list[str]:
        return [f"{file} is damaged. Running the experiment makes it again." for file in self.damaged]

    def record(self, stage: Stage) -> StageRecord | None:
        """Of a checkpoint that is whole, and that nothing has outdated."""
        return None if self.is_outdated(stage) else self.checkpoint(stage.checkpoint)

    def is_outdated(self, stage: Stage) -> bool:
        """Whether it, or any stage before it, continued other weights than now stand there."""
        if stage.key not in self._outdated:
            record = self.checkpoint(stage.checkpoint)
            continued = stage.previous_checkpoint and self.weights(stage.previous_checkpoint)
            self._outdated[stage.key] = bool(
                self._outdated.get(stage.previous or "")
                or (record and continued and continued != record.previous_sha256)
                or (record and not self.superseded and self._has_other_rate(stage, record))
            )
        return self._outdated[stage.key]

    def weights(self, checkpoint: Path) -> str | None:
        """The hash of a stage's weights. Its marker still has it after the checkpoint is deleted to save space."""
        record, marker = self.checkpoint(checkpoint), checkpoint.with_name("trained")
        return record.weights_sha256 if record else marker.read_text() if marker.is_file() else None

    def scores(self, evaluation: Evaluation) -> EvaluationRecord | None:
        """An evaluation's record, unless it scored other weights than the stage now has."""
        stage, file = evaluation.stage, evaluation.summary
        if file not in self._summaries:
            self._summaries[file] = self._read(EvaluationRecord.read, file)
        record = self._summaries[file]
        if record is None or self.is_outdated(stage):
            return None
        deciders = {scoring.task: stage.store.checkpoint(scoring.decided_by) for scoring in evaluation.scorings}
        agree = (self.weights(deciders[score.task]) in {None, score.weights_sha256} for score in record.scores)
        return record if all(agree) else None

    def is_complete(self, evaluation: Evaluation) -> bool:
        """A damaged predictions file counts against it, and one that the user deleted only if a metric needs it."""
        if (record := self.scores(evaluation)) is None:
            return False
        files = [score.predictions for score in record.scores]
        if [file for file in files if not self.is_whole_parquet(file) and file in self.damaged]:
            return False
        return all((it.predictions in files and _can_score(it)) or it.is_erased for it in evaluation.scorings)

    def is_spared(self, stage: Stage) -> bool:
        """Whether it was finished, and its checkpoint then deleted to save space."""
        return stage.marker.exists() and not stage.checkpoint.exists() and not self.is_outdated(stage)

    def trained(self, run: Run) -> list[Stage]:
        """A stage counts only if those that it continues do."""
        trained: dict[str, Stage] = {}
        for stage in run.stages:
            if (self.record(stage) or self.is_spared(stage)) and (stage.previous is None or stage.previous in trained):
                trained[stage.key] = stage
        return list(trained.values())

    def scored(self, run: Run) -> dict[int, EvaluationRecord]:
        """By the stage's number."""
        for stage in run.stages:  # in turn, as each one's verdict rests on that of the one before
            self.is_outdated(stage)
        return {len(job.stage.tasks): record for job in run.evaluations if (record := self.scores(job))}

    def is_whole_parquet(self, file: Path) -> bool:
        try:
            with file.open("rb") as stream:
                if (
                    os.fstat(stream.fileno()).st_size > 8
                    and os.pread(stream.fileno(), 4, stream.seek(-4, 2)) == b"PAR1"
                ):
                    return True
        except FileNotFoundError:
            return False
        self.damaged[file] = None
        return False

    def _checkpoint(self, folder: Path) -> StageRecord | None:
        record = self._read(StageRecord.read, folder / RECORD_FILE)
        if record and (file := damaged_file(folder, record)):
            self.damaged[file] = None
            return None
        return record

    def _read(self, read: Callable[[Path], _Record], file: Path) -> _Record | None:
        try:
            return read(file) if file.is_file() else None
        except DamagedFileError:
            self.damaged[file] = None
            return None

    def _has_other_rate(self, stage: Stage, record: StageRecord) -> bool:
        """A default rate is in no key, since the model's family is unknown until it is fetched."""
        rates = stage.method.kind.learning_rates
        if stage.method.settings.get("learning_rate") or set(rates.values()) <= {record.learning_rate}:
            return False
        family = self._family(stage.model)
        return record.learning_rate not in ({rates.get(family, 0.0)} if family else rates.values())


def _can_score(scoring: Scoring) -> bool:
    scored = RowScores.file_beside(scoring.predictions, scoring.metric)
    return scoring.metric == "accuracy" or scoring.predictions.exists() or scored.exists()


def _family(model: ModelRef) -> str | None:
    from pipeline_lib.data.model_files import model_family, model_folder

    with suppress(UserError):
        return model_family(model_folder(model))
    return None


def finished_jobs(plan: Plan, inventory: Inventory | None = None) -> set[str]:
    """The keys of the stages and evaluations that need not run again."""
    inventory = inventory or Inventory()
    trained = {stage.key for run in plan.runs for stage in inventory.trained(run)}
    bare = {run.bare.stage.key: run.bare.stage for run in plan.runs if run.bare}
    trained |= {key for key, stage in bare.items() if inventory.record(stage) or inventory.is_spared(stage)}
    evaluations = plan.evaluations.values()
    return trained | {job.key for job in evaluations if job.stage.key in trained and inventory.is_complete(job)}
