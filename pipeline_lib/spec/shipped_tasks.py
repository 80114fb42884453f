"""The tasks that come with the package: one YAML file each in `config/tasks/`."""

from functools import cache
from typing import ClassVar, Literal

import yaml

from pipeline_lib.files import BUNDLE
from pipeline_lib.spec.schema import Schema
from pipeline_lib.spec.task import Cut, TextField

TASK_FOLDER = BUNDLE / "config" / "tasks"


class BenchmarkTask(Schema):
    """A task of O-LoRA's benchmark. Its rows, labels and instruction are fetched."""

    metric: ClassVar[str] = "accuracy"
    folder: str
    """Under `CL_Benchmark/`, as family/dataset."""
    blob_ids: dict[Literal["train", "test", "labels"], str]
    """Git's ids of the upstream files."""
    fields: tuple[TextField, ...]
    keyword: str | None = None
    held_out_by: str | None = None
    unlabelled: str | None = None
    """The label of test rows that have no right answer. They are dropped, and counted."""


class SuperNITask(Schema):
    """A task of SAPT's selection from Super-NaturalInstructions. Its rows and its definition are fetched."""

    metric: ClassVar[str] = "superni_rouge_l"
    max_answer_tokens: ClassVar[int] = 50
    benchmark: Literal["superni"]
    folder: str
    blob_ids: dict[Literal["train", "test"], str]


class TraceTask(Schema):
    """A task of TRACE. Each of its rows holds a whole prompt."""

    max_answer_tokens: ClassVar[int] = 512
    benchmark: Literal["trace"]
    folder: str
    blob_ids: dict[Literal["train", "test"], str]
    metric: str
    text_after: str
    """The marker that ends the instruction."""
    suffix: str
    fields: tuple[TextField, ...] = (TextField(name="text"),)
    cut: Cut = "middle"


class IntentTask(Schema):
    """banking77, whose labels are dealt into batches that are each a task."""

    metric: ClassVar[str] = "accuracy"
    benchmark: Literal["banking77"]
    batches: int
    blob_ids: dict[Literal["train", "test"], str]


class GlossTask(Schema):
    """A task whose texts are WordNet's definitions and whose labels are its lexicographers' categories."""

    metric: ClassVar[str] = "accuracy"
    instruction: str
    classes: dict[str, tuple[str, ...]]
    """For each label, lexicographer files such as `noun.food`, or subject fields such as `topic:law`."""
    train_rows: int
    test_rows: int
    """Both for each label."""


PublishedTask = BenchmarkTask | SuperNITask | TraceTask | IntentTask
BATCHED = "banking77"
_KINDS: dict[str | None, type[PublishedTask]] = {
    None: BenchmarkTask,
    "superni": SuperNITask,
    "trace": TraceTask,
    BATCHED: IntentTask,
}


def batch_names(name: str, batches: int) -> tuple[str, ...]:
    return tuple(f"{name}-{number}" for number in range(1, batches + 1))


def shipped_batches() -> tuple[str, ...]:
    task = shipped_task(BATCHED)
    assert isinstance(task, IntentTask)
    return batch_names(BATCHED, task.batches)


def shipped_names() -> list[str]:
    return sorted([*(path.stem for path in TASK_FOLDER.glob("*.yaml") if path.stem != BATCHED), *shipped_batches()])


@cache
def shipped_task(name: str) -> PublishedTask | GlossTask:
    path = TASK_FOLDER / f"{name}.yaml"
    settings = yaml.safe_load(path.read_bytes())
    return (GlossTask if "classes" in settings else _KINDS[settings.get("benchmark")]).parse(settings, str(path))
