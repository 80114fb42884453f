"""Turns a classifier's scores into confidences. It learns from each batch's left-out rows, and keeps six numbers."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from pipeline_lib.methods.deferred import torch

if TYPE_CHECKING:
    from torch import Tensor

_DRIFT = 0.5  # how far the best sharpness may move, in logarithms, when the rows grow by a factor of e
_RELATED_LOG_ODDS, _LEAST_LOG_ODDS = 3.0, -30.0


@dataclass(frozen=True)
class ScoreCalibration:
    """The defaults are usual values, which count for little once there are rows."""

    log_sharpness: float = math.log(14)
    """Of the factor on the scores, which is one over a temperature."""
    uncertainty: float = 0.25
    """The variance of `log_sharpness`."""
    rows: float = 2
    closeness: float = 0.75
    """The mean, over `rows` left-out rows, of the cosine with the nearest class."""
    closeness_variance: float = 0.005
    unrelated_closeness: float = 0.5

    def confidences(self, scores: Tensor, closeness: Tensor) -> Tensor:
        """Each label's share of the probability that the text belongs to any of them."""
        gap = max(self.closeness - self.unrelated_closeness, 0)
        evidence = gap / self.closeness_variance * (closeness - self.closeness + gap / 2)
        # The labels are ranked by these products, so they must not round to zero.
        related = (evidence.double() + _RELATED_LOG_ODDS).clamp(min=_LEAST_LOG_ODDS).sigmoid()
        return related[:, None] * (scores.double() * math.exp(self.log_sharpness)).softmax(1)

    def with_scores(self, scores: Tensor, classes: Tensor, growth: float) -> ScoreCalibration:
        """Bayes' rule on a grid. The more the rows have grown, as a factor, the less the earlier estimate counts."""
        deviation = math.sqrt(self.uncertainty + (_DRIFT * math.log(growth)) ** 2)
        steps = torch.linspace(-4, 4, 161)
        grid = self.log_sharpness + deviation * steps
        losses = [torch.nn.functional.cross_entropy(scores * value.exp(), classes, reduction="sum") for value in grid]
        belief = (-torch.stack(losses) - steps**2 / 2).softmax(0)
        mean = belief @ grid
        return replace(self, log_sharpness=float(mean), uncertainty=float(belief @ (grid - mean) ** 2))

    def with_closeness(self, left_out: Tensor, unrelated: Tensor) -> ScoreCalibration:
        rows = self.rows + len(left_out)
        mean = (self.rows * self.closeness + float(left_out.sum())) / rows
        earlier = self.rows * (self.closeness_variance + (self.closeness - mean) ** 2)
        variance = (earlier + float((left_out - mean).square().sum())) / rows
        usual = float(unrelated.median())  # a few of the texts may belong to a class after all
        return replace(self, rows=rows, closeness=mean, closeness_variance=variance, unrelated_closeness=usual)
