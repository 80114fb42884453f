"""The files that each job reads: the edges of the workflow's graph."""

import uuid
from collections import Counter, defaultdict
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from pipeline_lib.spec.data_jobs import NoisySample, Sample, ScoredRows, Split
from pipeline_lib.spec.identity import STORE, digest
from pipeline_lib.spec.plan import DataJob, Plan
from pipeline_lib.spec.stages import Evaluation, Stage

Job = DataJob | Stage | Evaluation


def output(job: Job) -> Path:
    return job.marker if isinstance(job, Stage) else job.summary if isinstance(job, Evaluation) else job.path


class Graph:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        jobs: list[Job] = [*plan.data.values(), *plan.stages.values(), *plan.evaluations.values()]
        self.jobs = {str(output(job)): job for job in jobs}
        # A gate is a file that says "fetched" or "checked". It holds for one invocation, as a cache can be emptied.
        self.gates = STORE / "gates" / uuid.uuid4().hex[:12]
        self.wordnets = {digest(grid.wordnet): grid.wordnet for grid in plan.experiment.grids}

    @cached_property
    def results(self) -> list[Path]:
        return [output(job) for job in self.jobs.values() if isinstance(job, Stage | Evaluation)]

    def rows(self, job: Job) -> list[Path]:
        """The data files that a job reads. Their paths say what is in them, so their dates mean nothing."""
        match job:
            case Split():
                return []
            case Sample():
                return [job.split.path]
            case NoisySample():
                return [job.sample.path]
            case ScoredRows():
                return [job.split.path, *([job.outside.path] if job.outside else [])]
            case Stage():
                return list(job.data)
            case Evaluation():
                return [scoring.rows for scoring in job.scorings]

    def earlier_work(self, job: Stage | Evaluation) -> list[Path]:
        """The stage that a job continues or scores, and any evaluation whose answers it reuses."""
        if isinstance(job, Stage):
            return [self.plan.stages[job.previous].marker] if job.previous else []
        return [job.stage.marker, *self._reused.get(job.key, [])]

    def gates_before(self, job: Job) -> list[Path]:
        """None for a finished job: Snakemake reruns all that lies behind a file it makes."""
        if output(job).exists():
            return []
        if isinstance(job, NoisySample | Stage | Evaluation):
            return [self.checked]
        return [self._wordnet_gate(job)] if isinstance(job, Split) and job.source.needs_wordnet else []

    @cached_property
    def checked(self) -> Path:
        return self.gates / "checked"

    def check_inputs(self) -> list[Path]:
        """The models and whole splits, and WordNet if any augmenting is left."""
        data = self.plan.data.values()
        noisy = [job for job in data if isinstance(job, NoisySample) and not job.path.exists()]
        return [
            *(self.gates / f"model-{key}" for key in self.plan.models),
            *dict.fromkeys(self._wordnet_gate(job.sample.split) for job in noisy),
            *(job.path for job in data if isinstance(job, Split)),
        ]

    def _wordnet_gate(self, split: Split) -> Path:
        return self.gates / f"wordnet-{digest(split.wordnet)}"

    @cached_property
    def _reused(self) -> dict[str, list[Path]]:
        runs = [run for run in self.plan.runs if run.contender.method.keeps_old_answers]
        return {later.key: [earlier.summary] for run in runs for earlier, later in pairwise(run.evaluations)}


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
