"""`cgcl plan`: an experiment's work, what is left of it, and what that will cost."""

import shutil
from functools import cache
from pathlib import Path

from rich.filesize import decimal

from pipeline_lib.commands import measurements
from pipeline_lib.data.fetch import read_split
from pipeline_lib.errors import listed
from pipeline_lib.jobs import workload
from pipeline_lib.jobs.captions import duration
from pipeline_lib.jobs.gpus import has_card_before_ampere, visible_gpus
from pipeline_lib.jobs.workload import Size
from pipeline_lib.spec.config_file import load_experiment
from pipeline_lib.spec.data_jobs import NoisySample, Sample, ScoredRows, Split
from pipeline_lib.spec.models import ModelRef
from pipeline_lib.spec.own_task import OwnTask
from pipeline_lib.spec.plan import Plan, distinct_runs
from pipeline_lib.spec.settings import Device, Training
from pipeline_lib.spec.sources import is_url
from pipeline_lib.spec.stages import Evaluation, Stage
from pipeline_lib.storage.inventory import finished_jobs

_START_SECONDS = 0.5
"""Of a job on one machine."""
_BYTES_PER_ANSWER = 8
_DEVICES = {"cpu": "a CPU", "bf16": "one GPU", "fp32": "one GPU in fp32"}


def describe_plan(config: Path, device: Device = "auto") -> str:
    plan = Plan(load_experiment(config))
    finished, estimate = finished_jobs(plan), _Estimate(plan, device)
    counts = {
        "runs": [
            all(job.key in finished for job in (*run.evaluations, run.bare) if job) for run in distinct_runs(plan.runs)
        ],
        "stages": [key in finished for key in plan.stages],
        "evaluations": [key in finished for key in plan.evaluations],
    }
    lines = [f"{plan.experiment.name}, in {plan.folder}/", "", f"{'':<12}{'planned':>8}{'done':>8}{'left':>8}"]
    lines += [f"{name:<12}{len(done):>8,}{sum(done):>8,}{done.count(False):>8,}" for name, done in counts.items()]
    for model in plan.models.values():
        stages = [job for job in plan.stages.values() if job.model == model and job.key not in finished]
        evaluations = [job for job in plan.evaluations.values() if job.stage.model == model and job.key not in finished]
        if stages or evaluations:
            unknown = f"{model.name}: no estimate until it is fetched, by `cgcl run {config} prepare`"
            lines += ["", estimate.add(model, stages, evaluations) or unknown]
    store = plan.store.root
    used = sum(path.stat().st_size for path in store.rglob("*") if path.is_file())
    lines += [
        "",
        f"Disk: {decimal(used)} in {store}/ now, about {decimal(round(estimate.disk))} more, "
        f"{decimal(shutil.disk_usage(store if store.exists() else '.').free)} free. Models are in your cache.",
    ]
    if estimate.guessed:
        lines.append(f"The sizes of these tasks are guessed until fetched: {listed(sorted(estimate.guessed), 8)}")
    return "\n".join(lines)


class _Estimate:
    def __init__(self, plan: Plan, device: Device) -> None:
        self.plan, self.device, self.latest = plan, device, measurements.latest_stages(plan.store)
        self.guessed: set[str] = set()
        """The tasks of which nothing is known until they are fetched."""
        self.size_of = cache(self._size_of)
        self.disk = sum(self._data_bytes(path) for path in plan.data if not path.exists())

    def add(self, model: ModelRef, stages: list[Stage], evaluations: list[Evaluation]) -> str | None:
        """Count the bytes of one model's unfinished jobs, and describe their time."""
        if not (shape := measurements.family_and_parameters(model)):
            return None
        (family, parameters), kind = shape, self._arithmetic(stages[0] if stages else evaluations[0].stage)
        trained, scored = sum(workload.training_tokens(stage, self.size_of) for stage in stages), 0.0
        counted: set[Path] = set()  # answers that later tasks cannot change are computed once
        for job in evaluations:
            passes = [each for each in job.scorings if not (each.predictions in counted or each.predictions.exists())]
            counted.update(each.predictions for each in passes)
            sizes = [self.size_of(each.rows, job.stage.train.max_source_tokens) for each in passes]
            scored += workload.scoring_tokens(job.stage, sizes)
            self.disk += sum(size.rows * (_BYTES_PER_ANSWER + _bytes(size.answer_tokens)) for size in sizes)
        for stage in stages:
            rows = self.size_of(stage.data[-1], stage.train.max_source_tokens).rows
            self.disk += workload.checkpoint_bytes(stage, parameters, rows)
        speed = measurements.speed_of(model, family, kind, self.latest)
        parts = {
            "training": trained * parameters / speed.training,
            "scoring": scored * parameters / speed.scoring,
            "starting jobs": _START_SECONDS * (len(stages) + len(evaluations)),
        }
        return (
            f"{model.name}: about {duration(sum(parts.values()))} on {_DEVICES[kind]}, summed over jobs\n"
            f"  {', '.join(f'{name} {duration(seconds)}' for name, seconds in parts.items())}\n"
            f"  {trained / 1e6:,.2f} million tokens to train on, and {scored / 1e6:,.2f} million to score\n"
            f"  speed from {speed.source}"
        )

    def _arithmetic(self, stage: Stage) -> str:
        device = stage.device if self.device == "auto" else self.device
        if device == "auto":
            on_gpu = self.latest[0].machine.device != "cpu" if self.latest else visible_gpus()
            device = "cuda" if on_gpu else "cpu"
        if device == "cpu":
            return "cpu"
        return "fp32" if stage.train.precision == "auto" and has_card_before_ampere() else workload.gpu_precision(stage)

    def _data_bytes(self, path: Path) -> float:
        job, size = self.plan.data[path], self.size_of(path, Training().max_source_tokens)
        copies = 1 + job.noise.copies if isinstance(job, NoisySample) else 1
        return size.rows * _bytes(copies * size.tokens + size.answer_tokens)

    def _size_of(self, path: Path, max_tokens: int) -> Size:
        job = self.plan.data[path]
        if path.exists():
            return workload.stored_size(path, max_tokens)
        if isinstance(job, NoisySample):
            return self.size_of(job.sample.path, max_tokens)
        if isinstance(job, Split):
            return self._split_size(job, max_tokens)
        whole = self.size_of(job.split.path, max_tokens)
        rows, per_class = whole.rows, isinstance(job, Sample) and job.per_class
        if isinstance(job, ScoredRows) and job.outside:
            rows -= self.size_of(job.outside.path, max_tokens).rows
        if isinstance(job.size, int):
            rows = min(rows, job.size * (whole.classes if per_class else 1))
        return whole._replace(rows=rows)

    def _split_size(self, job: Split, max_tokens: int) -> Size:
        source, definition = job.source, job.source.definition
        if apart := job.separation:
            return self.size_of(apart.test if apart.test and job.part == "test" else apart.train, max_tokens)
        if source.missing_file(job.part):
            return Size(0, 0)
        size, is_known = measurements.unfetched_size(source, job.part)
        is_here = source.files and not any(is_url(file.locations[0]) for file in source.files.values())
        if is_here and not (is_known or (isinstance(definition, OwnTask) and definition.dataset)):
            split = read_split(job)
            examples = [(example.text, example.label) for example in split.examples[: workload.ROWS_MEASURED]]
            return workload.measured_size(split.task, len(split.examples), examples, max_tokens)
        if not is_known:
            self.guessed.add(source.name)
        return size._replace(tokens=min(size.tokens, max_tokens))


def _bytes(tokens: float) -> float:
    return tokens * workload.BYTES_PER_TOKEN / 2  # Parquet halves text
