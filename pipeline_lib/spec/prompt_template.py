"""A user's own prompt, cut at its placeholders into the parts of a `Task`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from pipeline_lib.errors import unknown
from pipeline_lib.spec.columns import column_key
from pipeline_lib.spec.task import Task, TextField

_PIECE = re.compile(r"\{\{|\}\}|\{(?P<name>[^{}]*)\}|(?P<lone>[{}])|[^{}]+")


class Template(NamedTuple):
    columns: tuple[str, ...]
    wording: list[list[str | None]]
    """The pieces before each column, and then those after the last. None stands for the list of labels."""

    @property
    def lists_labels(self) -> bool:
        return any(None in pieces for pieces in self.wording)


def parse_template(prompt: str, columns: Sequence[str]) -> Template:
    if "\\n" in prompt and "\n" not in prompt:
        raise ValueError(
            "prompt holds a literal \\n. To make it a line break, put the prompt between double quotes in the YAML file"
        )
    by_key = {column_key(column): column for column in columns}
    if len(columns) == 1:
        by_key["text"] = columns[0]
    placed: list[str] = []
    wording: list[list[str | None]] = [[]]
    for piece in _PIECE.finditer(prompt):
        if piece["lone"]:
            raise ValueError(f"prompt has a lone {piece[0]}. To show a brace, write it twice")
        if piece["name"] is None:
            wording[-1].append(piece[0][0] if piece[0] in {"{{", "}}"} else piece[0])
        elif column := by_key.get(column_key(piece["name"])):
            if column in placed:
                raise ValueError(f"prompt shows the column {column!r} twice. Keep one")
            placed.append(column)
            wording.append([])
        elif column_key(piece["name"]) == "labels":
            wording[-1].append(None)
        else:
            raise ValueError(f"prompt: {unknown('placeholder', piece['name'], [*columns, 'labels'])}")
    if missing := [column for column in columns if column not in placed]:
        raise ValueError(f"prompt leaves out the column {missing[0]!r}. Add {{{missing[0]}}} where its text belongs")
    return Template(tuple(placed), wording)


def templated_task(name: str, template: Template, labels: tuple[str, ...]) -> Task:
    """The template's words become the header, the markers and the suffix, which noise and shortening leave alone."""
    header, *markers, suffix = (
        "".join(", ".join(labels) if piece is None else piece for piece in pieces) for pieces in template.wording
    )
    fields = [
        TextField(name=column, before=before) for column, before in zip(template.columns, ["", *markers], strict=True)
    ]
    return Task(name=name, header=header, labels=labels, fields=tuple(fields), suffix=suffix)
