"""Refuses, while planning, a grid whose methods and tasks cannot go together."""

from collections.abc import Mapping, Sequence

from pipeline_lib.errors import UserError
from pipeline_lib.spec.method_configs import MethodConfig
from pipeline_lib.spec.settings import Grid
from pipeline_lib.spec.sources import Source


def refuse_mismatches(grid: Grid, configs: Sequence[MethodConfig], sources: Mapping[str, Source]) -> None:
    trained = list(dict.fromkeys(task for order in grid.orders.values() for task in order))
    if both := [task for task in grid.monitor if task in trained]:
        raise UserError(
            f"task {both[0]!r} is listed under both orders and monitor, but a monitored task is never trained on. "
            "Remove it from one of them"
        )
    written = next((task for task in trained if sources[task].is_written), None)
    grows = grid.scenario == "class_incremental"
    if written and grows:
        raise UserError(
            f"scenario: class_incremental needs tasks with labels, but task {written!r} has written answers. Leave the "
            "task out, or set scenario: task_incremental"
        )
    if written and grid.cue_share is not None:
        raise UserError(
            f"cue_share inserts a cue word for each label into the texts, but task {written!r} has written answers, "
            "not labels. Remove cue_share, or leave the task out"
        )
    for config in configs:
        method = config.method
        if method.is_joint and isinstance(config.train.epochs, dict):
            raise UserError(f"method {method.name} trains on all tasks at once, so give it one number as train.epochs")
        if grows and method.needs_task_id:
            raise UserError(
                f"method {method.name} must be told which task a row is from, and scenario: class_incremental "
                "withholds that information. Leave the method out, or put it in a grid with scenario: task_incremental"
            )
        if written and method.needs_labels:
            raise UserError(
                f"method {method.name} {method.needs_labels}, and task {written!r} has written answers, not labels. "
                "Leave the method out, or put it in a grid of classification tasks"
            )
