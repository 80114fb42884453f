"""Second moments of the inputs that LoRA blocks read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pipeline_lib.methods.base import Item, Method
from pipeline_lib.methods.deferred import torch

if TYPE_CHECKING:
    from torch import Tensor

    from pipeline_lib.modeling.backbone import Backbone

_ROWS_AT_ONCE = 512


def input_count(model: Backbone) -> int:
    return sum(1 + site.is_cross_attention for site in model.sites)


def inputs_of(model: Backbone, projection: str) -> list[int]:
    """The input that this projection reads at each site. Only cross-attention's `v` has its own, numbered last."""
    own = iter(range(len(model.sites), input_count(model)))
    return [
        next(own) if projection == "v" and site.is_cross_attention else index for index, site in enumerate(model.sites)
    ]


def input_moments(method: Method, items: Sequence[Item]) -> Tensor:
    """(inputs, width, width): Σ h hᵀ over the items' tokens, under the method's blocks as they now stand."""
    model = method.model
    moments = torch.zeros(input_count(model), model.width, model.width, device=model.device)
    of_values = inputs_of(model, "v")

    def observe(projection: str, site: int, inputs: Tensor) -> None:
        if projection == "q" or model.sites[site].is_cross_attention:
            vectors = inputs.float()
            moments[site if projection == "q" else of_values[site]].addmm_(vectors.T, vectors)

    for start in range(0, len(items), _ROWS_AT_ONCE):
        method.read_all(method.encode(items[start : start + _ROWS_AT_ONCE]), method.state, observer=observe)
    return moments


def strongest_part(moments: Tensor, rank: int, generator: torch.Generator) -> Tensor:
    """(inputs, width, rank): the S whose S Sᵀ is nearest to each moment, by subspace iteration.

    Only thin matrices are factorised, and on the CPU, since a GPU's solver waits for each in turn.
    """
    image = torch.randn(*moments.shape[:2], 2 * rank, generator=generator)
    for _ in range(3):
        image = (moments @ torch.linalg.qr(image).Q.to(moments.device)).cpu()
    directions, energies, _ = torch.linalg.svd(image, full_matrices=False)
    return (directions * energies[:, None].sqrt())[..., :rank].contiguous().to(moments.device)
