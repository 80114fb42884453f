"""Finds what would spoil an experiment, before any of it is queued."""

from collections import defaultdict

from pipeline_lib.data.checks import check_splits
from pipeline_lib.data.codec import Codec
from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.data.model_files import model_folder
from pipeline_lib.errors import UserError
from pipeline_lib.spec.data_jobs import Sample, Split
from pipeline_lib.spec.models import ModelRef
from pipeline_lib.spec.own_task import OwnTask
from pipeline_lib.spec.plan import Plan
from pipeline_lib.spec.settings import Experiment
from pipeline_lib.spec.task import Task


def check_experiment(experiment: Experiment) -> None:
    plan = Plan(experiment)
    tasks = _check_files(plan)
    readers: dict[tuple[ModelRef, int, int], set[str]] = defaultdict(set)
    for run in plan.runs:
        readers[run.model, run.contender.train.max_source_tokens, run.grid.max_answer_tokens].update(run.tasks)
    for (model, max_source_tokens, max_answer_tokens), names in readers.items():
        codec = Codec(model_folder(model), max_source_tokens)
        try:
            for task in tasks:
                if task.name in names:
                    codec.check(task, max_answer_tokens)
        except UserError as error:
            raise UserError(f"model {model.name}: {error}") from None


def _check_files(plan: Plan) -> list[Task]:
    """Compare each training file with its test file, if the experiment reads one, and return the tasks."""
    tasks = {}
    for split in plan.data.values():
        if isinstance(split, Split) and split.part == "train":
            train = ExampleSet.read(split.path)
            test = Split(source=split.source, part="test").path
            if test in plan.data:
                check_splits(train, ExampleSet.read(test))
            tasks[split.path] = train.task
    for job in plan.data.values():
        if isinstance(job, Sample) and isinstance(job.split.source.definition, OwnTask):
            task = tasks[job.split.path]
            if job.size != "all" and job.size < len(task.labels):
                raise UserError(
                    f"task {task.name!r} has {len(task.labels)} labels, but samples draws {job.size} rows in all, "
                    "so some labels would never be trained. Raise samples, or set it to all"
                )
    return list(tasks.values())
