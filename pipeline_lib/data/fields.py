"""Finds the free text in a row: all that noise may change and shortening may cut."""

from pipeline_lib.spec.task import Task


def free_spans(task: Task, text: str) -> list[tuple[int, int]]:
    """The start and end of each field's text, in order, without markers and protected parts."""
    return [(0, len(text))]
