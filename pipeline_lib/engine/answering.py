"""Has a method answer texts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from pipeline_lib.data.codec import Row
from pipeline_lib.engine.devices import Devices
from pipeline_lib.errors import UserError
from pipeline_lib.methods.base import Method, State
from pipeline_lib.modeling.adaptation import Adaptation
from pipeline_lib.modeling.generation import generate
from pipeline_lib.spec.task import Task

_ROWS_AT_ONCE = 4096  # enough to sort by length, and few enough that memory does not grow with the test set


@dataclass(frozen=True)
class Answer:
    text: str
    shortened: bool
    route: int | None
    """The task that the method's router favoured, if it has one."""


def answer_texts(
    method: Method,
    task: Task,
    texts: Sequence[str],
    max_tokens: int,
    devices: Devices,
    on_progress: Callable[[int], None] = lambda done: None,
) -> list[Answer]:
    """The greedy answer to each text under the task's prompt. Ranks share the rows, and all get every answer."""
    names = [learnt.name for learnt in method.tasks]
    task_id = names.index(task.name) if method.needs_task_id and task.name in names else None
    usual_tokens = max(len(method.codec.target(label)) for label in task.labels)
    share, answers = texts[devices.rank :: devices.ranks], []
    for start in range(0, len(share), _ROWS_AT_ONCE):
        rows = method.codec.rows(task, share[start : start + _ROWS_AT_ONCE])
        answers += answer_rows(method, rows, max_tokens, task_id, usual_tokens)
        on_progress(min(len(answers) * devices.ranks, len(texts)))
    shares = devices.gather(answers)
    return [shares[index % devices.ranks][index // devices.ranks] for index in range(len(texts))]


@torch.no_grad()
def answer_rows(
    method: Method, rows: Sequence[Row], max_tokens: int, task_id: int | None = None, usual_tokens: int = 1
) -> list[Answer]:
    """Only a method that declares the need is given `task_id`."""
    routes = method.route(rows)
    if not method.needs_task_id:
        chosen = routes or [len(method.tasks) - 1] * len(rows)
    elif task_id is None:
        learnt = ", ".join(task.name for task in method.tasks)
        raise UserError(f"{method.title} must be told the task, and it has learnt only these: {learnt}")
    else:
        chosen = [task_id] * len(rows)
    states = method.prediction_states()
    texts: dict[int, str] = {}
    for choice in sorted(set(chosen)):
        members = [index for index, task in enumerate(chosen) if task == choice]
        written = generate(
            method.model,
            [rows[index] for index in members],
            partial(_adaptations, method, states, choice),
            end_token=method.codec.end_token,
            max_tokens=max_tokens,
            usual_tokens=usual_tokens,
        )
        texts.update(zip(members, method.codec.decode(written), strict=True))
    return [Answer(texts[index], row.shortened, routes[index] if routes else None) for index, row in enumerate(rows)]


def _adaptations(method: Method, states: list[State], task: int, rows: Sequence[Row]) -> list[Adaptation]:
    return [method.adapt(state, rows, task) for state in states]
