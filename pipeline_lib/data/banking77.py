"""Reads a split of one batch of banking77."""

from pipeline_lib.data.batches import batch_labels
from pipeline_lib.data.examples import Example, ExampleSet
from pipeline_lib.data.published import PublishedFiles
from pipeline_lib.data.readers.tables import read_table
from pipeline_lib.data.user_texts import format_row
from pipeline_lib.errors import UserError, unknown
from pipeline_lib.spec.own_task import INSTRUCTION
from pipeline_lib.spec.shipped_tasks import IntentTask
from pipeline_lib.spec.sources import Source
from pipeline_lib.spec.task import PLAIN_FIELDS, Task, prompt_header


def read_banking77(source: Source, definition: IntentTask, part: str) -> ExampleSet:
    files = PublishedFiles(source, definition, part, "train")
    tables = {
        role: read_table(files.contents[role], where, ["text", "category"]) for role, where in files.where.items()
    }
    known = sorted({_readable(row.cells[1]) for row in tables["train"]})
    labels = batch_labels(source, known, definition.batches)
    header = prompt_header("Classification", source.name, INSTRUCTION, labels)
    task = Task(name=source.name, header=header, labels=labels, fields=PLAIN_FIELDS, in_benchmark=True)
    examples, where = [], files.where[part]
    for index, row in enumerate(tables[part]):
        if (label := _readable(row.cells[1])) in labels:
            examples.append(Example(index, format_row(task, row, where), label))
        elif label not in known:
            raise UserError(f"{where}, row {row.number}: {unknown('label', label, known)}")
    return ExampleSet(task, files.origin(len(examples), len(examples)), examples)


def _readable(intent: str) -> str:
    """One of upstream's names has a capital, and one a question mark."""
    return intent.replace("_", " ").lower().rstrip("?")
