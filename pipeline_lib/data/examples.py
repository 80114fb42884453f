"""A task's rows, and the Parquet file that holds them between jobs."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline_lib.errors import UserError
from pipeline_lib.files import atomically
from pipeline_lib.spec.records import Origin
from pipeline_lib.spec.task import Task, label_key


@dataclass(frozen=True)
class Example:
    row: int
    """Its place in the source file, from 0."""
    text: str
    label: str
    """The answer that training supervises: a label, or a written answer's first reference."""
    noisy: tuple[str, ...] = ()
    alternatives: tuple[str, ...] = ()
    """Further references that count as right."""

    @property
    def references(self) -> tuple[str, ...]:
        return (self.label, *self.alternatives)


@dataclass(frozen=True)
class ExampleSet:
    task: Task
    origin: Origin
    examples: list[Example]

    def among(self, learnt: Sequence[Task]) -> "ExampleSet":
        """The rows as they are scored after these tasks: a batch has all labels so far, each in its first spelling."""
        if not self.task.grows:
            return self
        task = self.task.among(learnt)
        first = {label_key(label): label for label in task.labels}
        spelling = {label: first.get(label_key(label), label) for label in {row.label for row in self.examples}}
        return ExampleSet(task, self.origin, [replace(row, label=spelling[row.label]) for row in self.examples])

    def write(self, path: Path) -> None:
        texts = pa.list_(pa.string())
        schema = pa.schema(
            {"row": pa.int64(), "text": pa.string(), "label": pa.string(), "noisy": texts, "alternatives": texts},
            metadata={"task": self.task.model_dump_json(), "origin": self.origin.model_dump_json()},
        )
        with atomically(path) as partial:
            pq.write_table(pa.Table.from_pylist([vars(example) for example in self.examples], schema), partial)

    @staticmethod
    def task_in(path: Path) -> str | None:
        """The name of a file's task, unless the file is damaged."""
        with suppress(OSError, pa.ArrowException):
            return Task.model_validate_json(pq.read_schema(path).metadata[b"task"]).name
        return None

    @classmethod
    def read(cls, path: Path) -> "ExampleSet":
        try:
            table = pq.ParquetFile(path).read()
        except (OSError, pa.ArrowException):
            raise UserError(f"{path} is missing or damaged. Delete it, and the next run makes it again") from None
        about = table.schema.metadata
        examples = [
            Example(row["row"], row["text"], row["label"], tuple(row["noisy"]), tuple(row.get("alternatives", ())))
            for row in table.to_pylist()
        ]
        return cls(Task.model_validate_json(about[b"task"]), Origin.model_validate_json(about[b"origin"]), examples)


def distinct(examples: Iterable[Example]) -> list[Example]:
    """A repeated row says nothing new, and its twin would give it away when it is left out."""
    return list({(" ".join(row.text.casefold().split()), row.label): row for row in examples}.values())


def spelt_alike(samples: Sequence[ExampleSet], learnt: Sequence[Task]) -> list[ExampleSet]:
    """Training rows in which a label that returns from an earlier batch is spelt as it was there."""
    spelt: list[ExampleSet] = []
    for sample in samples:
        rows = sample.among([*learnt, *(earlier.task for earlier in spelt)])
        first = {label_key(label): label for label in rows.task.labels}
        own = tuple(first[label_key(label)] for label in sample.task.labels)
        spelt.append(
            replace(rows, task=sample.task.model_copy(update={"labels": own})) if sample.task.grows else sample
        )
    return spelt
