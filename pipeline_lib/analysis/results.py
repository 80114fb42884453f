"""Reads from the store whatever an experiment has finished."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from pipeline_lib.analysis.slots import RunKey, slot_of
from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.spec.identity import digest
from pipeline_lib.spec.plan import Plan, Run
from pipeline_lib.spec.records import RECORD_FILE, EvaluationRecord, Machine, Origin, Score, StageRecord
from pipeline_lib.spec.settings import PAPER_ORDERS


class TrainingRows(NamedTuple):
    origin: Origin
    rows: int
    shortened_rows: int | None


@dataclass(frozen=True)
class Result:
    """The records of one run, each under its stage's number. Unfinished ones are absent."""

    run: Run
    stages: dict[int, StageRecord]
    evaluations: dict[int, EvaluationRecord]
    replaced_tasks: set[str]
    """The user's own tasks that bear a benchmark task's name."""

    @property
    def finished(self) -> bool:
        return len(self.run.tasks) in self.evaluations

    @property
    def final_scores(self) -> list[Score]:
        scores = self.evaluations[len(self.run.tasks)].scores if self.finished else ()
        return [score for score in scores if score.cue == "absent"]

    @property
    def machines(self) -> list[Machine]:
        return [record.machine for records in (self.stages, self.evaluations) for record in records.values()]

    @property
    def settings(self) -> dict[str, object]:
        """Everything but the model, data and seed that shapes the run's answers."""
        contender = self.run.contender
        return {
            "method": contender.method.name,
            **contender.method.settings.model_dump(mode="json"),
            "train": contender.train.model_dump(exclude={"learning_rate"}),
            "max_answer_tokens": self.run.grid.max_answer_tokens,
        }

    @property
    def settings_id(self) -> str:
        return digest(self.run.model.key, self.settings)

    @cached_property
    def training_rows(self) -> dict[str, TrainingRows]:
        """By task, for the tasks scored so far."""
        found = {}
        stages = self.run.stages[-1:] if self.run.contender.method.is_joint else self.run.stages
        files = [path for stage in stages for path in stage.data]
        for position, task in enumerate(self.run.tasks[: max(self.evaluations, default=0)], 1):
            if record := self.stages.get(position):
                found[task] = TrainingRows(record.origin, record.rows, record.shortened_rows)
            elif (path := files[position - 1]).is_file():
                # A joint method may have no stage for this task, and checkpoints may be deleted to save space.
                sample = ExampleSet.read(path)
                found[task] = TrainingRows(sample.origin, len(sample.examples), None)
        return found

    def uses_substitute(self, score: Score) -> bool:
        """Whether the task was learnt or scored on other rows than the benchmark's own."""
        learnt = self.training_rows.get(score.task)
        return score.origin.substitute or bool(learnt and learnt.origin.substitute) or score.task in self.replaced_tasks


def read_results(plan: Plan) -> list[Result]:
    """One result for each of the plan's runs."""

    @cache
    def read_stage(path: Path) -> StageRecord | None:
        return StageRecord.read(path) if path.is_file() else None

    @cache
    def read_evaluation(path: Path) -> EvaluationRecord | None:
        return EvaluationRecord.read(path) if path.is_file() else None

    replaced_tasks = {task for tasks in PAPER_ORDERS.values() for task in tasks if task in plan.experiment.tasks}
    return [
        Result(
            run,
            {len(job.tasks): stage for job in run.stages if (stage := read_stage(job.checkpoint / RECORD_FILE))},
            {len(job.stage.tasks): scores for job in run.evaluations if (scores := read_evaluation(job.summary))},
            replaced_tasks,
        )
        for run in plan.runs
    ]


def by_run(results: list[Result]) -> dict[RunKey, Result]:
    """Each run once, though several grids may plan it; the one scored most often stands for them."""
    distinct: dict[RunKey, Result] = {}
    for result in results:
        key = slot_of(result.run).key
        if len(result.evaluations) >= len(distinct.get(key, result).evaluations):
            distinct[key] = result
    return distinct
