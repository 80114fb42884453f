"""Times what users type, start-up included. `python -m benchmarks.commands --help` compares two releases."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

from benchmarks.comparisons import Lines
from benchmarks.workload import Workload
from pipeline_lib.files import BUNDLE
from pipeline_lib.spec.config_file import load_experiment
from pipeline_lib.spec.plan import Plan
from pipeline_lib.spec.store import WORKING_STORE, Store

CGCL = Path(sys.executable).with_name("cgcl")


def seconds_of(command: list[object], folder: Path) -> float:
    started = time.perf_counter()
    done = subprocess.run([str(part) for part in command], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started


def plan_in(folder: Path, config: Path) -> Plan:
    """The plan that commands make when they are run in this folder."""
    return Plan(load_experiment(config), Store(root=folder / WORKING_STORE.root))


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
        "chat_template": False,
        "train": {"steps": 25, "batch_size": workload.rows_per_update},
    }
    config.write_text(json.dumps(settings))
    ours = seconds_of([CGCL, "run", config, "--cores", "all"], scratch)
    stock = seconds_of([sys.executable, "-m", "benchmarks.stock_experiment", config], BUNDLE)
    yield "whole experiment against one stock script", f"{stock / ours:.2f}x ({ours:.0f} s against {stock:.0f} s)"


def start_up(data_source: str | None, scratch: Path) -> Lines:
    yield "cgcl --help", f"{min(seconds_of([CGCL, '--help'], scratch) for _ in range(3)):.2f} s"
    yield "a job with one row of work", f"{fixed_cost(CGCL, scratch / 'least'):.2f} s"
    for samples in (100, "all"):
        config = scratch / "data.yaml"
        settings = {"models": ["google-t5/t5-small"], "methods": ["olora+da"], "orders": [4], "seeds": [0]}
        config.write_text(json.dumps({"name": "data", "samples": [samples], "data_source": data_source, **settings}))
        run = [CGCL, "run", config, "--cores", "all", "--until"]
        seconds_of([*run, "check", "subsample"], scratch)
        yield f"noisy copies of 15 tasks, {samples} rows each", f"{seconds_of([*run, 'augment'], scratch):.1f} s"


def fixed_cost(cgcl: Path, folder: Path) -> float:
    """The median time from one job's end to the next one's, when they run in turn and each has one row of work."""
    methods = [{"name": "olora", "label": f"rank {rank}", "rank": rank} for rank in (4, 8)]  # 0.1 has no sweeps
    settings = {"models": ["google-t5/t5-small"], "methods": methods, "orders": {"one": ["noun_kind"]}, "seeds": [0]}
    least = {"test_samples": 1, "train": {"steps": 1, "batch_size": 1}, "device": "cpu"}
    folder.mkdir()
    (folder / "least.yaml").write_text(json.dumps({"name": "least", **settings, **least}))
    seconds_of([cgcl, "run", "least.yaml", "--cores", 1], folder)
    markers = [*folder.rglob("trained"), *folder.rglob("*.scored")]
    return median(later - earlier for earlier, later in pairwise(sorted(file.stat().st_mtime for file in markers)))


def against_older(checkout: Path, config: Path, scratch: Path) -> Lines:
    """Each release runs in a new folder, with its own environment."""
    sides = {"ours": CGCL, "older": checkout / ".venv" / "bin" / "cgcl"}
    ours, older = (fixed_cost(cgcl, scratch / name) for name, cgcl in sides.items())
    yield "a job with one row of work", f"{ours:.2f} s against {older:.2f} s"
    for name in sides:
        (scratch / name / "whole").mkdir()
    ours, older = (seconds_of([cgcl, "run", config], scratch / name / "whole") for name, cgcl in sides.items())
    yield f"all of {config.name}", f"{older / ours:.2f}x ({ours:.0f} s against {older:.0f} s)"


def main() -> None:
    parser = argparse.ArgumentParser(description="Time a job's fixed cost and a whole experiment in two releases.")
    parser.add_argument("older", type=Path, help="another checkout of cgcl, with its own .venv")
    parser.add_argument("--config", type=Path, help="an experiment that both can run; by default the older one's demo")
    options = parser.parse_args()
    config = options.config or options.older / "config" / "demo.yaml"
    with tempfile.TemporaryDirectory() as scratch:
        for what, figure in against_older(options.older.resolve(), config.resolve(), Path(scratch)):
            print(f"{what}: {figure}", flush=True)


if __name__ == "__main__":
    main()
