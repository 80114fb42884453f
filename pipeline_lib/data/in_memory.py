"""The tasks of a `Learner` outside any experiment: their rows, their names, and how one follows the others."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from pipeline_lib.data.checks import check_labels
from pipeline_lib.data.examples import Example, ExampleSet
from pipeline_lib.data.fields import field_value
from pipeline_lib.data.labels import Labels
from pipeline_lib.data.own import written_examples
from pipeline_lib.data.own_prompts import labelled_task
from pipeline_lib.data.readers.cells import FileRow
from pipeline_lib.data.user_texts import format_row
from pipeline_lib.errors import UserError, listed, unknown
from pipeline_lib.spec.declaration import Declaration
from pipeline_lib.spec.identity import digest
from pipeline_lib.spec.own_task import OwnTask
from pipeline_lib.spec.records import Origin
from pipeline_lib.spec.task import Task

Text = str | Sequence[str]


def examples_from(
    texts: Iterable[Text], labels: Iterable[object], name: str | None, instruction: str | None, learnt: Sequence[Task]
) -> ExampleSet:
    texts, labels = _listed(texts, "texts"), _cells(labels, "labels")
    if len(texts) != len(labels) or not texts:
        raise UserError(f"learn needs one label for each text, and got {len(texts)} texts and {len(labels)} labels")
    own_name, grows = next_name(name, instruction, learnt, is_written=False), not name
    rows = [FileRow(number, ("" if label is None else str(label),)) for number, label in enumerate(labels, 1)]
    spelling = Labels(rows, "labels", {}, grows=grows)
    settings = OwnTask.parse({"train": own_name} | ({"instruction": instruction} if instruction else {}), "learn")
    task = _as_first_batch(labelled_task(own_name, settings, spelling.all, grows=grows), learnt)
    check_labels(task)
    pairs = [(text, spelling.of(row, "labels")) for text, row in zip(format_texts(task, texts), rows, strict=True)]
    return ExampleSet(task, Origin(content_id=digest(pairs)), [Example(row, *pair) for row, pair in enumerate(pairs)])


def written_examples_from(
    texts: Iterable[Text], targets: Iterable[Any], name: str | None, instruction: str | None, learnt: Sequence[Task]
) -> ExampleSet:
    own_name = next_name(name, instruction, learnt, is_written=True)
    return written_examples(_cells(texts, "texts"), _cells(targets, "targets"), own_name, instruction)


def next_name(name: str | None, instruction: str | None, learnt: Sequence[Task], *, is_written: bool) -> str:
    if not all(isinstance(given, str | None) for given in (name, instruction)):
        raise UserError("a task's name and its instruction must be text")
    if instruction and not (name or is_written):
        raise UserError(
            "an instruction can be given only for a named task. Name the task with --task, or in Python with task="
        )
    taken = {earlier.name for earlier in learnt}
    if name in taken:
        raise UserError(f"task {name!r} has been learnt already. Give this one another name")
    numbered = (f"{'task' if is_written else 'batch'} {number}" for number in count(len(learnt) + 1))
    return name or next(free for free in numbered if free not in taken)


def following(rows: ExampleSet, learnt: Sequence[Task]) -> ExampleSet:
    """A batch's rows under the prompt of the batches before it, whatever its own columns are called."""
    own, task = rows.task, _as_first_batch(rows.task, learnt)
    if task.fields == own.fields:
        return replace(rows, task=task)
    if len(task.fields) != len(own.fields):
        columns = listed([field.name for field in task.fields])
        raise UserError(
            f"the earlier batches were trained on the text columns {columns}. Give --text once for each of them"
        )
    names = [field.name for field in task.fields]
    names = names if set(names) == {field.name for field in own.fields} else [field.name for field in own.fields]
    texts = (task.text([field_value(own, example.text, name) for name in names]) for example in rows.examples)
    examples = [replace(example, text=text) for example, text in zip(rows.examples, texts, strict=True)]
    return ExampleSet(task, rows.origin, examples)


def refuse_unlearnable(
    method: Declaration, task: Task, learnt: Sequence[Task], *, may_stay_alone: bool = False
) -> None:
    """With `may_stay_alone`, any method may learn a first batch, since an only task needs no name."""
    if task.is_written and method.needs_labels:
        raise UserError(
            f"method {method.name} {method.needs_labels}, and task {task.name!r} has written answers, not labels. "
            "Learn it with a language model and another method, such as inclora+recall"
        )
    if task.grows and method.needs_task_id and (learnt or not may_stay_alone):
        raise UserError(
            f"method {method.name} must be told which task a row is from, so it cannot add labels to a single "
            "classifier. Name the task with --task, or in Python with task="
        )
    whole = task.among(learnt)
    if len(whole.labels) == 1:
        raise UserError(f"the first batch needs at least two labels, and every row has {whole.labels[0]!r}")
    check_labels(whole)


def _as_first_batch(task: Task, learnt: Sequence[Task]) -> Task:
    first = next((earlier for earlier in learnt if earlier.grows and task.grows), task)
    return task.model_copy(update={"header": first.header, "fields": first.fields, "suffix": first.suffix})


def task_to_answer(learnt: Sequence[Task], name: str | None) -> Task:
    """Without a name: the only task, or else all that were learnt without one, with all their labels."""
    by_name = {task.name: task for task in learnt}
    if not learnt:
        raise UserError("nothing has been learnt yet, so there are no labels to predict")
    if name is not None:
        if name not in by_name:
            raise UserError(unknown("task", name, by_name))
        return by_name[name].among(learnt)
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


def _cells(values: Iterable[Any], what: str) -> list[Any]:
    """With None for every kind of missing value, which would otherwise be read as text."""
    from pandas import isna

    # For a row of several values, isna gives an array.
    return [None if isna(value) is True else value for value in _listed(values, what)]


def _format(task: Task, number: int, text: object) -> str:
    cells = tuple(text) if isinstance(text, Iterable) and not isinstance(text, str | Mapping) else (text,)
    strings = tuple(cell for cell in cells if isinstance(cell, str))
    if not len(strings) == len(cells) == len(task.fields):
        fields = ", ".join(field.name for field in task.fields)
        raise UserError(f"texts, row {number}: task {task.name!r} needs one string for each of: {fields}")
    return format_row(task, FileRow(number, strings), "texts")
