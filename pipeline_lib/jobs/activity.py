"""How far a call's jobs have come, and how long the rest should take."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic

from pipeline_lib.spec.stages import Evaluation, Stage


@dataclass
class Running:
    """A job that has been started or submitted."""

    caption: str
    work: Stage | Evaluation | None
    progress_file: Path
    submitted: float = field(init=False)
    began: float | None = None
    """When its first progress was seen."""
    share: float = 0.0

    def __post_init__(self) -> None:
        self.submitted = monotonic()

    def look(self) -> None:
        with suppress(OSError, ValueError):  # it is not there yet, or is being written
            earlier, share = json.loads(self.progress_file.read_text())
            self.share = (earlier + share) / max(_passes(self.work), earlier + 1)
            self.began = self.began or monotonic()

    @property
    def seconds(self) -> float:
        return monotonic() - self.submitted

    @property
    def seconds_left(self) -> float | None:
        return (monotonic() - self.began) * (1 - self.share) / self.share if self.began and self.share else None


class Forecast:
    """Expects the passes that are left to take as long as those so far, and as many jobs to run at once."""

    def __init__(self, pending: Iterable[Stage | Evaluation]) -> None:
        self.planned = Counter[type]()
        for work in pending:
            self.planned[type(work)] += _passes(work)
        self.done: dict[type, float] = defaultdict(float)
        self.seconds: dict[type, float] = defaultdict(float)
        self.since = float("inf")

    def add(self, finished: Running) -> None:
        if finished.work:
            self.since = min(self.since, finished.submitted)
            self.done[type(finished.work)] += _passes(finished.work)
            self.seconds[type(finished.work)] += finished.seconds  # last, since another thread reads these

    def seconds_left(self, running: Iterable[Running]) -> float | None:
        seconds, done, since = self.seconds.copy(), self.done.copy(), self.since
        for job in running:
            if job.share:
                done[type(job.work)] += job.share * _passes(job.work)
                seconds[type(job.work)] += job.seconds
                since = min(since, job.submitted)
        if not (busy := sum(seconds.values())):
            return None
        work_left = sum((self.planned[kind] - done[kind]) * seconds[kind] / done[kind] for kind in seconds)
        return work_left * (monotonic() - since) / busy


def _passes(work: Stage | Evaluation | None) -> int:
    return max(1, len(work.scorings)) if isinstance(work, Evaluation) else 1
