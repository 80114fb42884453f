"""A row's text as its author wrote it."""

from pipeline_lib.data.fields import field_value
from pipeline_lib.spec.task import Task


def plain_text(task: Task, text: str) -> str:
    """Markers are needed only to tell several fields apart. A text that has none stays as it is."""
    return text.strip() if len(task.fields) > 1 else field_value(task, text, task.fields[0].name) or text
