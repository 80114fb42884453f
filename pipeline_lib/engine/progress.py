"""Progress lines that read as well in a log file as in a terminal, and the same news for the display of `cgcl run`."""

import json
import os
import sys
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

DIVERGED = "training diverged"
"""How the log of a stage says that its loss was no longer finite."""
PROGRESS_VARIABLE = "CGCL_PROGRESS"
"""Names a file that is to hold the number of earlier passes, and the share of this one that is done."""
_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_NEWS = 5, 0.5
_passes = count()


class Progress:
    """Of one pass: a task's training, or the answers to its rows."""

    def __init__(self, title: str, total: int, *, enabled: bool = True) -> None:
        self.title, self.total, self.enabled = title, total, enabled
        self.last_line = self.last_news = -float("inf")
        self.earlier_passes = next(_passes) if enabled else 0
        self._tell(0)

    def show(self, done: int, detail: str = "") -> None:
        now = time.monotonic()
        if self.enabled and (done == self.total or now - self.last_line >= _SECONDS_BETWEEN_LINES):
            self.last_line = now
            print(f"{self.title}: {done}/{self.total}  {detail}".rstrip(), file=sys.stderr, flush=True)
        if now - self.last_news >= _SECONDS_BETWEEN_NEWS:
            self.last_news = now
            self._tell(done)

    def _tell(self, done: int) -> None:
        if self.enabled and (file := os.environ.get(PROGRESS_VARIABLE)):
            with suppress(OSError):  # a cluster job may outlive the call that watched it
                Path(file).write_text(json.dumps([self.earlier_passes, done / max(self.total, 1)]))
