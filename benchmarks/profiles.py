"""Splits a piece of work's time by the kind of operator that takes it."""

import re
import time
from collections import Counter
from collections.abc import Callable

import torch

KINDS = {
    "products with weights": r"^aten::(add)?mm_?$|_linear_pointwise",
    "attention, with its products": r"attention|(?<!log)(?<!log_)softmax|bmm",
    "drawing dropout masks": r"dropout(?!.?backward)",
}
OTHER, OUTSIDE = "other operators", "outside operators"


def seconds_by_kind(work: Callable[[], object], device: str) -> Counter[str]:
    """On a GPU, operators count with their kernels' time, so what lies outside them is time that the GPU waits."""
    with torch.profiler.profile() as profiler:
        started = time.perf_counter()
        work()
        total = time.perf_counter() - started
    seconds: Counter[str] = Counter()
    for event in profiler.key_averages():
        if event.device_type == torch.autograd.DeviceType.CPU:
            kind = next((kind for kind, names in KINDS.items() if re.search(names, event.key, re.IGNORECASE)), OTHER)
            seconds[kind] += (event.self_cpu_time_total if device == "cpu" else event.self_device_time_total) / 1e6
    seconds[OUTSIDE] = total - seconds.total()
    return seconds
