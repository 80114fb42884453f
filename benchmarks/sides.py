"""Each side of a comparison lives in a process of its own, so that its memory and allocator are its own."""

import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch

_subject: Any = None


class Side:
    """Sides take turns on each piece of work, so a machine of varying speed treats them alike."""

    counts_cpu_time = False

    def __init__(self, kind: type, *arguments: object) -> None:
        self.process = ProcessPoolExecutor(1, get_context("spawn"), _create, (kind, *arguments))
        self.seconds = 0.0
        self.process.submit(int)  # start loading now, beside the other sides

    def __enter__(self) -> "Side":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.shutdown()

    def call(self, name: str, *arguments: object) -> Any:
        """Call a method of the subject, and leave the time that it took in `seconds`."""
        times, result = self.process.submit(_timed, name, *arguments).result()
        self.seconds = times[self.counts_cpu_time]
        return result

    def time(self, name: str, *arguments: object) -> float:
        self.call(name, *arguments)
        return self.seconds

    def peak_gigabytes(self) -> float:
        return self.process.submit(_peak_bytes).result() / 1e9


def _create(kind: type, *arguments: object) -> None:
    global _subject
    sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115  progress lines would bury the tables
    os.environ["KINETO_LOG_LEVEL"] = "6"  # and so would the profiler's
    _subject = kind(*arguments)


def _timed(name: str, *arguments: object) -> tuple[tuple[float, float], Any]:
    wall, cpu = time.perf_counter(), time.process_time()
    result = getattr(_subject, name)(*arguments)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - wall, time.process_time() - cpu), result


def _peak_bytes() -> int:
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated()
    # getrusage would also count the parent's peak.
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
