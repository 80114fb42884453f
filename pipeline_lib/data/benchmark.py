"""Reads a split of O-LoRA's benchmark."""

from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from pipeline_lib.data.download import read_verified
from pipeline_lib.data.examples import Example, ExampleSet
from pipeline_lib.errors import UserError, unknown
from pipeline_lib.spec.records import Origin
from pipeline_lib.spec.shipped_tasks import BenchmarkTask
from pipeline_lib.spec.sources import Source, blob_id, upstream_blob_ids
from pipeline_lib.spec.task import Task, prompt_header

_Shape = TypeVar("_Shape")


class _Row(BaseModel):
    sentence: str
    label: str


class _Instruction(BaseModel):
    instruction: str


def read_benchmark(source: Source, definition: BenchmarkTask, part: str) -> ExampleSet:
    contents = {role: read_verified(source.files[role]) for role in (part, "labels", "instructions")}

    def parse(role: str, shape: type[_Shape]) -> _Shape:
        try:
            return TypeAdapter(shape).validate_json(contents[role])
        except ValidationError as error:
            raise UserError(_describe(source.files[role].locations[0], error.errors()[0])) from None

    family, dataset = definition.folder.split("/")
    labels = parse("labels", tuple[str, ...])
    instructions = parse("instructions", dict[str, list[_Instruction]]).get(family)
    task = Task(
        name=source.name,
        header=prompt_header(family, dataset, instructions[0].instruction if instructions else None, labels),
        labels=labels,
        fields=definition.fields,
        keyword=definition.keyword,
        held_out_by=definition.held_out_by,
        in_benchmark=True,
    )
    rows, where = parse(part, list[_Row]), source.files[part].locations[0]
    examples = []
    for index, row in enumerate(rows):
        if row.label in labels:
            examples.append(Example(index, row.sentence, row.label))
        elif (part, row.label) != ("test", definition.unlabelled):
            raise UserError(f"{where}, row {index + 1}: {unknown('label', row.label, labels)}")
    if not examples:
        raise UserError(f"{where} has no labelled rows")
    found = {role: blob_id(content) for role, content in contents.items()}
    origin = Origin(
        content_id=found[part],
        substitute=not found.items() <= upstream_blob_ids(definition).items(),
        dropped_rows=len(rows) - len(examples),
    )
    return ExampleSet(task, origin, examples)


def _describe(where: str, problem: Any) -> str:
    place = [f"row {step + 1}" if isinstance(step, int) else step for step in problem["loc"]]
    return f"{', '.join([where, *place])}: {problem['msg']}"
