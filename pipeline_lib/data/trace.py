"""Reads a split of a TRACE task. Upstream's `eval.json` shares rows with its test file, and is never read."""

from pydantic import BaseModel

from pipeline_lib.data.examples import Example, ExampleSet
from pipeline_lib.data.published import PublishedFiles
from pipeline_lib.errors import UserError
from pipeline_lib.spec.shipped_tasks import TraceTask
from pipeline_lib.spec.sources import Source
from pipeline_lib.spec.task import Task


class _Row(BaseModel):
    prompt: str
    answer: str


def read_trace(source: Source, definition: TraceTask, part: str) -> ExampleSet:
    """Each prompt is cut into the instruction, the row's own text and the cue, which `Task.prompt` joins again."""
    files = PublishedFiles(source, definition, part)
    rows = files.parse(part, list[_Row])
    instruction = rows[0].prompt.partition(definition.text_after)[0] if rows else ""
    task = Task(
        name=source.name,
        header=instruction + definition.text_after,
        labels=(),
        fields=definition.fields,
        in_benchmark=True,
        suffix=definition.suffix,
        max_answer_tokens=definition.max_answer_tokens,
        cut=definition.cut,
        is_verbatim=True,
    )
    examples = []
    for index, row in enumerate(rows):
        text = row.prompt.removeprefix(task.header).removesuffix(task.suffix)
        if task.prompt(text) != row.prompt:
            raise UserError(
                f"{files.where[part]}, row {index + 1}: expected the task's instruction, {definition.text_after!r}, "
                f"a text and {task.suffix!r}. Use TRACE's standard files, and not its version with reasoning"
            )
        if row.answer.strip():
            examples.append(Example(index, text, row.answer))
    return ExampleSet(task, files.origin(len(rows), len(examples)), examples)
