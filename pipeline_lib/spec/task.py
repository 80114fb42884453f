"""What a model is told about a task. It travels with the task's rows and in every later checkpoint."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, Literal, Protocol

from pydantic import model_validator

from pipeline_lib.spec.schema import Schema

PROMPT_SUFFIX = "\nAnswer:"
ANSWER_TOKENS = 50
MAX_ANSWER_TOKENS = 512
GROWING_HEADER = "Which label fits the following text?\n"
"""It names no batch and lists no labels, so it stays the same as the set of labels grows."""

Answers = Literal["auto", "generate", "rank"]
Cut = Literal["end", "middle", "start"]


class TextField(Schema):
    """One part of a row's text, between markers that noise and shortening leave alone."""

    name: str
    before: str = ""
    after: str = ""
    optional: bool = False
    """Left out, with its markers, where it is empty."""
    fixed: bool = False
    """Never changed or cut."""


PLAIN_FIELDS = (TextField(name="text", before="Text: "),)


class Task(Schema):
    name: str
    header: str
    """The start of every prompt: the task's family and name, its instruction and its options."""
    labels: tuple[str, ...]
    """Empty for a task of written answers."""
    fields: tuple[TextField, ...] = (TextField(name="text"),)
    keyword: str | None = None
    """The field holding a word that noise must leave, however it is inflected, in the other fields."""
    held_out_by: str | None = None
    """A field that several rows share. Rows that share it with a drawn row do not count as held out."""
    in_benchmark: bool = False
    suffix: str = PROMPT_SUFFIX
    """The end of every prompt."""
    max_answer_tokens: int | None = None
    """The task's own limit on an answer, in training and in prediction."""
    grows: bool = False
    """Whether it is one batch of a growing set of labels, as in the class-incremental scenario."""
    cut: Cut = "end"
    """Where a field loses tokens when the prompt is too long."""
    is_verbatim: bool = False
    """Whether an answer follows the prompt with no space between, and keeps the white space at its ends."""
    keeps_whole_answers: bool = False
    """Whether nobody asked for `max_answer_tokens`, so that a longer training answer is refused and not cut."""

    @model_validator(mode="before")
    @classmethod
    def _migrate_batches(cls, task: Any) -> Any:
        """Release 0.2 told a batch only by its header."""
        return {"grows": task.get("header") == GROWING_HEADER} | task if isinstance(task, dict) else task

    @property
    def is_written(self) -> bool:
        return not self.labels

    @property
    def label_set(self) -> str:
        """The name of its set of labels, which all batches of a growing set share."""
        return "" if self.grows else self.name

    def answer_limit(self, general: int | None) -> int:
        """The smaller of the task's own limit and the experiment's."""
        return min(filter(None, (self.max_answer_tokens, general)), default=ANSWER_TOKENS)

    def among(self, learnt: Sequence["Task"]) -> "Task":
        """The task as it is asked after these tasks: a batch is answered with the labels of all batches so far."""
        if not self.grows:
            return self
        labels: dict[str, str] = {}
        for label in (label for task in (*learnt, self) if task.grows for label in task.labels):
            labels.setdefault(label_key(label), label)
        return self.model_copy(update={"labels": tuple(labels.values())})

    def class_of(self, answer: str) -> str:
        """What rows are balanced by. Written answers all count as one class."""
        return answer if self.labels else ""

    def prompt(self, text: str) -> str:
        return self.header + text + self.suffix

    def text(self, values: Sequence[str]) -> str:
        """A row's text, from one value for each field."""
        return "".join(
            field.before + value + field.after
            for field, value in zip(self.fields, values, strict=True)
            if value or not field.optional
        )


class TaskKind(Protocol):
    """What both a task and the source of its rows know."""

    @property
    def is_written(self) -> bool: ...
    @property
    def in_benchmark(self) -> bool: ...
    @property
    def grows(self) -> bool: ...


def is_ranked(task: TaskKind, answers: Answers) -> bool:
    """Whether the answer is the likeliest label. Published benchmarks keep their protocol, which is to generate."""
    return not task.is_written and (answers == "rank" or (answers == "auto" and (task.grows or not task.in_benchmark)))


def label_key(label: str) -> str:
    """Spellings that differ in case or spacing are one label, as are 1 and the 1.0 that pandas makes of it."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", unicodedata.normalize("NFKC", " ".join(label.split())).casefold())


def prompt_header(family: str, dataset: str, instruction: str | None, options: Sequence[str]) -> str:
    """The benchmark's form, which all tasks follow. Without an instruction there are no options either."""
    lines = [f"Task:{family}", f"Dataset:{dataset}"]
    if instruction:
        lines.append(instruction.strip())
    if instruction and options:
        lines.append(f"Option: {', '.join(options)} ")
    return "\n".join(lines) + "\n"
