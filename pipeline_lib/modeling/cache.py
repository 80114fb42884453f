"""Keys and values kept while answers are generated."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pipeline_lib.modeling.attention import Layout, PositionBias, blocked
from pipeline_lib.modeling.groups import Groups
from pipeline_lib.modeling.kernels import upload
from pipeline_lib.modeling.products import matmul

Store = Callable[[int, Tensor, Tensor], None]
"""Takes a layer's number, and its packed keys and values."""


def room_for(answer_tokens: int) -> int:
    """The columns that an answer of this length takes. They double, so a token is copied once on average."""
    return max(4, 1 << (answer_tokens - 1).bit_length())


class Prompts:
    """What came before the answers. It never grows, and all branches of a row read one copy of it."""

    def __init__(self, lengths: np.ndarray, readers: Groups, like: Tensor) -> None:
        self.lengths, self.readers, self.like = lengths, readers, like
        self.mask = blocked(upload(np.arange(lengths.max()) >= lengths[:, None], like.device), like.dtype)
        self.keys: list[Tensor] = []
        """For each layer, (prompts, heads, size, tokens)."""
        self.values: list[Tensor] = []
        """For each layer, (prompts, heads, tokens, size)."""

    def store_for(self, layout: Layout, segments: np.ndarray, first: int = 0) -> Store:
        """For one pass, whose `segments` are the prompts from number `first` on."""
        width, own = self.mask.shape[1], slice(first, first + len(segments))
        slots = upload(layout.key_slots(segments[:, None], np.arange(width)).ravel(), self.like.device)

        def store(layer: int, k: Tensor, v: Tensor) -> None:
            k, v = (x.index_select(0, slots).unflatten(0, (-1, width)).transpose(1, 2) for x in (k, v))
            for held, new in ((self.keys, k.mT), (self.values, v)):
                if layer == len(held):
                    held.append(self.like.new_empty(len(self.lengths), *new.shape[1:]))
                held[layer][own] = new

        return store

    def keep(self, rows: Tensor) -> None:
        self.readers, needed = self.readers.select(rows)
        if needed is not None:
            self.lengths = self.lengths[needed]
            kept, width = upload(needed, self.like.device), self.lengths.max()
            self.mask = self.mask[kept, :width]
            for layer in range(len(self.keys)):
                self.keys[layer] = self.keys[layer][..., :width].index_select(0, kept)
                self.values[layer] = self.values[layer][:, :, :width].index_select(0, kept)


class KeyValueCache:
    """Attention for one more token a row, over the row's prompt and its answer so far.

    It computes in the precision in which the prompts are held.
    """

    def __init__(self, prompts: Prompts | None, scale: float, bias: PositionBias | None = None) -> None:
        self.prompts, self.scale, self.bias = prompts, scale, bias
        self.answers: list[list[Tensor]] = []
        """For each layer, keys and values (rows, heads, columns, size)."""
        self.used = 0

    def keep(self, rows: Tensor) -> None:
        if self.prompts:
            self.prompts.keep(rows)
        for layer in self.answers:
            layer[:] = (x.index_select(0, rows) for x in layer)

    def next_token(self) -> None:
        self.used += 1
        self.answer_bias = self.bias(self.used)[:, :, -1:] if self.bias else None
        if self.prompts:
            self.prompt_mask = self.prompts.mask[upload(self.prompts.readers.sources, self.prompts.like.device)]

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if self.prompts:
            q, k, v = (x.to(self.prompts.like.dtype) for x in (q, k, v))
        keys, values = self._append(layer, k, v)
        q = q.unflatten(1, (k.shape[1], -1)) * self.scale  # heads that share a key head pose as its several queries
        scores = matmul(q, keys.mT)
        if self.answer_bias is not None:
            scores += self.answer_bias
        if not (prompts := self.prompts):
            return matmul(scores.softmax(-1), values).flatten(1)
        earlier = prompts.readers.times(q, prompts.keys[layer]) + self.prompt_mask[:, None, None]
        on_prompt, on_answer = torch.cat([earlier, scores], -1).softmax(-1).split([earlier.shape[-1], self.used], -1)
        return (prompts.readers.times(on_prompt, prompts.values[layer]) + matmul(on_answer, values)).flatten(1)

    def _append(self, layer: int, *new: Tensor) -> list[Tensor]:
        if layer == len(self.answers):
            self.answers.append([x[:, :, None][:, :, :0] for x in new])
        held = self.answers[layer]
        for index, x in enumerate(new):
            if held[index].shape[2] < self.used:
                old, held[index] = held[index], x.new_empty(*x.shape[:2], room_for(self.used), x.shape[2])
                held[index][:, :, : self.used - 1] = old
            held[index][:, :, self.used - 1] = x
        return [x[:, :, : self.used] for x in held]
