"""What the readers of all published benchmarks share."""

from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from pipeline_lib.data.download import read_verified
from pipeline_lib.errors import UserError
from pipeline_lib.spec.records import Origin
from pipeline_lib.spec.shipped_tasks import PublishedTask
from pipeline_lib.spec.sources import Source, blob_id, unpack, upstream_blob_ids

_Shape = TypeVar("_Shape")


class PublishedFiles:
    """The files that one split is made from, verified and unpacked."""

    def __init__(self, source: Source, definition: PublishedTask, part: str, *others: str) -> None:
        self.part, self.upstream = part, upstream_blob_ids(definition)
        self.where = {role: source.files[role].locations[0] for role in (part, *others)}
        self.contents = {role: unpack(read_verified(source.files[role]), where) for role, where in self.where.items()}

    def parse(self, role: str, shape: type[_Shape]) -> _Shape:
        try:
            return TypeAdapter(shape).validate_json(self.contents[role])
        except ValidationError as error:
            problem = error.errors()[0]
            place = [f"row {step + 1}" if isinstance(step, int) else step for step in problem["loc"]]
            raise UserError(f"{', '.join([self.where[role], *place])}: {problem['msg']}") from None

    def origin(self, rows: int, kept: int) -> Origin:
        if not kept:
            raise UserError(f"{self.where[self.part]} has no labelled rows")
        found = {role: blob_id(content) for role, content in self.contents.items()}
        substitute = not found.items() <= self.upstream.items()
        return Origin(content_id=found[self.part], substitute=substitute, dropped_rows=rows - kept)
