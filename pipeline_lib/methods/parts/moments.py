"""Second moments of the inputs that LoRA blocks read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from pipeline_lib.methods.base import Item
from pipeline_lib.methods.deferred import torch

if TYPE_CHECKING:
    from torch import Tensor

    from pipeline_lib.methods.lora import LoraMethod

_ROWS_AT_ONCE = 512


class BlockInputs:
    """Numbers the distinct inputs of a method's blocks. Those of one width lie in one stack, whose key is the width.

    Layers of one block that read the same tensor, as queries and values mostly do, share an input.
    """

    def __init__(self, method: LoraMethod) -> None:
        self.model_width = method.model.width
        self.widths = {name: projection.inputs for name, projection in method.projections.items()}
        self.readers: dict[int, list[tuple[str, int]]] = {}
        """The first projection and site that reads each input."""
        self.indices: dict[str, list[int]] = {name: [] for name in self.widths}
        """The input that a projection reads at each of its sites."""
        known: dict[str, int] = {}
        for name, projection in method.projections.items():
            readers = self.readers.setdefault(projection.inputs, [])
            for site, path in enumerate(projection.paths):
                index = known.setdefault(method.model.layer_inputs[path].first_reader, len(readers))
                if index == len(readers):
                    readers.append((name, site))
                self.indices[name].append(index)

    def at_sites(self, stacks: Mapping[int, Tensor], projection: str) -> Tensor:
        """From stacks with an entry for each input, one with an entry for each of the projection's sites."""
        return stacks[self.widths[projection]][self.indices[projection]]

    def key(self, name: str, width: int) -> str:
        """The name in a method's state for what it keeps about the inputs of this width."""
        return name if width == self.model_width else f"{name}_{width}"


def input_moments(method: LoraMethod, items: Sequence[Item]) -> dict[int, Tensor]:
    """(inputs, width, width) for each width: Σ h hᵀ over the items' tokens, under the blocks as they now stand."""
    readers, device = BlockInputs(method).readers, method.model.device
    moments = {width: torch.zeros(len(own), width, width, device=device) for width, own in readers.items()}
    sums = {reader: moments[width][index] for width, own in readers.items() for index, reader in enumerate(own)}

    def observe(projection: str, site: int, inputs: Tensor) -> None:
        if (projection, site) in sums:
            vectors = inputs.float()
            sums[projection, site].addmm_(vectors.T, vectors)

    for start in range(0, len(items), _ROWS_AT_ONCE):
        rows = method.encode(items[start : start + _ROWS_AT_ONCE])
        method.along_targets(rows, method.state, lambda log_probs: None, observer=observe)
    return moments


def low_rank_sketch(moments: Tensor, rank: int, generator: torch.Generator) -> Tensor:
    """(inputs, width, rank): the S whose S Sᵀ is nearest to each moment, by subspace iteration.

    Only thin matrices are factorised, and on the CPU, since a GPU's solver waits for each in turn.
    """
    image = torch.randn(*moments.shape[:2], 2 * rank, generator=generator)
    for _ in range(3):
        image = (moments @ torch.linalg.qr(image).Q.to(moments.device)).cpu()
    directions, energies, _ = torch.linalg.svd(image, full_matrices=False)
    return (directions * energies[:, None].sqrt())[..., :rank].contiguous().to(moments.device)
