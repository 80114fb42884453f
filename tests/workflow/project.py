"""A user's working folder with three small tasks, driven through the real commands."""

import csv
import os
import random
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq
import yaml

from tests.support import ROOT

STORE = Path("results/_store")
STAGES = STORE / "stages"
SNAKEMAKE = (Path(sys.executable).with_name("snakemake"),)
TASKS = {"colour": ("red", "blue"), "mood": ("good", "bad"), "thing": ("apple", "stone")}
WORDS = ["the", "a", "river", "bird", "music", "market", "green", "question", "sentence", "very", "was", "from"]


class Project:
    def __init__(self, folder, environment=None, **settings):
        self.folder = folder
        self.environment = environment or {}
        self.settings = {
            "name": "trial",
            "methods": ["olora"],
            "orders": {"mine": list(TASKS)},
            "samples": [8],
            "seeds": [0],
            "max_answer_tokens": 8,
            "device": "cpu",
            "train": {"steps": 3, "batch_size": 4, "learning_rate": 0.01},
            "tasks": {task: {"train": f"{task}.csv", "test": f"{task}-test.csv"} for task in TASKS},
        } | settings
        if not (folder / "faults").exists():
            (folder / "faults").mkdir(parents=True)
            for task, labels in TASKS.items():
                _write_rows(folder / f"{task}.csv", labels, 20)
                _write_rows(folder / f"{task}-test.csv", labels, 6)

    def copy(self, folder):
        shutil.copytree(self.folder, folder)
        return Project(folder, dict(self.environment), **self.settings)

    def sabotage(self, fault, stage):
        """Break the next job that writes a checkpoint with `stage` in its path."""
        (self.folder / "faults" / f"{fault}.once").write_text(stage)

    def configure(self, **changes):
        file = self.folder / "experiment.yaml"
        file.write_text(yaml.safe_dump(self.settings | changes))
        return file

    @property
    def variables(self):
        faults = {"PYTHONPATH": str(Path(__file__).with_name("faults")), "HF_HUB_OFFLINE": "1"}
        return os.environ | faults | self.environment

    def call(self, *command):
        return subprocess.run(
            command,
            cwd=self.folder,
            env=self.variables,
            capture_output=True,
            text=True,
            start_new_session=True,
            timeout=900,
        )

    def snakemake(self, *options, succeeds=True, program=SNAKEMAKE, **changes):
        done = self.call(
            *program, f"--snakefile={ROOT / 'Snakefile'}", f"--configfile={self.configure(**changes)}", *options
        )
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return done

    def run(self, *options, **keywords):
        return self.snakemake("--cores=2", *options, **keywords)

    def pending(self, *options, **changes):
        return job_counts(self.snakemake("--dry-run", *options, **changes))

    @property
    def results(self):
        return self.folder / "results" / self.settings["name"]

    def scores(self):
        with (self.results / "scores.csv").open(newline="") as file:
            return list(csv.DictReader(file))

    def stored(self, pattern):
        return sorted((self.folder / STAGES).glob(f"*/*/*/*/{pattern}"))

    def weights(self):
        """The bytes of each finished checkpoint, by stage."""
        return {self._key(file): file.read_bytes() for file in self.stored("checkpoint/state.safetensors")}

    def written_at(self):
        return {self._key(file): file.stat().st_mtime_ns for file in self.stored("checkpoint/state.safetensors")}

    def predictions(self):
        files = self.stored("predictions/*.parquet")
        return {(self._key(file), file.name): pq.read_table(file).to_pylist() for file in files}

    def _key(self, file):
        return str(file.parents[1].relative_to(self.folder / STAGES))


def job_counts(done):
    """Snakemake's table of jobs by rule; empty if it had nothing to do."""
    output = done.stdout + done.stderr
    table = re.search(r"^job +count\n[- ]+\n(.*?)^total", output, re.MULTILINE | re.DOTALL)
    assert table or "Nothing to be done" in output, output
    return {rule: int(count) for rule, count in map(str.split, table[1].splitlines())} if table else {}


def stages_in(counts):
    return counts.get("train", 0), counts.get("evaluate", 0)


def processes_in(folder):
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        with suppress(OSError):
            if link.readlink() == folder:
                found.append(link.parent.name)
    return found


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def _write_rows(file, labels, count):
    draw = random.Random(file.name)
    with file.open("w", newline="") as stream:
        rows = [(" ".join([*draw.sample(WORDS, 8), labels[row % 2]]), labels[row % 2]) for row in range(count)]
        csv.writer(stream).writerows([("text", "label"), *rows])
