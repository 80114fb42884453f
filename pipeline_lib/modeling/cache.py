"""Keys and values kept while answers are generated."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pipeline_lib.modeling.attention import ALIGNMENT, Layout, blocked
from pipeline_lib.modeling.kernels import upload

_USUAL_ANSWER = 8


def room_for(earlier_tokens: int, answer_tokens: int = 0) -> int:
    """The columns of a row's cache: one for each answer token, and for the tokens before the one that starts it.

    Growing copies the cache, so it starts with room for most answers.
    """
    tokens = earlier_tokens + max(answer_tokens, _USUAL_ANSWER)
    return tokens + -tokens % ALIGNMENT


class KeyValueCache:
    """Rows are aligned on the right, so that every step writes one column."""

    def __init__(self, layout: Layout, rows: np.ndarray, like: Tensor, scale: float) -> None:
        counts = layout.key_counts[rows, None]
        self.used = int(counts.max())
        columns = np.arange(room_for(self.used - 1)) - (self.used - counts)
        self.slots = upload(layout.key_slots(rows[:, None], columns), like.device)
        self.padding = blocked(upload(columns < 0, like.device), like.dtype)
        self.scale = scale
        self.layers: list[list[Tensor]] = []

    def store(self, k: Tensor, v: Tensor) -> None:
        """Keep the next layer's packed keys and values, as (rows, columns, heads, size)."""
        self.layers.append([x.index_select(0, self.slots.flatten()).unflatten(0, self.slots.shape) for x in (k, v)])

    def keep(self, rows: Tensor) -> None:
        self.padding = self.padding[rows]
        for layer in self.layers:
            layer[:] = (x.index_select(0, rows) for x in layer)

    def next_column(self, bias: Tensor | None = None) -> None:
        """Prepare for one more token a row; `bias` (1, heads, 1, n) belongs to the last n columns."""
        if self.used == self.padding.shape[1]:
            self.padding = functional.pad(self.padding, (0, ALIGNMENT))
            for layer in self.layers:
                layer[:] = (functional.pad(x, (0, 0, 0, 0, 0, ALIGNMENT)) for x in layer)
        self.used += 1
        self.mask = self.padding[:, None, None].clone()
        self.mask[..., self.used :] = -torch.inf
        if bias is not None:
            self.mask = self.mask + functional.pad(bias, (self.used - bias.shape[-1], self.mask.shape[-1] - self.used))

    def attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        keys, values = self.layers[layer]
        keys[:, self.used - 1], values[:, self.used - 1] = k, v
        grouped = q.unflatten(1, (k.shape[1], -1))  # heads that share a key head pose as its several queries
        return functional.scaled_dot_product_attention(
            grouped, keys.transpose(1, 2), values.transpose(1, 2), self.mask, scale=self.scale
        ).flatten(1, 2)
