"""How large an experiment's models and data are, without loading a model or using the network."""

import json
from functools import cache
from pathlib import Path
from statistics import fmean

import pyarrow.parquet as pq

from pipeline_lib.commands.base_model import repository
from pipeline_lib.commands.measurements import (
    CHARACTERS_PER_TOKEN,
    MODELS,
    TEST_SETS,
    UNKNOWN_TASK,
    ModelShape,
    TaskSize,
)
from pipeline_lib.data.fetch import read_split
from pipeline_lib.data.model_files import model_family, model_folder, parameter_count
from pipeline_lib.errors import UserError
from pipeline_lib.spec.data_jobs import NoisySample, Sample, ScoredRows, Split
from pipeline_lib.spec.models import ModelRef
from pipeline_lib.spec.own_task import OwnTask
from pipeline_lib.spec.plan import Plan
from pipeline_lib.spec.task import Task

_ROWS_MEASURED = 1000


def model_shape(model: ModelRef) -> ModelShape | None:
    """None for a model that is neither fetched nor known."""
    try:
        folder = model_folder(model)
    except UserError:
        if model.is_folder:
            raise
        return MODELS.get(repository(model))
    config, family = json.loads((folder / "config.json").read_bytes()), model_family(folder)
    if family == "t5":
        return ModelShape(family, parameter_count(model), 3 * config["num_layers"], config["d_model"])
    return ModelShape(family, parameter_count(model), config["num_hidden_layers"], config["hidden_size"])


def stored_size(path: Path, max_tokens: int) -> TaskSize:
    """Of a data file in the store."""
    with pq.ParquetFile(path) as file:
        task = Task.model_validate_json(file.schema_arrow.metadata[b"task"])
        texts = next(file.iter_batches(_ROWS_MEASURED, columns=["text"]))["text"].to_pylist()
        return _size(task, file.metadata.num_rows, texts, max_tokens)


class DataSizes:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.guessed: set[str] = set()
        """The tasks of which nothing is known until they are fetched."""
        self.of = cache(self._of)

    def _of(self, path: Path, max_tokens: int) -> TaskSize:
        """Of a data file of the plan, whether or not it is made yet."""
        job = self.plan.data[path]
        if isinstance(job, Split):
            return self._of_split(job, max_tokens)
        if isinstance(job, NoisySample):
            return self.of(job.sample.path, max_tokens)
        assert isinstance(job, Sample | ScoredRows)
        rows, tokens = self.of(job.split.path, max_tokens)
        if isinstance(job, ScoredRows) and job.outside:
            rows -= self.of(job.outside.path, max_tokens).rows
        return TaskSize(min(rows, job.size) if isinstance(job.size, int) else rows, tokens)

    def _of_split(self, split: Split, max_tokens: int) -> TaskSize:
        if split.path.exists():
            return stored_size(split.path, max_tokens)
        name, definition = split.source.name, split.source.definition
        is_own = isinstance(definition, OwnTask)
        if isinstance(definition, OwnTask) and definition.dataset is None:
            rows = read_split(split)
            texts = [example.text for example in rows.examples[:_ROWS_MEASURED]]
            return _size(rows.task, len(rows.examples), texts, max_tokens)
        if is_own or name not in TEST_SETS:
            self.guessed.add(name)
        size = UNKNOWN_TASK if name in self.guessed else TEST_SETS[name]
        return TaskSize(size.rows, min(size.tokens, max_tokens))


def _size(task: Task, rows: int, texts: list[str], max_tokens: int) -> TaskSize:
    return TaskSize(rows, fmean(min(len(task.prompt(text)) / CHARACTERS_PER_TOKEN, max_tokens) for text in texts))
