"""Reads from the store whatever an experiment has finished."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pipeline_lib.analysis.slots import RunKey, slot_of
from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.scoring.stored import MetricScore, metric_scores
from pipeline_lib.spec.identity import digest
from pipeline_lib.spec.plan import Plan, Run
from pipeline_lib.spec.records import EvaluationRecord, Machine, Origin, Score, StageRecord
from pipeline_lib.spec.settings import SHIPPED_ORDERS
from pipeline_lib.spec.task import ANSWER_TOKENS
from pipeline_lib.storage.readable import Readable, readable_runs


class TrainingRows(NamedTuple):
    origin: Origin
    rows: int
    shortened_rows: int | None = None
    rows_seen: int | None = None
    updates: int | None = None


@dataclass(frozen=True)
class Result:
    """The records of one run, each under its stage's number. Unfinished ones are absent."""

    run: Run
    stages: dict[int, StageRecord]
    evaluations: dict[int, EvaluationRecord]
    scores: dict[int, list[MetricScore]]
    """Stage 0 has the monitored tasks on the bare model."""
    replaced_tasks: set[str]
    """The user's own tasks that bear a benchmark task's name."""
    awaits_ranking: bool = False

    @property
    def finished(self) -> bool:
        due = [scoring for scoring in self.run.evaluations[-1].scorings if not scoring.is_monitor]
        return len(self.learnt_scores(len(self.run.tasks))) == len(due)

    def learnt_scores(self, stage: int) -> list[MetricScore]:
        """Without those of monitored tasks."""
        return [score for score in self.scores.get(stage, ()) if not score.scoring.is_monitor]

    def has_collapsed(self, stage: int, score: Score) -> bool:
        """Whether a trained model fails to answer the very task that it has just learnt."""
        is_trained = bool(self.run.method_config.method.learning_rates)
        return is_trained and score.task == self.run.tasks[stage - 1] and score.cue == "absent" and score.is_degenerate

    @property
    def final_scores(self) -> list[MetricScore]:
        scores = self.learnt_scores(len(self.run.tasks)) if self.finished else ()
        return [score for score in scores if score.cue == "absent"]

    @property
    def machines(self) -> list[Machine]:
        return [record.machine for records in (self.stages, self.evaluations) for record in records.values()]

    @property
    def settings(self) -> dict[str, object]:
        """Everything but the model, data and seed that shapes the run's answers."""
        method_config, grid = self.run.method_config, self.run.grid
        has_written = any(scoring.metric != "accuracy" for scoring in self.run.evaluations[-1].scorings)
        return {
            "method": method_config.method.name,
            **method_config.method.settings.model_dump(mode="json"),
            "train": method_config.train.model_dump(exclude={"learning_rate"}),
            "max_answer_tokens": grid.max_answer_tokens or ("each task's own" if has_written else ANSWER_TOKENS),
            "chat_template": grid.chat_template,
            "scenario": grid.scenario,
            "answers": "generate" if self.awaits_ranking else grid.answers,
        }

    @property
    def settings_id(self) -> str:
        method_config, grid = self.run.method_config, self.run.grid
        departures = [part.departures() for part in (method_config.method.settings, method_config.train)]
        return digest(
            self.run.model.key,
            method_config.method.name,
            departures,
            grid.max_answer_tokens or ANSWER_TOKENS,
            grid.chat_template,
        )

    @cached_property
    def training_rows(self) -> dict[str, TrainingRows]:
        """By task, for the tasks scored so far."""
        found = {}
        stages = self.run.stages[-1:] if self.run.method_config.method.is_joint else self.run.stages
        files = [path for stage in stages for path in stage.data]
        for position, task in enumerate(self.run.tasks[: max(self.evaluations, default=0)], 1):
            if record := self.stages.get(position):
                found[task] = TrainingRows(
                    record.origin, record.rows, record.shortened_rows, record.rows_seen, record.updates
                )
            elif (path := files[position - 1]).is_file():
                # A joint method may have no stage for this task, and checkpoints may be deleted to save space.
                sample = ExampleSet.read(path)
                found[task] = TrainingRows(sample.origin, len(sample.examples))
        return found

    def uses_substitute(self, score: Score) -> bool:
        """Whether the task was learnt or scored on other rows than the benchmark's own."""
        learnt = self.training_rows.get(score.task)
        return score.origin.substitute or bool(learnt and learnt.origin.substitute) or score.task in self.replaced_tasks


def read_results(plan: Plan) -> list[Result]:
    """One result for each of the plan's runs. What rests on weights that have since been replaced is left out."""
    replaced_tasks = {task for tasks in SHIPPED_ORDERS.values() for task in tasks if task in plan.experiment.tasks}
    runs = readable_runs(plan, plan.runs)
    results = [_result(readable, replaced_tasks) for readable in runs]
    inventories = dict.fromkeys(readable.inventory for readable in runs)
    for line in dict.fromkeys(line for inventory in inventories for line in inventory.describe_damage()):
        logging.getLogger(__name__).warning(line)
    return results


def by_run(results: list[Result]) -> dict[RunKey, Result]:
    """Each run once, though several grids may plan it. The one that scores it most often stands for them."""
    chosen: dict[RunKey, Result] = {}
    for result in results:
        key = slot_of(result.run).key
        chosen[key] = max(chosen.get(key, result), result, key=lambda each: len(each.run.evaluations))
    return chosen


def _result(readable: Readable, replaced_tasks: set[str]) -> Result:
    run, inventory, awaits_ranking = readable
    stages = {len(stage.tasks): record for stage in run.stages if (record := inventory.record(stage))}
    evaluations = inventory.scored(run)
    jobs = ({0: run.bare} if run.bare else {}) | {len(job.stage.tasks): job for job in run.evaluations}
    scores = {stage: metric_scores(job, counts) for stage, job in jobs.items() if (counts := inventory.scores(job))}
    return Result(run, stages, evaluations, scores, replaced_tasks, awaits_ranking)
