"""Takes every host through two tasks, as one process or under torchrun: `python -m tests.methods.ranks T5 LLAMA`."""

import os
import sys
from unittest.mock import patch

from pipeline_lib.engine.devices import exit_rank
from pipeline_lib.jobs.train import train_stage
from tests.lessons import toy_run
from tests.methods.courses import HOSTS, SMALL_SETTINGS


def write_usable_texts(method, tasks, **_):
    """A random model writes none. Ranks write different ones, as rounding might make them."""
    rank = os.environ.get("RANK", "0")
    return [f"music {rank} {number} Label: {task.labels[number % 2]}" for number, task in enumerate(tasks)]


def run_hosts(models):
    runs = []
    for index, host in enumerate([*HOSTS, "inclora+recall+replay+scale"]):
        train = {"dropout": False, "batch_size": 5}
        runs.append(toy_run(models[index % 2], host, tasks=2, train=train, method_settings=SMALL_SETTINGS))
        for stage in runs[-1].stages:
            with patch("pipeline_lib.methods.lfpt5.write_texts", write_usable_texts):
                train_stage(stage)
    return runs


if __name__ == "__main__":
    run_hosts(sys.argv[1:])
    exit_rank()
