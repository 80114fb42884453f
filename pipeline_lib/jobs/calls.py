"""One call of Snakemake, as its jobs and `cgcl status` see it: a folder in the store that lasts as long as the call."""

import os
import shutil
import signal
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

from filelock import FileLock, Timeout

from pipeline_lib.files import atomically
from pipeline_lib.spec.identity import digest
from pipeline_lib.spec.store import Store

PARENT_VARIABLE = "CGCL_PARENT"
"""The process that started Snakemake, and with which it should end."""
FAILED = "failed"
_SECONDS_BETWEEN_LOOKS = 0.5


def state_file(log: Path) -> Path:
    """From a job's submission to its success, it holds `FAILED` or the name of the call that submitted it."""
    return log.with_suffix(".state")


def job_name(output: Path | str) -> str:
    return digest(str(output))


@dataclass(frozen=True)
class Call:
    folder: Path

    @classmethod
    def new(cls, store: Store) -> "Call":
        return cls(store.calls / uuid.uuid4().hex[:12])

    @classmethod
    def all_in(cls, store: Store) -> list["Call"]:
        """Those that are running, and those that were killed."""
        return [cls(folder) for folder in store.calls.glob("*") if cls(folder).lock_file.exists()]

    @property
    def lock_file(self) -> Path:
        """Snakemake's process holds it, and the system frees it however that process ends."""
        return self.folder / "alive.lock"

    @property
    def is_alive(self) -> bool:
        if not self.lock_file.exists():
            return False
        try:
            with FileLock(self.lock_file, timeout=0.1):  # whoever else is looking holds it only for a moment
                return False
        except Timeout:
            return True

    @property
    def local_mark(self) -> Path:
        """Exists if jobs run on the calling machine, and so should end with the call."""
        return self.folder / "local"

    @property
    def watched_mark(self) -> Path:
        """Exists if a display shows the jobs, and reads the two files below."""
        return self.folder / "watched"

    def progress_file(self, name: str) -> Path:
        return self.folder / f"progress-{name}"

    def warnings_file(self, name: str) -> Path:
        return self.folder / f"warnings-{name}"

    def forced_mark(self, name: str) -> Path:
        """Exists until a job that the user forced has run."""
        return self.folder / f"forced-{name}"

    def describe_jobs(self, descriptions: Mapping[str, str]) -> None:
        """One archive, since a description may be too long for a command line, and a grid has thousands."""
        with atomically(self.folder / "jobs.zip") as partial, ZipFile(partial, "w") as archive:
            for name, description in descriptions.items():
                archive.writestr(name, description)

    def description(self, name: str) -> bytes:
        with ZipFile(self.folder / "jobs.zip") as archive:
            return archive.read(name)


def unlock_after_kill(store: Store) -> None:
    """For when no call is alive. Only a killed one leaves its folder, and then Snakemake's locks too."""
    for call in Call.all_in(store):
        shutil.rmtree(".snakemake/locks", ignore_errors=True)
        call.lock_file.unlink(missing_ok=True)  # the rest stays for its jobs that are still queued


def when(condition: Callable[[], bool], action: Callable[[], None]) -> None:
    """Watch for the condition in the background, and act once."""

    def watch() -> None:
        while not condition():
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        action()

    threading.Thread(target=watch, daemon=True).start()


def end_when(condition: Callable[[], bool]) -> None:
    when(condition, lambda: os.kill(os.getpid(), signal.SIGTERM))


def end_with(call: Call) -> None:
    if call.local_mark.exists():
        end_when(lambda: not call.is_alive)
