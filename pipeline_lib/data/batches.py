"""Deals labels into batches, and makes a shipped task one batch of a growing set of labels."""

from collections.abc import Sequence
from dataclasses import replace

from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.data.fields import field_value
from pipeline_lib.data.user_texts import clean
from pipeline_lib.errors import UserError
from pipeline_lib.spec.identity import digest
from pipeline_lib.spec.sources import Source
from pipeline_lib.spec.task import GROWING_HEADER, PLAIN_FIELDS, Task, label_key


def batch_labels(source: Source, labels: Sequence[str], batches: int) -> tuple[str, ...]:
    """The labels of the source's batch. A hash shuffles them, so that no seed, machine or order of rows matters."""
    assert source.batch
    if (most := len(labels) // (1 if source.grows else 2)) < batches:
        raise UserError(
            f"task {source.whole_name!r}: {len(labels)} labels are too few to divide into {batches} batches. "
            + (f"Lower batches to {most}" if most > 1 else "Remove the key batches")
            + ("" if source.grows else ", or set scenario: class_incremental, in which a batch may have one label")
        )
    shuffled = sorted(labels, key=lambda label: digest("batches", label_key(label)))
    dealt = set(shuffled[source.batch - 1 :: batches])
    return tuple(label for label in labels if label in dealt)


def as_growing(rows: ExampleSet) -> ExampleSet:
    """The fields become the lines of one text, since their markers would tell which task a row is from."""
    own = rows.task
    task = Task(
        name=own.name,
        header=GROWING_HEADER,
        labels=own.labels,
        fields=PLAIN_FIELDS,
        in_benchmark=own.in_benchmark,
        grows=True,
        cut="middle" if len(own.fields) > 1 else own.cut,
    )

    def joined(text: str) -> str:
        values = [clean(field_value(own, text, field.name)) for field in own.fields]
        return task.text(["\n".join(filter(None, values)) or clean(text)])

    return ExampleSet(task, rows.origin, [replace(example, text=joined(example.text)) for example in rows.examples])
