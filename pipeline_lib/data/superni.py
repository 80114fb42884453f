"""Reads a split of a SuperNI task. Upstream's `dev.json` is its test file, and is never read."""

from pydantic import BaseModel, Field

from pipeline_lib.data.examples import Example, ExampleSet
from pipeline_lib.data.published import PublishedFiles
from pipeline_lib.spec.shipped_tasks import SuperNITask
from pipeline_lib.spec.sources import Source
from pipeline_lib.spec.task import Task


class _Instance(BaseModel):
    input: str
    output: list[str] | str


class _File(BaseModel):
    definition: list[str] = Field(alias="Definition", min_length=1)
    instances: list[_Instance] = Field(alias="Instances")


def read_superni(source: Source, definition: SuperNITask, part: str) -> ExampleSet:
    files = PublishedFiles(source, definition, part)
    file = files.parse(part, _File)
    task = Task(
        name=source.name,
        header=f"Definition: {file.definition[0].strip()}\n\nNow complete the following example -\nInput: ",
        labels=(),
        in_benchmark=True,
        suffix="\nOutput: ",
        max_answer_tokens=definition.max_answer_tokens,
        cut="middle",
    )
    examples = []
    for index, row in enumerate(file.instances):
        outputs = [row.output] if isinstance(row.output, str) else row.output
        # The metric sees no white space, and no answer can match an empty reference.
        if references := [output.strip() for output in outputs if output.strip()]:
            examples.append(Example(index, row.input, references[0], alternatives=tuple(references[1:])))
    return ExampleSet(task, files.origin(len(file.instances), len(examples)), examples)
