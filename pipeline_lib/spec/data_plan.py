"""Plans the data files of one grid. A task's rows depend on its order only where they could leak between tasks."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TypeVar

from pipeline_lib.errors import UserError
from pipeline_lib.spec.data_jobs import Cue, DataJob, Noise, NoisySample, Sample, ScoredRows, Separation, Split
from pipeline_lib.spec.format_1 import Format1
from pipeline_lib.spec.own_task import INSTRUCTION, OwnTask
from pipeline_lib.spec.settings import Experiment, Grid, SampleSize
from pipeline_lib.spec.sightings import Sightings
from pipeline_lib.spec.sources import Source, resolve_source
from pipeline_lib.spec.store import Store

Order = tuple[str, ...]
_Job = TypeVar("_Job", bound=DataJob)


class DataPlanner:
    def __init__(
        self,
        experiment: Experiment,
        grid: Grid,
        store: Store,
        sightings: Sightings,
        format_1: Format1,
        jobs: dict[Path, DataJob],
    ) -> None:
        """Each job that is asked for, and each that it needs, is added to `jobs`."""
        self.grid, self.store, self.format_1, self.jobs = grid, store, format_1, jobs
        trained = dict.fromkeys(task for order in grid.orders.values() for task in order)
        grows = grid.scenario == "class_incremental"
        self.sources = {
            task: resolve_source(task, experiment.tasks, grid.data_source, sightings, grows=grows and task in trained)
            for task in dict.fromkeys([*trained, *grid.monitor])
        }
        for order in grid.orders.values():
            _refuse_unfit_tasks([self.sources[task] for task in order])
        # Thousands of runs ask for the same few files.
        self.training_rows = cache(self._training_rows)
        self.scored_rows = cache(self._scored_rows)
        self.split, self.sample = cache(self._split), cache(self._sample)

    def _training_rows(self, order: Order, task: str, size: SampleSize, seed: int, noise: Noise | None) -> Path:
        sample = self.sample(order, task, size, seed, self.grid.cue_share)
        return self._add(NoisySample, sample=sample, noise=noise).path if noise else sample.path

    def _scored_rows(self, order: Order, task: str, size: SampleSize, seed: int, cue: Cue) -> ScoredRows:
        grid, definition = self.grid, self.sources[task].definition
        others = [other for other in order if other != task]
        if grid.score_on == "test":
            outside, split = None, self.split(order, task, "test")
            drops = isinstance(definition, OwnTask) and definition.drop_overlap
            apart = [self.split(order, other, "train").path for other in others if drops]
        elif grid.score_on == "heldout" and size == "all":
            raise UserError(
                "score_on: heldout scores the rows that were not drawn for training, and samples: all leaves none. "
                "Use score_on: validation"
            )
        else:
            outside = self.sample(order, task, size, seed, grid.cue_share)
            # Without their cue, which would make each a new text.
            drawn_by = order if grid.score_on == "heldout" else ()
            split, apart = outside.split, [self.sample(order, other, size, seed, None).path for other in drawn_by]
        fields = {"split": split, "seed": seed, "size": grid.test_samples, "outside": outside, "cue": cue}
        return self._add(ScoredRows, apart_from=apart, **fields)

    def _sample(self, order: Order, task: str, size: SampleSize, seed: int, cue_share: float | None) -> Sample:
        split, spares = self.split(order, task, "train"), self.grid.score_on == "validation"
        earlier = [self.split(order, name, "train").path for name in order[: order.index(task)] if spares]
        per_class = self.grid.samples_per == "class" and size != "all" and not split.source.is_written
        drawing = {"size": size, "per_class": per_class, "seed": seed, "cue_share": cue_share}
        return self._add(Sample, split=split, spares_validation=spares, earlier=earlier, **drawing)

    def _split(self, order: Order, task: str, part: str) -> Split:
        """It depends on earlier tasks only, so that appending a task retrains nothing."""
        source, alone = self.sources[task], (task,)
        separation = None
        if isinstance(source.definition, OwnTask) and (part == "train" or source.is_split_by_us):
            # The batches of one file were split together.
            earlier = [
                name for name in order[: order.index(task)] if self.sources[name].whole_name != source.whole_name
            ]
            held_out = [self.split(order, name, "test").path for name in earlier if self.sources[name].is_split_by_us]
            trained = [self.split(order, name, "train").path for name in earlier if source.is_split_by_us]
            if held_out or trained:
                separation = Separation(
                    train=self.split(alone, task, "train").path,
                    test=self.split(alone, task, "test").path if source.is_split_by_us else None,
                    trained_before=tuple(trained),
                    held_out_before=tuple(held_out),
                )
        return self._add(Split, source=source, part=part, wordnet=self.grid.wordnet, separation=separation)

    def _add(self, kind: Callable[..., _Job], **fields: object) -> _Job:
        job = self.format_1.renamed(kind(store=self.store, **fields), self.jobs)
        self.jobs.setdefault(job.path, job)
        return job


def _refuse_unfit_tasks(order: list[Source]) -> None:
    for source in order:
        if isinstance(source.definition, OwnTask) and source.definition.train is None:
            raise UserError(
                f"task {source.whole_name!r} has only test rows, so no order can train on it. List it under monitor, "
                "or set its key train to a file of training rows"
            )
    batches = [source for source in order if source.grows]
    for source in batches:
        if _wording(source) != _wording(batches[0]):
            raise UserError(
                f"scenario: class_incremental uses one prompt for all tasks, but tasks {batches[0].name!r} and "
                f"{source.name!r} differ in their instruction, prompt or text columns. Give them the same, or none"
            )


def _wording(batch: Source) -> object:
    """What its prompts show besides a row's own text."""
    task = batch.definition
    if not isinstance(task, OwnTask):
        return INSTRUCTION, ()
    if not task.prompt:
        return task.instruction, task.text if len(task.text) > 1 else ()
    if task.template.lists_labels:
        raise UserError(
            f"task {batch.whole_name!r}: scenario: class_incremental keeps one prompt while the labels grow, "
            "so remove {labels} from prompt"
        )
    return task.template.wording
