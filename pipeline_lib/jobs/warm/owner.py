"""Starts warm processes, and ties them to the process whose jobs they run."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pipeline_lib.jobs.threads import THREAD_LIMITS
from pipeline_lib.jobs.warm.client import FOLDER_VARIABLE, connect, lifeline

# Libraries read these as they are imported. A fork has no copy of a thread, so none of them may start one.
_AT_IMPORT = dict.fromkeys(THREAD_LIMITS, "1") | {"JE_ARROW_MALLOC_CONF": "background_thread:false"}
_started: list[subprocess.Popen[bytes]] = []


@contextmanager
def warm_processes(names: Iterable[str], *, start_now: bool) -> Iterator[None]:
    """Meanwhile, the jobs that this process starts go to these warm processes. Or else the first job starts each."""
    with ExitStack() as stack:
        # Elsewhere, system libraries are not safe in a fork. And a folder that cannot hold a socket only costs time.
        if sys.platform == "linux":
            with suppress(OSError):
                folder = tempfile.mkdtemp(prefix="cgcl-")
                stack.callback(shutil.rmtree, folder, ignore_errors=True)
                stack.callback(_stop_all)
                for name in names:
                    os.mkfifo(lifeline(folder, name))
                    stack.callback(os.close, os.open(lifeline(folder, name), os.O_RDWR))
                    if start_now:
                        connect(folder, name).close()
                os.environ[FOLDER_VARIABLE] = folder
                stack.callback(os.environ.pop, FOLDER_VARIABLE, None)
        yield


def start(folder: str, name: str, address: str) -> None:
    """The socket listens from now on, so jobs queue up there while the process is importing."""
    Path(address).unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        # It prints nothing: if an import fails, each job runs by itself and meets the error in its own log.
        process = subprocess.Popen(
            [sys.executable, "-m", "pipeline_lib.jobs.warm.server", folder, name, str(listener.fileno())],
            env=os.environ | _AT_IMPORT,
            pass_fds=[listener.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
    _started.append(process)


def _stop_all() -> None:
    """One that is still importing would notice its lifeline only seconds later."""
    while _started:
        with _started.pop() as process:
            process.terminate()
