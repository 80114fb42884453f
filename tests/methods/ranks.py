"""Takes every host through two tasks, as one process or under torchrun: `python -m tests.methods.ranks T5 LLAMA`."""

import sys

import torch

from pipeline_lib.engine.train import train_stage
from tests.lessons import toy_run
from tests.methods.courses import HOSTS, SMALL_SETTINGS


def run_hosts(models):
    runs = []
    for index, host in enumerate([*HOSTS, "inclora+recall"]):
        train = {"dropout": False, "batch_size": 5}
        runs.append(toy_run(models[index % 2], host, tasks=2, train=train, method_settings=SMALL_SETTINGS))
        for stage in runs[-1].stages:
            train_stage(stage)
            if torch.distributed.is_initialized():
                torch.distributed.barrier()
    return runs


if __name__ == "__main__":
    run_hosts(sys.argv[1:])
