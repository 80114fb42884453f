"""Self-attention over rows that lie end to end, with no padding between them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pipeline_lib.modeling.kernels import dropout, upload
from pipeline_lib.modeling.processor import has_fast_bf16, keeps_fp32_when_allowed_bf16
from pipeline_lib.modeling.products import matmul

PositionBias = Callable[[int], Tensor]
"""Gives T5's bias (1, heads, n, n) for a length n."""

ALIGNMENT = 8  # CUDA's kernels copy a mask whose width is not a multiple of this
_TILE = 128  # queries whose scores stay in a CPU's cache, and which skip the keys that come after all of them
_LONGEST_KEPT_SCORES = 2048  # training on longer rows leaves them to PyTorch, which computes its scores twice


@dataclass(frozen=True)
class Layout:
    """Segments of the packed tokens. Each attends to the prefix, then to its header, then to itself.

    A header is an earlier segment that several rows start with, and so is computed once.
    """

    lengths: np.ndarray
    headers: np.ndarray | None = None
    """The index of each segment's header, or -1."""
    prefix: int = 0

    @property
    def starts(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths

    @property
    def header_lengths(self) -> np.ndarray:
        if self.headers is None:
            return np.zeros_like(self.lengths)
        return np.where(self.headers < 0, 0, self.lengths[self.headers])

    @property
    def key_counts(self) -> np.ndarray:
        return self.prefix + self.header_lengths + self.lengths

    def key_slots(self, segments: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Where each segment's n-th key lies among the prefix and the packed tokens. Padding repeats a real key."""
        starts, header_length = self.starts, self.header_lengths[segments]
        header_start = 0 if self.headers is None else starts[self.headers[segments]]
        columns = columns.clip(0, self.key_counts[segments] - 1)
        in_header = columns < self.prefix + header_length
        shift = np.where(in_header, header_start, starts[segments] - header_length)
        return np.where(columns < self.prefix, columns, columns + shift)


def offsets_within(lengths: np.ndarray) -> np.ndarray:
    """0, 1, ... for each length in turn."""
    return np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)


def blocked(where: Tensor, dtype: torch.dtype) -> Tensor:
    """An additive attention mask."""
    return torch.zeros_like(where, dtype=dtype).masked_fill_(where, -torch.inf)


def packed_attention(
    layout: Layout,
    like: Tensor,
    *,
    causal: bool,
    scale: float,
    rate: float,
    bias: PositionBias | None = None,
    fp32_scores: bool = False,
) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    """Plan attention once for all layers. The result maps q, k and v (tokens, heads, size) to a tensor like q."""
    if like.is_cuda and like.dtype == torch.bfloat16 and causal and bias is None and not rate:
        return _VariableLength(layout, like.device, scale)
    # Tiles round their scores to the precision of `like`, and PyTorch's fused attention does not.
    may_tile = like.is_cpu and (like.dtype == torch.float32 or not fp32_scores)
    is_tiled = may_tile and _tiles_pay(like.dtype, rate, int(layout.key_counts.max()))
    return _Buckets(layout, like, causal, scale, rate, bias, is_tiled)


class _Gather:
    """`index_select`, skipped where it would change nothing."""

    def __init__(self, index: np.ndarray, total: int, device: torch.device) -> None:
        self.index = None if np.array_equal(index, np.arange(total)) else upload(index, device)

    def __call__(self, x: Tensor) -> Tensor:
        return x if self.index is None else x.index_select(0, self.index)


class _VariableLength:
    """Flash attention, which takes neither a bias nor dropout."""

    def __init__(self, layout: Layout, device: torch.device, scale: float) -> None:
        counts = layout.key_counts
        slots = layout.key_slots(np.repeat(np.arange(len(counts)), counts), offsets_within(counts))
        self.keys = _Gather(slots, layout.prefix + layout.lengths.sum(), device)
        bounds = [upload(np.append(0, n.cumsum()).astype(np.int32), device) for n in (layout.lengths, counts)]
        self.shape = (*bounds, int(layout.lengths.max()), int(counts.max()))
        self.scale = scale

    def __call__(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        from torch.nn.attention.varlen import varlen_attn

        k, v = (_for_all_heads(self.keys(x), q.shape[1]) for x in (k, v))
        return varlen_attn(q, k, v, *self.shape, scale=self.scale, window_size=(-1, 0))  # type: ignore[arg-type,return-value]


class _Buckets:
    """Neighbouring segments of like length form one padded batch. Only attention sees that padding."""

    def __init__(
        self,
        layout: Layout,
        like: Tensor,
        causal: bool,
        scale: float,
        rate: float,
        bias: PositionBias | None,
        is_tiled: bool,
    ) -> None:
        self.scale, self.rate, self.causal, self.is_tiled = scale, rate, causal, is_tiled
        device, lengths, starts = like.device, layout.lengths, layout.starts
        pasts = layout.key_counts - lengths
        self.shapes: list[tuple[int, int, int]] = []
        self.masks: list[Tensor | None] = []
        queries, keys, real = [], [], []
        # oneDNN compiles a kernel for each new shape.
        widths = lengths + -lengths % ALIGNMENT if self.is_tiled else lengths
        for members in _like_lengths(widths, pasts, on_cpu=like.is_cpu):
            past, own, width = int(pasts[members[0]]), lengths[members, None], int(widths[members].max())
            if not like.is_cpu:
                width += -(past + width) % ALIGNMENT
            columns = np.arange(past + width)
            queries.append((starts[members, None] + np.minimum(columns[:width], own - 1)).ravel())
            keys.append(layout.key_slots(members[:, None], columns).ravel())
            real.append((columns[:width] < own).ravel())
            mask = None if bias is None else bias(width).to(like.dtype)
            if mask is not None and past:
                mask = functional.pad(mask, (past, 0))
            hidden = columns > columns[past:, None] if causal else (columns >= past + own)[:, None, None]
            if hidden.any():
                mask = blocked(upload(hidden, device), like.dtype) + (0 if mask is None else mask)
            self.shapes.append((len(members), width, past + width))
            self.masks.append(mask if mask is None or like.is_cpu else mask.contiguous())
        is_real = np.concatenate(real)
        self.queries = _Gather(np.concatenate(queries), lengths.sum(), device)
        self.keys = _Gather(np.concatenate(keys), layout.prefix + lengths.sum(), device)
        self.unpad = _Gather(np.flatnonzero(is_real), len(is_real), device)

    def __call__(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        queries = self.queries(q).split([rows * width for rows, width, _ in self.shapes])
        key_sizes = [rows * width for rows, _, width in self.shapes]
        heads = k.shape[1] if self.is_tiled else q.shape[1]
        keys, values = (_for_all_heads(self.keys(x), heads).split(key_sizes) for x in (k, v))
        attend = self._attend_in_tiles if self.is_tiled else self._attend
        outputs = []
        for (rows, _, _), mask, *inputs in zip(self.shapes, self.masks, queries, keys, values, strict=True):
            q, k, v = (x.unflatten(0, (rows, -1)).transpose(1, 2) for x in inputs)
            outputs.append(attend(q, k, v, mask).transpose(1, 2).flatten(0, 1))
        return self.unpad(torch.cat(outputs) if len(outputs) > 1 else outputs[0])

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        if not (self.rate and q.is_cpu):
            return functional.scaled_dot_product_attention(q, k, v, mask, self.rate, scale=self.scale)
        return self._spelled_out(q, k, v, mask)

    def _attend_in_tiles(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        width, outputs = q.shape[2], []
        k, v = k.contiguous(), v.contiguous()
        tiles = q.split(_TILE if self.causal else 4 * _TILE, dim=2)
        start = 0
        for tile in tiles:
            end = start + tile.shape[2]
            seen = k.shape[2] - (width - end) * self.causal
            own = mask if mask is None or mask.shape[-2] == 1 else mask[..., start:end, :seen]
            keys, values = (x if end == width or not self.causal else x[:, :, :seen].contiguous() for x in (k, v))
            outputs.append(self._spelled_out(tile, keys, values, own))
            start = end
        return torch.cat(outputs, dim=2) if len(outputs) > 1 else outputs[0]

    def _spelled_out(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        """Heads that share a key head pose as more of its queries."""
        by_key_head = (*k.shape[:2], -1)
        q = (q if self.scale == 1 else q * self.scale).contiguous()
        scores = matmul(q.view(*by_key_head, q.shape[-1]), k.mT).view(*q.shape[:3], -1)
        if mask is not None:
            scores = scores + mask if scores.requires_grad else scores.add_(mask)
        weights = dropout(scores.softmax(-1), self.rate)
        return matmul(weights.view(*by_key_head, k.shape[2]), v).view(q.shape)


def _tiles_pay(dtype: torch.dtype, rate: float, longest: int) -> bool:
    """PyTorch's fused attention multiplies with MKL, which is two to six times slower than oneDNN on these CPUs."""
    if dtype == torch.float32:
        return keeps_fp32_when_allowed_bf16() and not (rate or torch.is_grad_enabled())
    return has_fast_bf16() and (bool(rate) or longest <= _LONGEST_KEPT_SCORES or not torch.is_grad_enabled())


def _like_lengths(lengths: np.ndarray, pasts: np.ndarray, *, on_cpu: bool) -> list[np.ndarray]:
    """A CPU pays for every padded token and a GPU for every kernel, so a GPU takes few and wide buckets."""
    sizes = np.maximum(lengths, 16) if on_cpu else np.ceil(np.log2(np.maximum(lengths, 128)))
    changes = np.flatnonzero((np.diff(sizes) != 0) | (np.diff(pasts) != 0))
    return np.split(np.arange(len(lengths)), changes + 1)


def _for_all_heads(x: Tensor, heads: int) -> Tensor:
    return x if x.shape[1] == heads else x.repeat_interleave(heads // x.shape[1], dim=1)
