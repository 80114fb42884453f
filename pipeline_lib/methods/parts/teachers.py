"""A teacher's distributions for distillation, in memory that does not grow with the vocabulary."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from pipeline_lib.methods.deferred import torch

if TYPE_CHECKING:
    from torch import Tensor

    from pipeline_lib.data.tokenization import TokenRow
    from pipeline_lib.methods.base import Method

TOP_TOKENS = 64
_WHOLE_ENTRIES = 2**26  # 256 MB


class TopTokens(NamedTuple):
    """A distribution in which all but the likeliest tokens count as one outcome."""

    tokens: Tensor
    """(target tokens, kept)"""
    log_probs: Tensor
    """(target tokens, kept + 1); the last is that of all other tokens together."""

    @classmethod
    def of(cls, log_probs: Tensor) -> TopTokens:
        tokens = log_probs.topk(min(TOP_TOKENS, log_probs.shape[1] - 1)).indices
        return cls(tokens, _coarsened(log_probs, tokens))


def divergence(teachers: Sequence[Tensor | TopTokens], log_probs: Tensor) -> Tensor:
    """KL(teacher ‖ model), summed over the target tokens of some rows, which `log_probs` holds end to end."""
    lengths = [len(teacher.tokens if isinstance(teacher, TopTokens) else teacher) for teacher in teachers]
    total = log_probs.new_zeros(())
    for teacher, own in zip(teachers, log_probs.split(lengths), strict=True):
        found = _coarsened(own, teacher.tokens) if isinstance(teacher, TopTokens) else own
        taught = teacher.log_probs if isinstance(teacher, TopTokens) else teacher
        total = total + torch.nn.functional.kl_div(found, taught, reduction="sum", log_target=True)
    return total


class Recording:
    """What a method gives along some rows' targets as it stands now, however it is trained afterwards.

    Rows that are `coarse` keep their top tokens. The others keep whole distributions up to a fixed total size, and
    beyond that are read again whenever they are asked for.
    """

    def __init__(self, method: Method, rows: Sequence[TokenRow], coarse: Sequence[bool]) -> None:
        self.rows = rows
        top = [index for index, is_coarse in enumerate(coarse) if is_coarse]
        whole = [index for index, is_coarse in enumerate(coarse) if not is_coarse]
        vocabulary = len(method.model.embedding)
        sizes = accumulate(len(rows[index].target) * vocabulary for index in whole)
        whole = [index for index, size in zip(whole, sizes, strict=True) if size <= _WHOLE_ENTRIES]
        self.kept: dict[int, Tensor | TopTokens] = {
            **dict(zip(whole, method.target_log_probs([rows[index] for index in whole], method.state), strict=True)),
            **dict(zip(top, method.along_targets([rows[i] for i in top], method.state, TopTokens.of), strict=True)),
        }
        if len(self.kept) < len(rows):
            self.teacher = copy(method)
            self.teacher.state = {name: tensor.clone() for name, tensor in method.state.items()}

    def of(self, indices: Sequence[int]) -> list[Tensor | TopTokens]:
        read: dict[int, Tensor] = {}
        if missing := [index for index in indices if index not in self.kept]:
            rows = [self.rows[index] for index in missing]
            read = dict(zip(missing, self.teacher.target_log_probs(rows, self.teacher.state), strict=True))
        return [read[index] if index in read else self.kept[index] for index in indices]


def _coarsened(log_probs: Tensor, tokens: Tensor) -> Tensor:
    # One minus the kept tokens' sum would round to zero.
    others = log_probs.scatter(1, tokens, -torch.inf).logsumexp(1, keepdim=True)
    return torch.cat([log_probs.gather(1, tokens), others], 1)
