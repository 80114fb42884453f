"""A task's rows, and the Parquet file that holds them between jobs."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline_lib.errors import UserError
from pipeline_lib.files import atomically
from pipeline_lib.spec.records import Origin
from pipeline_lib.spec.task import Task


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
