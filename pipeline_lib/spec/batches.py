"""Tasks whose labels are dealt into batches, each of which is a task of its own."""

from collections import Counter
from collections.abc import Iterable, Mapping

from pipeline_lib.errors import UserError
from pipeline_lib.spec.own_task import OwnTask
from pipeline_lib.spec.shipped_tasks import BATCHED, batch_names, shipped_batches


def batched_tasks(own_tasks: Mapping[str, OwnTask]) -> dict[str, tuple[str, ...]]:
    """The names of each one's batches."""
    own = {name: batch_names(name, task.batches) for name, task in own_tasks.items() if task.batches}
    for name, batches in own.items():
        if taken := own_tasks.keys() & batches:
            raise UserError(f"task {min(taken)!r} has the name of a batch of task {name!r}. Rename one")
    return own if BATCHED in own_tasks else {BATCHED: shipped_batches(), **own}


def expanded(names: Iterable[str], own_tasks: Mapping[str, OwnTask]) -> tuple[str, ...]:
    """A task that has batches stands for all of them."""
    batched = batched_tasks(own_tasks)
    tasks = tuple(task for name in names for task in batched.get(name, (name,)))
    if twice := [task for task, count in Counter(tasks).items() if count > 1]:
        raise UserError(f"task {twice[0]!r} is listed twice. The name of a task with batches stands for all of them")
    return tasks
