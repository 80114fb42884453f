"""Takes a method through one task."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from pipeline_lib.engine.batches import batches
from pipeline_lib.engine.calibration import calibrate
from pipeline_lib.engine.devices import Devices
from pipeline_lib.engine.loop import Entry, fit
from pipeline_lib.engine.monitor import Monitor
from pipeline_lib.engine.progress import DIVERGED
from pipeline_lib.engine.snapshots import Snapshots
from pipeline_lib.errors import UserError
from pipeline_lib.files import write_text
from pipeline_lib.methods.base import Item, Method
from pipeline_lib.spec.declaration import Declaration
from pipeline_lib.spec.identity import digest, slug
from pipeline_lib.spec.stages import Setup

_MAIN = "method"


@dataclass(frozen=True)
class Workspace:
    """What a lesson may print and write besides its result. By default, nothing."""

    shows_progress: bool = False
    events: Path | None = None
    """A folder for TensorBoard."""
    shared: Path | None = None
    """A folder for what methods compute once for all orders."""
    snapshots: Path | None = None
    """A folder in which a long task saves its progress, and from which it resumes."""


class TaskLesson:
    def __init__(self, items: list[Item], setup: Setup, devices: Devices, workspace: Workspace | None = None) -> None:
        self.items, self.setup, self.devices, self.workspace = items, setup, devices, workspace or Workspace()
        self.planned = [setup.train.steps_for(rows) for rows in Counter(item.task.name for item in items).values()]
        self._budget(sum(self.planned))
        self.seen: Counter[str] = Counter()
        """For each task, how many of its rows the updates met."""
        self.earlier_seconds = 0.0
        """What killed jobs spent on the updates that this one took over."""
        self._helpers = 0

    def teach(self, method: Method) -> list[Entry]:
        train, history = self.setup.train, []
        self._budget(sum(map(method.updates, self.planned)))
        with torch.no_grad():
            method.begin_task(self)
            pool = method.training_items(self)
        if method.trainable:
            # With no budget given, the rows that a method adds must not keep a drawn row from being seen.
            steps = self.steps if train.steps or train.epochs else max(self.steps, train.steps_for(len(pool)))
            history = self._fit(method, pool, steps, _MAIN)
            self._count_seen(pool, steps, method.seed_for("batches"))
        with torch.no_grad():
            method.end_task(self)
        if broken := [name for name, tensor in method.state.items() if not tensor.isfinite().all()]:
            raise UserError(
                f"{DIVERGED} on task {method.tasks[-1].name}: at its end, the tensor {broken[0]} holds NaN or "
                "infinity. Nothing was saved"
            )
        with torch.no_grad():
            calibrate(method, self.items, self.devices)
        return history

    def fit(self, helper: Method, items: Sequence[Item], steps: int) -> None:
        self._helpers += 1
        self._fit(helper, items, steps, f"{type(helper).__name__.lower()}-{self._helpers}")

    def agreed(self, value: Any) -> Any:
        return self.devices.agreed(value)

    def once(self, name: str, determined_by: object, compute: Callable[[], Any]) -> Any:
        setup, devices = self.setup, self.devices
        if self.workspace.shared is None:
            return json.loads(self.agreed(json.dumps(compute())))
        conditions = (setup.model.key, setup.seed, setup.train.departures(), devices.precision, setup.chat_template)
        file = self.workspace.shared / f"{slug(name)}-{digest(Declaration.revision, *conditions, determined_by)}.json"
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(file.with_suffix(".lock")) if devices.is_main else nullcontext():
            stored = self.agreed(_stored_json(file) if devices.is_main else None)
            if stored is None:
                stored = self.agreed(json.dumps(compute()))
                if devices.is_main:
                    write_text(file, stored)
        return json.loads(stored)

    def _budget(self, steps: int) -> None:
        self.steps, self.train = steps, self.setup.train.model_copy(update={"steps": steps, "epochs": None})

    def _fit(self, method: Method, items: Sequence[Item], steps: int, name: str) -> list[Entry]:
        space, is_main = self.workspace, self.devices.is_main
        title = f"{method.title}, seed {method.seed}, task {len(method.tasks)} ({method.tasks[-1].name})"
        events = space.events if name == _MAIN and is_main else None
        snapshots = Snapshots(space.snapshots and space.snapshots / f"{name}.pt", self.devices)
        with torch.enable_grad(), Monitor(title, steps, events, shows=space.shows_progress and is_main) as monitor:
            zero_stage = self.setup.compute.zero_stage
            history = fit(method, items, steps, self.train, self.devices, zero_stage, monitor.show, snapshots)
        self.earlier_seconds += snapshots.earlier_seconds
        return history

    def _count_seen(self, pool: Sequence[Item], steps: int, seed: int) -> None:
        size = self.train.batch_size
        one_pass = batches(pool, size, min(steps, -(-len(pool) // size)), seed)
        met = {(item.task.name, item.example.row) for batch in one_pass for item in batch}
        self.seen.update(item.task.name for item in self.items if (item.task.name, item.example.row) in met)


def _stored_json(file: Path) -> str | None:
    """A file that is cut short is computed again."""
    with suppress(OSError, ValueError):
        json.loads(text := file.read_text())
        return text
    return None
