"""Reads a split of a user's own task."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple

from pipeline_lib.data.batches import batch_labels
from pipeline_lib.data.checks import check_labels, check_splits, refuse_unknown_labels
from pipeline_lib.data.choices import choice_columns, with_letters
from pipeline_lib.data.download import read_verified
from pipeline_lib.data.examples import Example, ExampleSet
from pipeline_lib.data.hub import read_dataset
from pipeline_lib.data.labels import IF_WRITTEN, Labels
from pipeline_lib.data.overlap import text_key, text_keys, without
from pipeline_lib.data.own_prompts import labelled_task, written_task
from pipeline_lib.data.readers.cells import FileRow, as_text
from pipeline_lib.data.readers.footers import refuse_footer
from pipeline_lib.data.readers.tables import read_table
from pipeline_lib.data.user_texts import clean, format_row
from pipeline_lib.errors import UserError
from pipeline_lib.spec.identity import digest, stream_seed
from pipeline_lib.spec.own_task import OwnTask
from pipeline_lib.spec.records import Origin
from pipeline_lib.spec.shipped_tasks import shipped_names
from pipeline_lib.spec.sources import Source, resolve_source
from pipeline_lib.spec.task import Task

_log = logging.getLogger(__name__)
_LONE_LABELS_SHOWN = 5
_WORDS_OF_A_SENTENCE = 5


class _Table(NamedTuple):
    where: str
    rows: list[FileRow]
    content_id: str
    label_names: dict[str, str]
    dropped_rows: int = 0

    def place(self, example: Example) -> str:
        return f"{self.where}, row {self.rows[example.row].number}"


def read_own(source: Source, settings: OwnTask, part: str) -> ExampleSet:
    """The first file decides the labels and the prompt: the training file, or the test file of a task without one."""
    first = _read(source, settings, "train" if settings.train else "test")
    whole, labels = _first_rows(source, settings, first)
    if part == "train" and labels:
        _mention_lone_labels(whole, first)
    if settings.test is None:
        return _batch(source, settings, hold_out(whole, settings.held_out, first.where)[part], first)
    if part == "train" or settings.train is None:
        return _batch(source, settings, whole, first)
    table = _read(source, settings, "test", whole.task.labels)
    if labels:
        _refuse_footer(settings, labels, table, [example.label for example in whole.examples])
    test = _examples(whole.task, labels, table)
    dropped = text_keys(whole) if settings.drop_overlap else set()
    check_splits(whole, without(test, dropped), table.place)
    if source.batch:  # a row whose label is in no batch would be lost
        refuse_unknown_labels(whole.task, test, table.place)
    rest = without(_batch(source, settings, test, table), dropped)
    if not rest.examples:
        raise UserError(f"{table.where}: every row also occurs in training. Remove the key test to have rows held out")
    return rest


def read_whole(name: str, settings: OwnTask, *, grows: bool = False) -> ExampleSet:
    """All rows of a task's training file, with none held out."""
    source = resolve_source(name, {name: settings}, None, grows=grows)
    return _first_rows(source, settings, _read(source, settings, "train"))[0]


def written_examples(
    texts: Sequence[str],
    answers: Sequence[str | Sequence[str]],
    name: str,
    instruction: str | None = None,
    max_answer_tokens: int | None = None,
) -> ExampleSet:
    """Rows in memory, as a file of them would be read. Each answer is one reference or several."""
    if len(texts) != len(answers) or not len(texts):
        raise UserError(f"expected one answer for each text, and got {len(texts)} texts and {len(answers)} answers")
    given = {"instruction": instruction, "max_answer_tokens": max_answer_tokens}
    settings = OwnTask.parse(
        {"train": name, "target": "target"} | {key: value for key, value in given.items() if value is not None}, name
    )
    listed = [list(answer) if isinstance(answer, tuple) else answer for answer in answers]
    rows = as_text(enumerate(zip(texts, listed, strict=True), 1), "answers", references=1)
    table = _Table("answers", rows, digest(rows), {})
    return _written(name, settings, table)


def _first_rows(source: Source, settings: OwnTask, table: _Table) -> tuple[ExampleSet, Labels | None]:
    if settings.target:
        return _written(source.name, settings, table), None
    names = _label_names(settings, table)
    choices = () if settings.train else choice_columns(settings.text_columns)
    if choices and not names:
        table = table._replace(rows=with_letters(table.rows, table.where, settings.text_columns))
        names = dict(zip(choices, choices, strict=True))
    if not names:
        _refuse_free_text(table)
    # A choice that is never the right one is still a choice.
    labels = Labels(table.rows, table.where, names, grows=source.grows, keeps_unused=settings.train is None)
    if not choices:
        _refuse_footer(settings, labels, table)
    task = labelled_task(source.whole_name, settings, labels.all, grows=source.grows)
    check_labels(task)
    return _examples(task, labels, table), labels


def _written(name: str, settings: OwnTask, table: _Table) -> ExampleSet:
    answers = (_references(row, len(settings.text), table.where)[0] for row in table.rows)
    return _examples(written_task(name, settings, answers), None, table)


def _references(row: FileRow, texts: int, where: str) -> tuple[str, ...]:
    if references := tuple(dict.fromkeys(filter(None, map(clean, row.cells[texts:])))):
        return references
    raise UserError(f"{where}, row {row.number}: the target is empty. Fill it in or delete the row")


