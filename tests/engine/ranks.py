"""Runs the same jobs as one process or under torchrun: `python -m tests.engine.ranks T5 LLAMA`."""

import sys
from contextlib import suppress
from unittest.mock import patch

import torch

from pipeline_lib.engine import snapshots
from pipeline_lib.engine.devices import exit_rank
from pipeline_lib.jobs.evaluate import evaluate_stage
from pipeline_lib.jobs.train import train_stage
from pipeline_lib.methods.base import Method
from tests.lessons import toy_run

# model, ZeRO stage, batch size, clipping norm. Two ranks share 5 rows unevenly, and 1 row leaves a rank idle.
CASES = [(0, 2, 5, 0.0), (1, 1, 5, 0.5), (0, 0, 1, 0.5), (1, 2, 4, 0.5)]


def sgd(self, groups, weight_decay):
    """Adam is nearly blind to a wrongly scaled loss."""
    return torch.optim.SGD(groups, lr=0.01)


def run_cases(models):
    runs = []
    for model, zero_stage, batch_size, max_grad_norm in CASES:
        train = {"dropout": False, "batch_size": batch_size, "max_grad_norm": max_grad_norm}
        compute = {"zero_stage": zero_stage, "micro_batch_tokens": 150}
        run = toy_run(models[model], "olora+cgcl", tasks=2, train=train, compute=compute)
        for stage in run.stages:
            with patch.object(Method, "optimiser", sgd):
                train_stage(stage)
        evaluate_stage(run.evaluations[-1])
        runs.append(run)
    return runs


def check_resuming(model):
    """Each rank holds a part of Adam's moments."""
    [stage] = toy_run(model, "olora", tasks=1, train={"steps": 4}).stages
    expected = train_stage(stage).method.state
    killed = patch.object(Method, "rate_factor", side_effect=[1.0, 1.0, KeyboardInterrupt])
    with patch.object(snapshots, "SECONDS_BETWEEN_SNAPSHOTS", 0), killed, suppress(KeyboardInterrupt):
        train_stage(stage)
    torch.distributed.barrier()
    with patch.object(Method, "rate_factor", side_effect=[1.0, 1.0]):
        torch.testing.assert_close(train_stage(stage).method.state, expected, atol=0, rtol=0)


if __name__ == "__main__":
    run_cases(sys.argv[1:])
    check_resuming(sys.argv[1])
    exit_rank()
