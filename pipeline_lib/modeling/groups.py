"""Entries that belong to one source, side by side, so that one batched product serves all of them."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from pipeline_lib.modeling.kernels import upload
from pipeline_lib.modeling.products import matmul


class Groups:
    """The entries are a row's tokens, or the branches that a search has made of it. Every source has at least one."""

    def __init__(self, sources: np.ndarray, device: torch.device) -> None:
        """`sources` gives each entry's source, in any order."""
        self.sources, self.device, self.sizes = sources, device, np.bincount(sources)
        columns, sizes = np.arange(self.sizes.max()), self.sizes[:, None]
        self.is_real = columns < sizes
        self.is_in_place = bool(self.is_real.all() and (np.diff(sources) >= 0).all())
        if not self.is_in_place:
            order = np.argsort(sources, kind="stable")
            slots = order[sizes.cumsum(0) - sizes + np.minimum(columns, sizes - 1)]
            places = np.flatnonzero(self.is_real)[np.argsort(order)]
            self.slots, self.places = upload(slots.ravel(), device), upload(places, device)

    @classmethod
    def of_sizes(cls, sizes: np.ndarray, device: torch.device) -> Self:
        return cls(np.repeat(np.arange(len(sizes)), sizes), device)

    def pad(self, x: Tensor) -> Tensor:
        """From (entries, ...) to (sources, most entries, ...). Padding repeats a real entry."""
        return (x if self.is_in_place else x.index_select(0, self.slots)).unflatten(0, self.is_real.shape)

    def unpad(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1) if self.is_in_place else x.flatten(0, 1).index_select(0, self.places)

    def times(self, x: Tensor, shared: Tensor) -> Tensor:
        """(entries, heads, queries, n) times each entry's own part of (sources, heads, n, m)."""
        product = matmul(self.pad(x).transpose(1, 2).flatten(2, 3), shared)
        return self.unpad(product.unflatten(2, (-1, x.shape[2])).transpose(1, 2))

    def select(self, entries: Tensor) -> tuple["Groups", np.ndarray | None]:
        """The groups of these entries, which may repeat, and the sources that they still need unless that is all."""
        needed, sources = np.unique(self.sources[entries.cpu().numpy()], return_inverse=True)
        return Groups(sources, self.device), None if len(needed) == len(self.sizes) else needed
