"""Finds the greedy answers that rounding to bf16 may have changed."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_USUAL_ERROR = 0.02  # in the gap between two logits; it counts as two measured errors
_ERRORS_OF_MARGIN = 3
_SAMPLED_ROWS, _SAMPLED_GAP = 2, 0.5  # so many are checked beyond the margin too, in case this model errs far more


class CloseCalls:
    """Notes each draft's closest choice between two tokens. Checking a row in fp32 shows how far rounding moved that
    gap, so the margin within which rows are checked follows the model at hand.

    `draft` and `check` both choose tokens greedily.
    """

    def __init__(self, rows: int, ends: Sequence[int]) -> None:
        self.ends = ends
        self.gaps = np.full(rows, np.inf)
        self.paths: list[list[int]] = [[] for _ in range(rows)]
        """The tokens before a row's closest choice."""
        self.pairs = np.zeros((rows, 2), int)
        self.errors = [_USUAL_ERROR] * 2
        self.is_checked = np.zeros(rows, bool)

    @property
    def margin(self) -> float:
        return _ERRORS_OF_MARGIN * float(np.sqrt(np.mean(np.square(self.errors))))

    def draft(self, rows: np.ndarray, written: Tensor, logits: Tensor) -> Tensor:
        best = logits.topk(2)
        gaps = (best.values[:, 0] - best.values[:, 1]).nan_to_num(0.0).numpy()
        closer = np.flatnonzero((gaps < self.gaps[rows]) & ~np.isin(written.numpy(), self.ends).any(axis=1))
        self.gaps[rows[closer]], self.pairs[rows[closer]] = gaps[closer], best.indices.numpy()[closer]
        for index in closer:
            self.paths[rows[index]] = written[index].tolist()
        return best.indices[:, 0]

    def check(self, rows: np.ndarray, written: Tensor, logits: Tensor) -> Tensor:
        for row, path, own in zip(rows, written.tolist(), logits.numpy(), strict=True):
            if self.is_checked[row] and path == self.paths[row]:
                first, second = own[self.pairs[row]]
                self.errors.append(first - second - self.gaps[row])
        return torch.from_numpy(logits.numpy().argmax(-1))

    def take_doubtful(self) -> list[int]:
        """The drafted rows to check next. None is given twice."""
        due = self.gaps < self.margin
        if self.is_checked.sum() < _SAMPLED_ROWS:
            closest = np.argsort(self.gaps)[:_SAMPLED_ROWS]
            due[closest] |= self.gaps[closest] < _SAMPLED_GAP
        due &= ~self.is_checked
        self.is_checked |= due
        return np.flatnonzero(due).tolist()

    def forget(self, rows: Sequence[int]) -> None:
        """These rows' drafts will not be used."""
        self.gaps[list(rows)] = np.inf
