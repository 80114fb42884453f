"""A warm process: `python -m pipeline_lib.jobs.warm.server FOLDER NAME LISTENER`.

It stays in its owner's process group, so Ctrl-C and a scheduler's signals reach its jobs as they reach fresh ones.
"""

import atexit
import gc
import marshal
import os
import shutil
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from multiprocessing import get_context
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import NamedTuple

from pipeline_lib.jobs.calls import end_when
from pipeline_lib.jobs.kinds import main
from pipeline_lib.jobs.threads import divide_cores, granted_threads
from pipeline_lib.jobs.warm import preload
from pipeline_lib.jobs.warm.client import STARTED, STREAMS, lifeline


class Request(NamedTuple):
    arguments: list[str]
    working_folder: str
    environment: dict[str, str]
    streams: list[int]


class Server:
    def __init__(self, owner: int, listener: socket.socket) -> None:
        self.owner, self.listener, self.pid = owner, listener, os.getpid()
        self.jobs: dict[socket.socket, BaseProcess] = {}
        self.abandoned: set[socket.socket] = set()
        self.cores = sorted(os.sched_getaffinity(0))
        self.on_every_core: list[int] = []
        """The jobs that have a thread for each core."""
        # It must outlive Ctrl-C, to say how each job took it.
        self.on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)

    def serve(self) -> None:
        """Until the owner has ended."""
        while True:
            ends = [job.sentinel for job in self.jobs.values()]
            ready = wait([self.owner, self.listener, *(self.jobs.keys() - self.abandoned), *ends])
            if self.owner in ready:
                return
            for client, job in list(self.jobs.items()):
                if job.sentinel in ready:
                    self._report(client)
                elif client in ready:  # a client says nothing more, so it has ended
                    self.abandoned.add(client)
                    job.terminate()
            if self.listener in ready:
                self._accept()
            divide_cores(self.on_every_core, self.cores)

    def _accept(self) -> None:
        client, _ = self.listener.accept()
        streams: list[int] = []
        try:
            _, streams, _, _ = socket.recv_fds(client, 1, len(STREAMS))
            with client.makefile("rb") as message:
                arguments, working_folder, environment = marshal.load(message)
            with suppress(Exception):  # the job meets the same error, and has a log for it
                preload.load_for_job(*arguments)
            gc.freeze()  # or a fork's collector would write to every page that it shares
            request = Request(arguments, working_folder, environment, streams)
            job = get_context("fork").Process(target=self._run, args=(client, request), name=arguments[0])
            job.start()
            self.jobs[client] = job
            if job.pid and granted_threads(environment) >= len(self.cores):
                self.on_every_core.append(job.pid)
        except (EOFError, OSError):
            client.close()
        for stream in streams:
            os.close(stream)

    def _report(self, client: socket.socket) -> None:
        job = self.jobs.pop(client)
        self.abandoned.discard(client)
        self.on_every_core = [pid for pid in self.on_every_core if pid != job.pid]
        job.join()
        with client, suppress(OSError):
            client.sendall(f"{job.exitcode}\n".encode())
        job.close()

    def _run(self, client: socket.socket, request: Request) -> None:
        """In the fork: take the client's place, and run the job."""
        if preload.has_lost_gpus():
            return
        client.sendall(STARTED)
        for inherited in (client, self.listener, *self.jobs):
            inherited.close()
        for stream, standard in zip(request.streams, STREAMS, strict=True):
            os.dup2(stream, standard)
            os.close(stream)
        os.chdir(request.working_folder)
        os.environ.clear()
        os.environ.update(request.environment)
        tempfile.tempdir = None
        signal.signal(signal.SIGINT, self.on_interrupt)
        end_when(lambda: os.getppid() != self.pid)
        # Before Python 3.13, multiprocessing runs no exit handlers.
        atexit._clear()
        try:
            main(*request.arguments)
        finally:
            atexit._run_exitfuncs()


def _serve(folder: str, name: str, listener: str) -> None:
    owner = os.open(lifeline(folder, name), os.O_RDONLY | os.O_NONBLOCK)
    try:
        os.read(owner, 1)  # returns at once if the owner has ended already
    except BlockingIOError:
        gc.set_threshold(100_000)
        preload.import_libraries(name)
        Server(owner, socket.socket(fileno=int(listener))).serve()
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)  # without waiting for jobs, which end with it


if __name__ == "__main__":
    _serve(*sys.argv[1:])
