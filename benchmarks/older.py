"""Times the updates of another checkout of cgcl. Run as a script, this file imports that checkout's code alone."""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any


class Older:
    def __init__(self, checkout: Path, model: Path, device: str, data_source: str | None) -> None:
        own = checkout / ".venv" / "bin" / "python"
        self.process = subprocess.Popen(
            [own if own.exists() else sys.executable, "-B", "-P", __file__, model, device, data_source or ""],
            env=os.environ | {"PYTHONPATH": str(checkout)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self) -> "Older":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()

    def train(self, rows: Any) -> tuple[float, float]:
        """The wall time and the CPU time of one pass over these training rows."""
        assert self.process.stdin and self.process.stdout
        print(json.dumps([rows.task.name, [row.row for row in rows.examples]]), file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            sys.exit("The older checkout could not train. Its error is above.")
        return tuple(json.loads(line))


def _serve(model: str, device: str, data_source: str) -> None:
    from benchmarks.ours import Ours
    from benchmarks.workload import Workload, read_rows

    replies, sys.stdout = sys.stdout, sys.stderr
    ours: Any = Ours(Workload(Path(model), device))
    for turn, line in enumerate(sys.stdin):
        task, numbers = json.loads(line)
        rows = read_rows(task, "train", data_source or None)
        rows = replace(rows, examples=[example for example in rows.examples if example.row in numbers])
        if not turn and hasattr(ours, "begin"):
            ours.begin("olora")
        elif not turn:  # release 0.1
            ours.learn("olora", "olora", [rows])
        wall, cpu = time.perf_counter(), time.process_time()
        ours.train(rows)
        print(json.dumps([time.perf_counter() - wall, time.process_time() - cpu]), file=replies, flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
