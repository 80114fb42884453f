"""Threads for training and evaluation without a scheduler. They change rounding, so only the machine decides them."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
MOST_THREADS = 8
SMALL_MACHINE = 4


def claimed_threads(cores: int) -> int:
    """Half the cores, so that one job scores while another trains."""
    return min(MOST_THREADS, max(1, cores // 2))


def is_whole_small_machine(cores: int, present: int) -> bool:
    """Then each job has a thread for every core, since a single run often has only one job ready."""
    return 1 < present <= min(cores, SMALL_MACHINE)


def small_machine_prefix(cores: int, present: int) -> str:
    """Shell settings for a job."""
    return "".join(f"{name}={present} " for name in THREAD_LIMITS) if is_whole_small_machine(cores, present) else ""


def granted_threads(environment: Mapping[str, str]) -> int:
    """As a job's environment says, but no more than there are cores. 0 if it does not say."""
    asked = environment.get("OMP_NUM_THREADS", "")
    return min(int(asked), os.cpu_count() or 1) if asked.isdecimal() else 0


def divide_cores(processes: Sequence[int], cores: Sequence[int]) -> None:
    """Give each process cores of its own, on which its threads take turns. That changes no result.

    Left to mingle, a job's threads spin at each barrier while another job's thread holds up the last of them.
    """
    for place, process in enumerate(processes):
        own = cores[place % len(cores) :: len(processes)]
        with suppress(OSError):  # it has just ended
            os.sched_setaffinity(process, own)  # first, since new threads take after it
            for thread in Path(f"/proc/{process}/task").iterdir():
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(int(thread.name), own)
