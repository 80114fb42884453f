"""Class means and their pooled scatter: all that EPI's router and `prototypes` keep of their rows.

The scatter is kept as a root R with scatter = RᵀR. R has no more rows than there were examples, so it is the smaller.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

from pipeline_lib.methods.deferred import torch

if TYPE_CHECKING:
    from torch import Tensor

_ROWS_AT_ONCE = 2048
_ABOVE_ROUNDING = 1e-4


def extended_root(root: Tensor, deviations: Iterable[Tensor]) -> Tensor:
    """The root of the scatter with these rows' added."""
    return torch.linalg.qr(torch.cat([root, *deviations]), mode="r").R


def distances(features: Tensor, means: Tensor, weights: Tensor) -> Tensor:
    """(rows, classes): (f − μ)ᵀ Σ⁻¹ (f − μ) without the term that is the same for every class. `weights` is μᵀ Σ⁻¹."""
    return (weights * means).sum(1) - 2 * features @ weights.T


def cosines(vectors: Tensor, means: Tensor) -> Tensor:
    """(rows, classes), for vectors of length 1."""
    return vectors @ torch.nn.functional.normalize(means).T


def left_out_cosines(asked: Tensor, left_out: Tensor, classes: Tensor, means: Tensor, counts: Tensor) -> Tensor:
    """Of each vector that is asked, with the means as they would be without the learnt row beside it."""
    others = counts[classes, None] * means[classes] - left_out
    return cosines(asked, means).scatter(1, classes[:, None], torch.cosine_similarity(asked, others)[:, None])


@dataclass(frozen=True)
class ClassStatistics:
    """They are exact sums, so it does not matter in which order or in which portions the rows came."""

    counts: Tensor
    means: Tensor
    root: Tensor

    @classmethod
    def empty(cls, width: int) -> ClassStatistics:
        return cls(torch.zeros(0), torch.zeros(0, width), torch.zeros(0, width))

    def with_rows(self, features: Callable[[slice], Tensor], classes: Tensor, total: int) -> ClassStatistics:
        """`features` gives a stretch of the rows, since all at once may not fit. There are now `total` classes."""
        added, new = torch.bincount(classes, minlength=total).float(), total - len(self.counts)
        counts = torch.nn.functional.pad(self.counts, (0, new))
        means = torch.nn.functional.pad(self.means, (0, 0, 0, new))
        parts = [slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(classes), _ROWS_AT_ONCE)]
        own = torch.zeros_like(means)
        for part in parts:
            own.index_add_(0, classes[part], features(part))
        own /= added.clamp(min=1)[:, None]
        share = added / (counts + added).clamp(min=1)
        # A class that returns also scatters by the gap between its two means.
        gaps = ((own - means) * (counts * share).sqrt()[:, None])[counts * added > 0]
        deviations = chain((features(part) - own[classes[part]] for part in parts), [gaps])
        extend = extended_root if len(classes) <= means.shape[1] else _square_root
        return ClassStatistics(counts + added, means.lerp(own, share[:, None]), extend(self.root, deviations))


def _square_root(root: Tensor, deviations: Iterator[Tensor]) -> Tensor:
    """As `extended_root`, in less time and memory where the rows outnumber the features."""
    scatter = root.T @ root
    for rows in deviations:
        scatter.addmm_(rows.T, rows)
    scatter.diagonal().add_(_ABOVE_ROUNDING * scatter.diagonal().mean().clamp(min=_ABOVE_ROUNDING))
    return torch.linalg.cholesky(scatter.double(), upper=True).float()
