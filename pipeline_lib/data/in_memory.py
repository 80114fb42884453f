"""Turns the texts and labels that a Python caller passes into a task and its rows, as a file's would be."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pipeline_lib.data.checks import check_labels
from pipeline_lib.data.examples import Example, ExampleSet
from pipeline_lib.data.labels import Labels
from pipeline_lib.data.readers.cells import FileRow
from pipeline_lib.data.user_texts import format_row
from pipeline_lib.errors import UserError, unknown
from pipeline_lib.spec.identity import digest
from pipeline_lib.spec.own_task import OwnTask
from pipeline_lib.spec.records import Origin
from pipeline_lib.spec.task import GROWING_HEADER, Task, TextField, prompt_header

Text = str | Sequence[str]
_FIELDS = (TextField(name="text", before="Text: "),)
_INSTRUCTION: str = OwnTask.model_fields["instruction"].default


def examples_from(
    texts: Iterable[str], labels: Iterable[object], name: str | None, instruction: str | None, learnt: Sequence[Task]
) -> ExampleSet:
    texts, labels = _listed(texts, "texts"), _listed(labels, "labels")
    if len(texts) != len(labels) or not texts:
        raise UserError(f"learn needs one label for each text, and got {len(texts)} texts and {len(labels)} labels")
    if not all(isinstance(given, str | None) for given in (name, instruction)):
        raise UserError("a task's name and its instruction must be text")
    if instruction and not name:
        raise UserError("an instruction belongs to a task of its own: name it with task=")
    rows = [
        FileRow(number, ("" if label is None or label != label else str(label),))
        for number, label in enumerate(labels, 1)
    ]
    spelling = Labels(rows, "labels", {})
    header = prompt_header("Classification", name, instruction or _INSTRUCTION, spelling.all) if name else None
    task = Task(
        name=name or f"batch {len(learnt) + 1}", header=header or GROWING_HEADER, labels=spelling.all, fields=_FIELDS
    )
    if task.name in {earlier.name for earlier in learnt}:
        raise UserError(f"task {task.name!r} has been learnt already. Give this one another name")
    check_labels(task)
    pairs = [(text, spelling.of(row, "labels")) for text, row in zip(format_texts(task, texts), rows, strict=True)]
    return ExampleSet(task, Origin(content_id=digest(pairs)), [Example(row, *pair) for row, pair in enumerate(pairs)])


def task_to_answer(learnt: Sequence[Task], name: str | None) -> Task:
    """Without a name: the only task, or else all that were learnt without one, with all their labels."""
    by_name = {task.name: task for task in learnt}
    if not learnt:
        raise UserError("nothing has been learnt yet, so there are no labels to predict")
    if name is not None:
        if name not in by_name:
            raise UserError(unknown("task", name, by_name))
        return by_name[name]
    if len(learnt) == 1:
        return learnt[0]
    if unnamed := [task for task in learnt if task.grows]:
        return unnamed[0].among(learnt).model_copy(update={"name": "all batches"})
    raise UserError(f"say which task the texts are for, since each has its own prompt: {', '.join(by_name)}")


def format_texts(task: Task, texts: Iterable[Text]) -> list[str]:
    return [_format(task, number, text) for number, text in enumerate(_listed(texts, "texts"), 1)]


def _listed(values: Iterable[Any], what: str) -> list[Any]:
    if isinstance(values, str):
        raise UserError(f"expected a list of {what}, not one text")
    if hasattr(values, "columns") or isinstance(values, Mapping):  # iterating over these gives their columns' names
        raise UserError(f"expected a list of {what}, not a table: pass a column, or its rows as tuples")
    return list(values)


def _format(task: Task, number: int, text: object) -> str:
    cells = tuple(text) if isinstance(text, Iterable) and not isinstance(text, str | Mapping) else (text,)
    strings = tuple(cell for cell in cells if isinstance(cell, str))
    if not len(strings) == len(cells) == len(task.fields):
        fields = ", ".join(field.name for field in task.fields)
        raise UserError(f"texts, row {number}: task {task.name!r} needs one string for each of: {fields}")
    return format_row(task, FileRow(number, strings), "texts")
