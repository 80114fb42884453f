"""The files that each job reads: the edges of the workflow's graph."""

from collections import Counter, defaultdict
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path

from pipeline_lib.errors import UserError
from pipeline_lib.spec.data_jobs import DataJob, NoisySample, Split, erased_keys
from pipeline_lib.spec.identity import digest
from pipeline_lib.spec.plan import Plan
from pipeline_lib.spec.stages import Evaluation, Stage

Job = DataJob | Stage | Evaluation


def output(job: Job) -> Path:
    return job.marker if isinstance(job, Stage | Evaluation) else job.path


class Graph:
    def __init__(self, plan: Plan, preconditions: Path) -> None:
        """A precondition is a file that says "fetched" or "checked". It holds for this call alone."""
        self.plan, self.preconditions = plan, preconditions
        jobs: list[Job] = [*plan.data.values(), *plan.stages.values(), *plan.evaluations.values()]
        self.jobs = {str(output(job)): job for job in jobs}
        self.wordnets = {digest(grid.wordnet): grid.wordnet for grid in plan.experiment.grids}
        self.can_make, self.exists = cache(self._can_make), cache(Path.exists)

    @cached_property
    def results(self) -> list[Path]:
        return [output(job) for job in self.jobs.values() if isinstance(job, Stage | Evaluation)]

    def rows(self, job: Job) -> list[Path]:
        """The data files to have before a job. Their paths say what is in them, so their dates mean nothing.

        Snakemake deletes a forced job's output first, so a file that could not be made again is kept out of its sight.
        A finished job asks for no file that is gone.
        """
        is_finished = self.exists(output(job))
        return [path for path in _data_of(job) if self.can_make(path) and (self.exists(path) or not is_finished)]

    @cached_property
    def lacking_splits(self) -> list[Path]:
        """They are made even if no job needs them now, as the store must hold a task's rows before its file goes."""
        splits = (job.path for job in self.plan.data.values() if isinstance(job, Split) and not job.separation)
        return [
            path for path in splits if self.can_make(path) and not (self.exists(path) or erased_keys(path).exists())
        ]

    def refuse_lost_rows(self) -> None:
        """Work that is left must not need rows that are neither in the store nor in their source any more."""
        for job in self.jobs.values():
            if isinstance(job, Stage | Evaluation) and not self.exists(output(job)):
                erased = {it.rows for it in job.scorings if it.is_erased} if isinstance(job, Evaluation) else set()
                for path in _data_of(job):
                    if not (self._is_at_hand(path) or path in erased):
                        split = self._lost_split(path)
                        raise UserError(
                            f"{job.key} needs rows of task {split.source.name!r} that are not in the store, and there "
                            f"is no file {split.source.missing_file(split.part)} to read them from. Restore that file"
                        )

    def _lost_split(self, path: Path) -> Split:
        job = self.plan.data[path]
        if isinstance(job, Split) and not job.inputs:
            return job
        return self._lost_split(self._lacks(job)[0])

    def earlier_work(self, job: Stage | Evaluation) -> list[Path]:
        """The stage that a job continues or scores, and any evaluation whose answers it reuses."""
        if isinstance(job, Stage):
            return [self.plan.stages[job.previous].marker] if job.previous else []
        return [job.stage.marker, *self._reused.get(job.key, [])]

    def preconditions_before(self, job: Job) -> list[Path]:
        """None for a finished job: Snakemake reruns all that lies behind a file it makes."""
        if self.exists(output(job)):
            return []
        if isinstance(job, NoisySample | Stage | Evaluation):
            return [self.checked]
        return [self._wordnet_precondition(job)] if isinstance(job, Split) and job.source.needs_wordnet else []

    @cached_property
    def checked(self) -> Path:
        return self.preconditions / "checked"

    def model_precondition(self, key: str) -> Path:
        return self.preconditions / f"model-{key}"

    def check_inputs(self) -> list[Path]:
        """The models and whole splits, and WordNet if any augmenting is left."""
        data = self.plan.data.values()
        noisy = [job for job in data if isinstance(job, NoisySample) and not self.exists(job.path)]
        return [
            *map(self.model_precondition, self.plan.models),
            *dict.fromkeys(self._wordnet_precondition(job.sample.split) for job in noisy),
            *(job.path for job in data if isinstance(job, Split) and self.can_make(job.path)),
        ]

    def _can_make(self, path: Path) -> bool:
        job = self.plan.data[path]
        if isinstance(job, Split) and not job.inputs:
            return not job.source.missing_file(job.part)
        return not self._lacks(job)

    def _lacks(self, job: DataJob) -> list[Path]:
        has_keys = {path for path in job.compared if erased_keys(path).exists()}
        return [path for path in job.inputs if not (self._is_at_hand(path) or path in has_keys)]

    def _is_at_hand(self, path: Path) -> bool:
        return self.exists(path) or self.can_make(path)

    def _wordnet_precondition(self, split: Split) -> Path:
        return self.preconditions / f"wordnet-{digest(split.wordnet)}"

    @cached_property
    def _reused(self) -> dict[str, list[Path]]:
        runs = [run for run in self.plan.runs if run.method_config.method.keeps_old_answers]
        return {later.key: [earlier.marker] for run in runs for earlier, later in pairwise(run.evaluations)}


def _data_of(job: Job) -> list[Path]:
    if isinstance(job, Evaluation):
        return [scoring.rows for scoring in job.scorings]
    return list(job.data) if isinstance(job, Stage) else job.inputs


class Chains:
    """Lines up stages and their evaluations, to run in one allocation. A chain ends where two orders part."""

    def __init__(self, plan: Plan) -> None:
        followers = Counter(stage.previous for stage in plan.stages.values())
        scoring: dict[str, list[Evaluation]] = defaultdict(list)
        for evaluation in plan.evaluations.values():
            scoring[evaluation.stage.key].append(evaluation)
        self.names: dict[str, str] = {}
        self.before: dict[str, list[Path]] = {}
        last: dict[str, list[Path]] = {}
        for stage in plan.stages.values():
            parent = stage.previous
            name = self.names[parent] if parent and followers[parent] == 1 else f"chain-{digest(stage.key)}"
            jobs: list[Stage | Evaluation] = [stage, *scoring[stage.key]]
            for job in jobs:
                # Snakemake adds up the GPUs of jobs that could run side by side, so none may.
                self.names[job.key], self.before[job.key] = name, last.get(name, [])
                last[name] = [output(job)]
