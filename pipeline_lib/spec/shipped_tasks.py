"""The tasks that come with the package: one YAML file each in `config/tasks/`."""

from functools import cache
from typing import Literal

import yaml

from pipeline_lib.files import BUNDLE
from pipeline_lib.spec.schema import Schema
from pipeline_lib.spec.task import TextField

TASK_FOLDER = BUNDLE / "config" / "tasks"


class BenchmarkTask(Schema):
    """A task of O-LoRA's benchmark. Its rows, labels and instruction are fetched."""

    folder: str
    """Under `CL_Benchmark/`, as family/dataset."""
    blob_ids: dict[Literal["train", "test", "labels"], str]
    """Git's ids of the upstream files."""
    fields: tuple[TextField, ...]
    keyword: str | None = None
    held_out_by: str | None = None
    unlabelled: str | None = None
    """The label of test rows that have no right answer. They are dropped, and counted."""


class GlossTask(Schema):
    """A task whose texts are WordNet's definitions and whose labels are its lexicographers' categories."""

    instruction: str
    classes: dict[str, tuple[str, ...]]
    """For each label, lexicographer files such as `noun.food`, or subject fields such as `topic:law`."""
    train_rows: int
    test_rows: int
    """Both for each label."""


def shipped_names() -> list[str]:
    return sorted(path.stem for path in TASK_FOLDER.glob("*.yaml"))


@cache
def shipped_task(name: str) -> BenchmarkTask | GlossTask:
    path = TASK_FOLDER / f"{name}.yaml"
    settings = yaml.safe_load(path.read_bytes())
    return (GlossTask if "classes" in settings else BenchmarkTask).parse(settings, str(path))
