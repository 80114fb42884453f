"""Weights of which each task has its own: the current task's stand under a name, and earlier ones in a stack."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pipeline_lib.methods.base import State
from pipeline_lib.methods.deferred import torch

if TYPE_CHECKING:
    from torch import Tensor


def stacked(state: State, name: str) -> Tensor:
    """Every task's weights along a new first dimension, oldest first."""
    past = [state[f"past_{name}"]] if f"past_{name}" in state else []
    return torch.cat([*past, state[name][None]] if name in state else past)


def freeze(state: dict[str, Tensor], name: str) -> None:
    """Move the current weights, if there are any, onto the stack."""
    if name in state:
        state[f"past_{name}"] = stacked(state, name)
        del state[name]
