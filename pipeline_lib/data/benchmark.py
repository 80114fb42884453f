"""Reads a split of O-LoRA's benchmark."""

from pydantic import BaseModel

from pipeline_lib.data.examples import Example, ExampleSet
from pipeline_lib.data.published import PublishedFiles
from pipeline_lib.errors import UserError, unknown
from pipeline_lib.spec.shipped_tasks import BenchmarkTask
from pipeline_lib.spec.sources import Source
from pipeline_lib.spec.task import Task, prompt_header


class _Row(BaseModel):
    sentence: str
    label: str


class _Instruction(BaseModel):
    instruction: str


def read_benchmark(source: Source, definition: BenchmarkTask, part: str) -> ExampleSet:
    files = PublishedFiles(source, definition, part, "labels", "instructions")
    family, dataset = definition.folder.split("/")
    labels = files.parse("labels", tuple[str, ...])
    instructions = files.parse("instructions", dict[str, list[_Instruction]]).get(family)
    task = Task(
        name=source.name,
        header=prompt_header(family, dataset, instructions[0].instruction if instructions else None, labels),
        labels=labels,
        fields=definition.fields,
        keyword=definition.keyword,
        held_out_by=definition.held_out_by,
        in_benchmark=True,
    )
    rows, where = files.parse(part, list[_Row]), files.where[part]
    examples = []
    for index, row in enumerate(rows):
        if row.label in labels:
            examples.append(Example(index, row.sentence, row.label))
        elif (part, row.label) != ("test", definition.unlabelled):
            raise UserError(f"{where}, row {index + 1}: {unknown('label', row.label, labels)}")
    return ExampleSet(task, files.origin(len(rows), len(examples)), examples)
