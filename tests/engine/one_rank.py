"""Compares DeepSpeed's update with PyTorch's, on a GPU if there is one: `torchrun -m tests.engine.one_rank`."""

import torch

from pipeline_lib.engine.devices import exit_rank, open_devices
from pipeline_lib.engine.updates import _with_deepspeed, make_update


def descend(make, device):
    weights = torch.nn.Parameter(torch.linspace(-1, 1, 12, device=device).view(3, 4))
    update = make(torch.optim.AdamW([weights], lr=0.1), weights)
    norms = [update((weights - step).pow(4).sum()) for step in range(3)]
    return weights.detach(), torch.tensor(norms)


if __name__ == "__main__":
    devices = open_devices("auto", "auto")
    torch.distributed.init_process_group("nccl" if devices.device.type == "cuda" else "gloo")
    expected = descend(lambda optimiser, _: make_update(optimiser, 0.5, devices, 0), devices.device)
    for stage in range(3):
        found = descend(lambda optimiser, w, s=stage: _with_deepspeed(optimiser, [w], 0.5, devices, s), devices.device)
        torch.testing.assert_close(found, expected)
    print(f"ZeRO 0, 1 and 2 agree with PyTorch on {devices.device.type}")
    exit_rank()
