"""What would make a task's score meaningless, found before any training and without a model."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

from pipeline_lib.data.answers import normalise
from pipeline_lib.data.examples import Example, ExampleSet
from pipeline_lib.data.labels import IF_WRITTEN
from pipeline_lib.data.overlap import among, text_keys
from pipeline_lib.errors import UserError, unknown
from pipeline_lib.spec.task import Task

_log = logging.getLogger(__name__)


def check_splits(train: ExampleSet, test: ExampleSet, place: Callable[[Example], str] | None = None) -> None:
    """`place` says where a test row is, for a caller that knows the file."""
    task = train.task
    place = place or partial(_test_row, task)
    check_labels(task)
    if test.task.header != task.header:
        raise UserError(
            f"task {task.name!r}: its training and test files have different instructions. Take both files from the "
            "same version of the data"
        )
    if not (task.is_written or task.grows):  # a batch may be tested on earlier batches' labels
        refuse_unknown_labels(task, test, place)
    if seen := among(test, text_keys(train)):
        problem = (
            f"{place(seen[0])}: {seen[0].text[:60]!r} also occurs in training. "
            f"Such test rows: {len(seen)} of {len(test.examples)}"
        )
        if task.in_benchmark and not (train.origin.substitute or test.origin.substitute):
            _log.warning("%s. They are kept, as in published results", problem)
        else:
            raise UserError(f"{problem}. Remove them" + ("" if task.in_benchmark else ", or set drop_overlap: true"))


def check_batch(earlier: Sequence[Task], batch: Task, test: ExampleSet | None) -> None:
    """A batch of the class-incremental scenario, with the labels of the batches before it."""
    check_labels(task := batch.among(earlier))
    if test:
        refuse_unknown_labels(task, test.among(earlier), partial(_test_row, task))


def _test_row(task: Task, example: Example) -> str:
    return f"task {task.name!r}, test row {example.row + 1}"


def refuse_unknown_labels(task: Task, test: ExampleSet, place: Callable[[Example], str]) -> None:
    known = set(task.labels)
    if strays := [example for example in test.examples if example.label not in known]:
        hint = f". {IF_WRITTEN}" if 2 * len(strays) > len(test.examples) else ""
        raise UserError(
            f"{place(strays[0])}: {unknown('label', strays[0].label, task.labels)}. Test rows with a label that "
            f"no training row has: {len(strays)}. Correct them, or add training rows{hint}"
        )


def check_other_task(test: ExampleSet, trained: str, keys: set[str], *, are_shipped: bool) -> None:
    """`keys` are those of the training rows of `trained`, another task of the same order."""
    seen = among(test, keys)
    problem = (
        f"task {test.task.name!r}, test row {seen[0].row + 1}: {seen[0].text[:60]!r} also occurs in the training rows "
        f"of task {trained!r}. Such test rows: {len(seen)} of {len(test.examples)}"
    )
    if not are_shipped:
        advice = f"Remove them from one of the files, or set drop_overlap: true for {test.task.name!r}"
        raise UserError(f"{problem}. " + (f"Remove them from {trained!r}" if test.task.in_benchmark else advice))
    _log.warning("%s. They are kept, as in published results", problem)


def check_labels(task: Task) -> None:
    rule = "answers are compared without case and punctuation. Rename it in the rows, or under a task's label_names"
    labels: dict[str, str] = {}
    for label in task.labels:
        if not (answer := normalise(label)):
            raise UserError(f"task {task.name!r}: the label {label!r} would equal an empty answer, since {rule}")
        if (other := labels.setdefault(answer, label)) != label:
            raise UserError(
                f"task {task.name!r}: the labels {other!r} and {label!r} cannot be told apart, since {rule}"
            )