def _refuse_free_text(table: _Table) -> None:
    """Sentences that hardly ever recur are no labels."""
    counts = Counter(row.cells[-1].strip() for row in table.rows)
    lone = [label for label, count in counts.items() if count == 1 and len(label.split()) >= _WORDS_OF_A_SENTENCE]
    if len(lone) > max(2, len(table.rows) / 2):
        raise UserError(
            f"{table.where}: most labels are free text that no other row has, such as {lone[0][:60]!r}. {IF_WRITTEN}. "
            "If they are labels, list them under label_names"
        )


def _batch(source: Source, settings: OwnTask, rows: ExampleSet, table: _Table) -> ExampleSet:
    """The rows of the source's batch, if it is one. A prompt may list the labels among a row's columns."""
    if not settings.batches:
        return rows
    labels = batch_labels(source, rows.task.labels, settings.batches)
    task = labelled_task(source.name, settings, labels, grows=source.grows)
    examples = [
        replace(example, text=format_row(task, table.rows[example.row], table.where))
        for example in rows.examples
        if example.label in labels
    ]
    if not examples:
        raise UserError(f"{table.where} leaves task {source.name!r} no test row. Add rows, or lower batches")
    return ExampleSet(task, _origin(task, table), examples)


def _read(source: Source, settings: OwnTask, part: str, labels: Sequence[str] = ()) -> _Table:
    name = str(settings.train if part == "train" else settings.test)
    columns, references = [*settings.text_columns, *settings.answer_columns], len(settings.target or ())
    if settings.dataset:
        for role, file in source.files.items():
            if role.startswith(part):
                read_verified(file)
        where = f"dataset {settings.dataset}, split {name}"
        classes = settings.label_names or labels
        rows, names, dropped = read_dataset(
            settings.dataset, settings.subset, name, where, columns, classes, references
        )
        table = _Table(where, rows, digest(rows), names, dropped)
    else:
        file = source.files[part]
        rows = read_table(
            read_verified(file), name, columns, header=settings.header, sheet=settings.sheet, references=references
        )
        table = _Table(name, rows, str(file.blob_id), {})
    if not table.rows:
        raise UserError(f"{table.where} has no rows")
    return table


def _refuse_footer(settings: OwnTask, labels: Labels, table: _Table, elsewhere: Sequence[str] = ()) -> None:
    """With `label_names`, a footer's value is refused as an unknown label."""
    if not (settings.dataset or settings.label_names):
        refuse_footer(table.rows, table.where, [labels.of(row, table.where) for row in table.rows], elsewhere)


def _label_names(settings: OwnTask, table: _Table) -> dict[str, str]:
    """The user's names may rename a dataset's labels by number or by the dataset's own names."""
    renamed = {value: settings.label_names.get(name) for value, name in table.label_names.items()}
    names = {value: name for value, name in renamed.items() if name} | settings.label_names
    return names or table.label_names


def _examples(task: Task, labels: Labels | None, table: _Table) -> ExampleSet:
    examples = []
    for index, row in enumerate(table.rows):
        text = format_row(task, row, table.where)
        answer, *others = [labels.of(row, table.where)] if labels else _references(row, len(task.fields), table.where)
        examples.append(Example(index, text, answer, alternatives=tuple(others)))
    return ExampleSet(task, _origin(task, table), examples)


def _origin(task: Task, table: _Table) -> Origin:
    # Scores under a shipped task's name must not pass for that task's.
    substitute = task.name in shipped_names()
    return Origin(content_id=table.content_id, substitute=substitute, dropped_rows=table.dropped_rows)


def _mention_lone_labels(rows: ExampleSet, table: _Table) -> None:
    """A stray separator or a typing error leaves a valid table, with a label that no other row has."""
    counts = Counter(example.label for example in rows.examples)
    for example in [example for example in rows.examples if counts[example.label] == 1][:_LONE_LABELS_SHOWN]:
        _log.warning(
            "%s: no other row has the label %r. Check it for a typing error or a stray separator",
            table.place(example),
            example.label,
        )


def hold_out(rows: ExampleSet, share: float, where: str) -> dict[str, ExampleSet]:
    """One split for all seeds, stratified by label. Rows with the same text stay on the same side."""
    keys = [text_key(rows.task, example.text) for example in rows.examples]
    classes = [rows.task.class_of(example.label) for example in rows.examples]
    by_label = defaultdict(list)
    for key, label in dict(zip(keys, classes, strict=True)).items():
        by_label[label].append(key)
    random = Random(stream_seed(0, rows.task.name, "held out"))
    held_out: set[str] = set()
    for texts in by_label.values():
        held_out.update(random.sample(texts, min(max(1, round(share * len(texts))), len(texts) - 1)))
    # A text with several labels counts for only one above, and may be all that another label has.
    trained = {label for key, label in zip(keys, classes, strict=True) if key not in held_out}
    held_out -= {key for key, label in zip(keys, classes, strict=True) if label not in trained}
    if not held_out and rows.task.is_written:
        raise UserError(f"{where} has fewer than two different texts, so none can be held out. Add rows or a test file")
    if not held_out:
        raise UserError(
            f"{where}: no label has two different texts, so none can be held out. Add rows or a test file. {IF_WRITTEN}"
        )
    parts: dict[str, list[Example]] = {"train": [], "test": []}
    for key, example in zip(keys, rows.examples, strict=True):
        parts["test" if key in held_out else "train"].append(example)
    return {part: replace(rows, examples=examples) for part, examples in parts.items()}
