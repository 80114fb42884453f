"""Replay: a few real rows of each task are stored, and shuffled in among the rows of every later one."""

from collections import defaultdict
from typing import Any

from pydantic import PositiveInt

from pipeline_lib.methods.base import Item, Lesson, Retainer
from pipeline_lib.methods.deferred import torch
from pipeline_lib.spec.schema import Schema


class Replay(Retainer):
    name = "replay"
    title = "Replay"
    stores_examples = True
    adds_rows = True

    class Settings(Schema):
        stored_per_class: PositiveInt = 2
        """Rows kept for each class of each task."""
        stored_per_written_task: PositiveInt = 8
        """Rows kept for a task of written answers, which has no classes."""

    def without_texts(self, notes: dict[str, Any], position: int, task: str) -> dict[str, Any]:
        return super().without_texts(notes, position, task) | {"buffer": notes["buffer"] | {task: []}}

    def training_items(self, lesson: Lesson) -> list[Item]:
        from pipeline_lib.data.examples import Example

        buffer = self.notes.get("buffer", {})
        stored = [Item(task, Example(**row)) for task in self.tasks[:-1] for row in buffer[task.name]]
        return [*super().training_items(lesson), *stored]

    def end_task(self, lesson: Lesson) -> None:
        super().end_task(lesson)
        task, settings = self.tasks[-1], self.settings
        by_class: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for index in torch.randperm(len(lesson.items), generator=self.generator("buffer")).tolist():
            example = lesson.items[index].example
            row = {"row": example.row, "text": example.text, "label": example.label}
            by_class[task.class_of(example.label)].append(row)
        kept = settings.stored_per_written_task if task.is_written else settings.stored_per_class
        buffer = self.notes.setdefault("buffer", {})
        buffer[task.name] = [row for rows in by_class.values() for row in rows[:kept]]
        self.counts["stored_rows"] = sum(map(len, buffer.values()))
