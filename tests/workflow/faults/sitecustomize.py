"""Breaks a training job while it writes its checkpoint. `Project.sabotage` asks for that, and puts this on the path.

It also notes which process started each such job.
"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path


def strike(event, arguments):
    if event != "open" or not str(arguments[0]).endswith("/checkpoint/stage.json") or arguments[1] != "w":
        return
    record = Path(arguments[0])
    with Path("parents").open("a") as parents:
        print(os.getppid(), file=parents)
    for order in Path("faults").iterdir():
        if order.read_text() in str(record):
            order.unlink()
            os.truncate(record.with_name("state.safetensors"), 100)
            if order.stem == "scancel":
                subprocess.run(["scancel", os.environ["SLURM_JOB_ID"]], check=True)
                time.sleep(60)
            if order.stem == "hang":
                time.sleep(3600)
            if order.stem == "raise":
                raise OSError("No space left on device")
            os.kill(0 if order.stem == "kill-everything" else os.getpid(), signal.SIGKILL)


if any(argument.startswith("pipeline_lib.jobs") for argument in sys.orig_argv[1:3]):
    sys.addaudithook(strike)
