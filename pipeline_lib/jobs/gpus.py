"""Which GPUs a job may use. Jobs that see the same ones take turns."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pipeline_lib.spec.identity import digest


def granted_gpus(resources: Mapping[str, Any]) -> int:
    """The count in a rule's resources, written as `gpu: 4` or as `gres: gpu:a100:4`."""
    if gres := re.fullmatch(r"gpu(?::[\w.]+?)??(?::(\d+))?", str(resources.get("gres"))):
        return int(gres[1] or 1)
    return int(resources.get("gpu") or 0)


def visible_gpus() -> list[str]:
    """Their names as `CUDA_VISIBLE_DEVICES` takes them, found without starting CUDA."""
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return [name for name in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if name not in {"", "-1"}]
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    return [str(index) for index in range(len(re.findall(r"^GPU \d", listing, re.MULTILINE)))]


@contextmanager
def claim(gpus: list[str], count: int, jobs_per_gpu: int = 1) -> Iterator[list[str]]:
    """Wait until `count` of these GPUs are free, and hold them. The system frees those of a killed job."""
    while True:
        with ExitStack() as locks:
            held: list[str] = []
            for turn, gpu in product(range(jobs_per_gpu), gpus):
                if len(held) < count and gpu not in held:
                    with suppress(Timeout):
                        locks.enter_context(_lock(gpu, turn).acquire(blocking=False))
                        held.append(gpu)
            if len(held) == count:
                yield held
                return
        time.sleep(0.5)


def _lock(gpu: str, turn: int) -> FileLock:
    # Slurm may number each job's GPUs from 0, so the name alone does not tell one device.
    name = digest(os.getuid(), os.environ.get("SLURM_JOB_ID"), gpu, turn)
    return FileLock(Path(tempfile.gettempdir()) / f"cgcl-gpu-{name}.lock")
