"""Hands a job to a warm process and waits for it. Every job pays for this module's imports, so it has few."""

import fcntl
import marshal
import os
import signal
import socket
import sys

FOLDER_VARIABLE = "CGCL_WARM"
"""Names a folder that only this user can open. It holds a lifeline and a socket for each warm process."""
DATA, MODEL = "data", "model"
"""The two warm processes. Data jobs run while the other is still importing torch."""
MODEL_KINDS = {"check", "train", "evaluate", "train-rank", "evaluate-rank"}
STARTED = b"started\n"
STREAMS = (0, 1, 2)


def hand_over(arguments: list[str]) -> int | None:
    """The job's exit status, or None if it has not begun and must run in this process."""
    folder, name = os.environ.get(FOLDER_VARIABLE), MODEL if arguments[0] in MODEL_KINDS else DATA
    if not (folder and os.path.exists(lifeline(folder, name))):  # noqa: PTH110
        return None
    interrupt = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        connection = connect(folder, name)
        socket.send_fds(connection, [b"."], STREAMS)
        connection.sendall(marshal.dumps((arguments, os.getcwd(), dict(os.environ))))  # noqa: PTH109
        replies = connection.makefile("rb")
        has_started = replies.readline() == STARTED
    except OSError:
        has_started = False
    if not has_started:
        signal.signal(signal.SIGINT, interrupt)
        print(
            "The background process that preloads libraries is not available, so this job starts more slowly",
            file=sys.stderr,
        )
        return None
    # Ctrl-C reaches the job directly, and it may take its time to clean up. If this process ends, so does the job.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    return _exit_status(replies.readline())


def lifeline(folder: str, name: str) -> str:
    """A named pipe. The warm process ends when its owner no longer holds it open, however the owner ends."""
    return f"{folder}/{name}.lifeline"


def connect(folder: str, name: str) -> socket.socket:
    """Starts the warm process if it is not running, with this Python, which may be a conda environment's."""
    held = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(held, fcntl.LOCK_EX)
        address = f"/proc/self/fd/{held}/{name}.socket"  # an address may be only 107 bytes long
        connection = socket.socket(socket.AF_UNIX)
        if connection.connect_ex(address):
            from pipeline_lib.jobs.warm.owner import start

            start(folder, name, address)
            connection.connect(address)
        return connection
    finally:
        os.close(held)


def _exit_status(reply: bytes) -> int:
    if not reply:
        print("Error: the background process that ran this job was killed. Run the same command again", file=sys.stderr)
        return 1
    if (status := int(reply)) >= 0:
        return status
    hint = ", perhaps for lack of memory" if -status == signal.SIGKILL else ""
    print(f"Error: the job was ended by signal {-status} ({signal.strsignal(-status)}){hint}", file=sys.stderr)
    return 128 - status  # as a shell reports it
