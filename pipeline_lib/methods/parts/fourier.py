"""Random Fourier features (Rahimi and Recht, 2007), with orthogonal directions (Yu et al., 2016)."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

from pipeline_lib.methods.deferred import torch

if TYPE_CHECKING:
    from torch import Tensor


def fourier_features(points: Tensor, directions: Tensor) -> Tensor:
    """Vectors of length 1, whose products approach the Gaussian kernel exp(−‖x − y‖² / 2)."""
    angles = points @ directions
    return torch.cat([angles.cos(), angles.sin()], 1) / directions.shape[1] ** 0.5


@lru_cache(1)
def random_directions(width: int, count: int, seed: int) -> Tensor:
    """(width, count). No checkpoint holds them, since NumPy promises that this generator's stream will never change."""
    from numpy.random import RandomState

    drawn = torch.from_numpy(RandomState(seed % 2**32).standard_normal((count, width))).float()
    blocks = [torch.linalg.qr(block.T) for block in drawn.split(width)]
    return torch.cat([q * r.diagonal().sign() for q, r in blocks], 1) * width**0.5
