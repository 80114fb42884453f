"""Times what users type, start-up included."""

import json
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.comparisons import Lines
from benchmarks.workload import Workload
from pipeline_lib.files import BUNDLE

CGCL = Path(sys.executable).with_name("cgcl")


def _seconds(command: list[object], folder: Path) -> float:
    started = time.perf_counter()
    done = subprocess.run([str(part) for part in command], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started


def whole_experiment(workload: Workload, data_source: str | None, seed: int, scratch: Path) -> Lines:
    config = scratch / "bench.yaml"
    settings = {
        "name": "bench",
        "models": [str(workload.folder)],
        "methods": ["olora"],
        "orders": {"bench": ["dbpedia", "amazon", "yahoo"]},
        "seeds": [seed],
        "test_samples": 256,
        "data_source": data_source,
        "device": workload.device,
        "train": {"steps": 25, "batch_size": workload.rows_per_update},
    }
    config.write_text(json.dumps(settings))
    ours = _seconds([CGCL, "run", config, "--cores", "all"], scratch)
    stock = _seconds([sys.executable, "-m", "benchmarks.stock_experiment", config], BUNDLE)
    yield "whole experiment against one stock script", f"{stock / ours:.2f}x ({ours:.0f} s against {stock:.0f} s)"


def start_up(data_source: str | None, scratch: Path) -> Lines:
    yield "cgcl --help", f"{min(_seconds([CGCL, '--help'], scratch) for _ in range(3)):.2f} s"
    grid = BUNDLE / "config/config.yaml"
    yield "dry run of the paper's grid", f"{_seconds([CGCL, 'run', grid, '--dry-run', '--quiet'], scratch):.1f} s"
    yield "cgcl plan of the paper's grid", f"{_seconds([CGCL, 'plan', grid], scratch):.1f} s"
    for samples in (100, "all"):
        config = scratch / "data.yaml"
        settings = {"models": ["google-t5/t5-small"], "methods": ["olora+da"], "orders": [4], "seeds": [0]}
        config.write_text(json.dumps({"name": "data", "samples": [samples], "data_source": data_source, **settings}))
        run = [CGCL, "run", config, "--cores", "all", "--until"]
        _seconds([*run, "check", "subsample"], scratch)
        yield f"noisy copies of 15 tasks, {samples} rows each", f"{_seconds([*run, 'augment'], scratch):.1f} s"
