"""The prompt of a user's own task, and the limit on its answers."""

from collections.abc import Iterable

from pipeline_lib.data.choices import choice_columns
from pipeline_lib.spec.own_task import INSTRUCTION, OwnTask
from pipeline_lib.spec.prompt_template import templated_task
from pipeline_lib.spec.task import MAX_ANSWER_TOKENS, PLAIN_FIELDS, Task, TextField, prompt_header

_WRITING = "Write the answer for the following text."
_CHOOSING = "Which choice is the right answer?"
SPARE_TOKENS = 4
"""A text has at most a token for each byte. These are for a start token, the spaces around it and the end token."""


def labelled_task(name: str, settings: OwnTask, labels: tuple[str, ...], *, grows: bool = False) -> Task:
    if settings.prompt:
        return templated_task(name, settings.template, labels).model_copy(update={"grows": grows})
    is_choice = set(labels) == set(choice_columns(settings.text)) and settings.train is None
    instruction = _CHOOSING if is_choice and settings.instruction == INSTRUCTION else settings.instruction
    header = prompt_header("Classification", name, instruction, labels if settings.list_labels else ())
    return Task(
        name=name, header=f"{instruction}\n" if grows else header, labels=labels, fields=_fields(settings), grows=grows
    )


def written_task(name: str, settings: OwnTask, answers: Iterable[str]) -> Task:
    """Unless the user sets a limit, it fits all `answers` whatever the tokeniser, as far as any limit may."""
    if settings.prompt:
        task = templated_task(name, settings.template, ())
    else:
        instruction = _WRITING if settings.instruction == INSTRUCTION else settings.instruction
        task = Task(
            name=name, header=prompt_header("Generation", name, instruction, ()), labels=(), fields=_fields(settings)
        )
    fitting = min(max(len(answer.encode()) for answer in answers) + SPARE_TOKENS, MAX_ANSWER_TOKENS)
    limit = settings.max_answer_tokens
    # The middle goes first, since a question or a chat's last turn often comes at the end.
    written = {"max_answer_tokens": limit or fitting, "keeps_whole_answers": not limit, "cut": "middle", "grows": False}
    return task.model_copy(update=written)


def _fields(settings: OwnTask) -> tuple[TextField, ...]:
    if len(settings.text) == 1:
        return (PLAIN_FIELDS[0].model_copy(update={"name": settings.text[0]}),)
    return tuple(TextField(name=column, before=f"{column}: ", after="\n", optional=True) for column in settings.text)
