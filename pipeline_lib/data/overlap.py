"""When two rows hold the same text, and how scored rows are kept apart from the rows of every task that is trained."""

import hashlib
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from pipeline_lib.data.examples import Example, ExampleSet
from pipeline_lib.data.fields import field_value
from pipeline_lib.errors import UserError
from pipeline_lib.spec.data_jobs import Separation, erased_keys
from pipeline_lib.spec.task import Task

Reader = Callable[[Path], ExampleSet]


def text_key(task: Task, text: str) -> str:
    """Texts are the same if they differ only in case, spacing, Unicode form or their task's markers."""
    values = " ".join(field_value(task, text, field.name) for field in task.fields).strip() or text
    words = unicodedata.normalize("NFKC", values).casefold().split()
    return hashlib.blake2b(" ".join(words).encode(), digest_size=10).hexdigest()


def text_keys(rows: ExampleSet) -> set[str]:
    return {text_key(rows.task, example.text) for example in rows.examples}


def stored_keys(paths: Iterable[Path], read: Reader = ExampleSet.read) -> set[str]:
    """Erasing a file's texts leaves their keys, so that later tasks are still kept apart from them."""
    keys: set[str] = set()
    for path in paths:
        is_erased = not path.exists() and erased_keys(path).exists()
        keys.update(erased_keys(path).read_text().split() if is_erased else text_keys(read(path)))
    return keys


def among(rows: ExampleSet, keys: set[str]) -> list[Example]:
    return [example for example in rows.examples if text_key(rows.task, example.text) in keys]


def without(rows: ExampleSet, keys: set[str]) -> ExampleSet:
    """The other rows. Those that go are counted as dropped."""
    gone = {example.row for example in among(rows, keys)}
    origin = rows.origin.model_copy(update={"dropped_rows": rows.origin.dropped_rows + len(gone)})
    return ExampleSet(rows.task, origin, [example for example in rows.examples if example.row not in gone])


def separate(separation: Separation, part: str, read: Reader = ExampleSet.read) -> ExampleSet:
    """A text stays on the side on which an earlier task has it, as when each month's export repeats the last one's."""
    train, held_out = read(separation.train), stored_keys(separation.held_out_before, read)
    task = train.task
    if separation.test is None:
        parts = {"train": without(train, held_out)}
    else:
        test = read(separation.test)
        tested = (text_keys(test) - stored_keys(separation.trained_before, read)) | held_out
        whole = replace(train, examples=sorted(train.examples + test.examples, key=lambda example: example.row))
        parts = {
            "train": replace(without(whole, tested), origin=whole.origin),
            "test": replace(whole, examples=among(whole, tested)),
        }
    if untrained := set(task.labels) - {example.label for example in parts["train"].examples}:
        raise UserError(
            f"task {task.name!r}: every row with the label {min(untrained)!r} is a test row of an earlier task in the "
            "order, so none is left to train on. Add new rows"
        )
    if not parts["train"].examples:
        raise UserError(
            f"task {task.name!r}: every row is a test row of an earlier task in the order, so none is left to train "
            "on. Add new rows"
        )
    if not parts[part].examples:
        raise UserError(
            f"task {task.name!r}: the rows that would be held out are all trained on by earlier tasks in the order. "
            "Add new rows, raise held_out, or give a test file"
        )
    return parts[part]
