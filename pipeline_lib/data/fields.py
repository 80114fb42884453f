"""Finds the free text in a row: all that noise may change and shortening may cut."""

from pipeline_lib.spec.task import Task, TextField


def free_spans(task: Task, text: str) -> list[tuple[int, int]]:
    """The start and end of each field's text, in order, without markers and protected parts.

    There is always at least one span. Text without the task's markers, as a model may write it, is free throughout.
    """
    *earlier, (_, last_start, last_end) = _locate(task, text)
    # No task ends in a fixed field. If the text does, markers are missing and that field has swallowed the rest.
    return [*((start, end) for field, start, end in earlier if not field.fixed), (last_start, last_end)]


def field_value(task: Task, text: str, name: str) -> str:
    """The text of one field; empty if the row lacks it."""
    return next((text[start:end] for field, start, end in _locate(task, text) if field.name == name), "")


def _locate(task: Task, text: str) -> list[tuple[TextField, int, int]]:
    located = []
    current: TextField | None = None
    start = 0
    for field in task.fields:
        if current is None:
            if text.startswith(field.before):
                current, start = field, len(field.before)
        elif (end := text.find(current.after + field.before, start)) >= 0:
            located.append((current, start, end))
            current, start = field, end + len(current.after + field.before)
    current = current or TextField(name="")
    return [*located, (current, start, start + len(text[start:].removesuffix(current.after)))]
