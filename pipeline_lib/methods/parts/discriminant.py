"""Linear discriminant analysis from class statistics, and what it would say of a row that it had not learnt."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pipeline_lib.methods.deferred import torch
from pipeline_lib.methods.parts.class_statistics import ClassStatistics, distances

if TYPE_CHECKING:
    from torch import Tensor

_NEVER = -1e6


class Discriminant:
    """A class's score is `features @ weights.T + biases`: minus half its Mahalanobis distance, up to a constant."""

    def __init__(self, statistics: ClassStatistics, ridge: float) -> None:
        """`ridge` is added to the scatter's diagonal."""
        self.counts, self.means, self.root = statistics.counts, statistics.means, statistics.root
        self.ridge, inner = ridge, self.root @ self.root.T
        inner.diagonal().add_(ridge)
        self._inverse = torch.cholesky_inverse(torch.linalg.cholesky(inner))
        self.weights = self._whitened(self.means)
        # The mean of n rows is itself off by a squared distance of spread / n, so a small class would lose nearly
        # every row to a large one. The spread of an unseen row follows from the rows' mean leverage.
        freedom = (self.counts - 1).relu().sum().clamp(min=1)
        leverage = (len(inner) - ridge * self._inverse.trace()) / freedom
        self.spread = leverage / (1 - leverage)
        self.biases = (self._allowances(self.counts) - (self.weights * self.means).sum(1)) / 2

    def left_out_scores(self, features: Tensor, classes: Tensor) -> Tensor:
        """(rows, classes): each learnt row's scores if it alone had not been learnt. Its class needs another row.

        Taking out a row changes the scatter by one outer product, whose effect on the inverse has a closed form.
        """
        stretch = self.counts[classes] / (self.counts[classes] - 1)
        deviations = features - self.means[classes]
        whitened = self._whitened(deviations)
        gain = stretch / (1 - stretch * (deviations * whitened).sum(1))
        along = (features * whitened).sum(1, keepdim=True) - whitened @ self.means.T
        common = (features * (whitened + self.weights[classes])).sum(1, keepdim=True)
        squares = common + distances(features, self.means, self.weights) + gain[:, None] * along**2
        squares[torch.arange(len(classes)), classes] *= stretch**2  # its own class's mean moves away from it
        counts = self.counts - torch.nn.functional.one_hot(classes, len(self.counts))
        return (self._allowances(counts) - squares) / 2

    def _allowances(self, counts: Tensor) -> Tensor:
        """A label of which no row was drawn is never chosen."""
        return torch.where(counts > 0, self.spread / counts, _NEVER)

    def _whitened(self, vectors: Tensor) -> Tensor:
        """vᵀ (RᵀR + ridge)⁻¹, by way of the smaller RRᵀ."""
        return (vectors - vectors @ self.root.T @ self._inverse @ self.root) / self.ridge
