"""What methods and the engine know of a frozen model, whatever its family."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pipeline_lib.data.codec import Row
from pipeline_lib.modeling.adaptation import Adaptation
from pipeline_lib.modeling.adapters import Adapters
from pipeline_lib.modeling.attention import Layout, PositionBias, packed_attention
from pipeline_lib.modeling.batching import longest_first
from pipeline_lib.modeling.cache import KeyValueCache
from pipeline_lib.modeling.kernels import dropout, upload


@dataclass(frozen=True)
class Site:
    """An attention block that LoRA adapts."""

    projections: dict[str, str]
    """The module path of each adapted projection."""
    is_cross_attention: bool = False
    """If so, `v` reads the encoder's output rather than what `q` reads."""


class Reading(ABC):
    """A pass over some rows. If they have no targets, it can go on one token at a time."""

    logits: Tensor
    """(target tokens, vocabulary), or one row of logits for each row while generating."""

    @abstractmethod
    def advance(self, tokens: Tensor) -> None:
        """Append one token to each row, and update `logits`."""

    @abstractmethod
    def keep(self, rows: Tensor) -> None:
        """Drop all other rows from the next `advance` on."""


class Backbone(ABC):
    family: ClassVar[str]
    sites: list[Site]
    self_attention_layers: int
    key_heads: int
    head_size: int

    def __init__(self, model: Any, micro_batch_tokens: int | None = None, gradient_checkpointing: bool = False) -> None:
        self.model = model.eval().requires_grad_(False)
        self.embedding: Tensor = model.get_input_embeddings().weight
        self.device, self.width = self.embedding.device, self.embedding.shape[1]
        self.micro_batch_tokens, self.gradient_checkpointing = micro_batch_tokens, gradient_checkpointing
        ends = model.generation_config.eos_token_id
        self.end_tokens: list[int] = ends if isinstance(ends, list) else [] if ends is None else [ends]

    @abstractmethod
    def read(self, rows: Sequence[Row], adaptation: Adaptation, *, with_dropout: bool = False) -> Reading:
        """Either all rows have targets, or none has."""

    @abstractmethod
    def hidden_states(self, rows: Sequence[Row]) -> Tensor:
        """The bare model's last hidden state (tokens, width) over the sources; T5's encoder gives it."""

    @abstractmethod
    def default_token_budget(self, *, training: bool) -> int: ...

    @abstractmethod
    def answer_batches(
        self, rows: Sequence[Row], draws: Sequence[Adaptation], answer_tokens: int
    ) -> Iterator[list[int]]:
        """Indices of rows whose answers can be written together, under all of these adaptations at once."""

    def mean_hidden_states(self, rows: Sequence[Row]) -> Tensor:
        """(rows, width): `hidden_states`, averaged over each source."""
        means = torch.empty(len(rows), self.width, device=self.device)
        for batch in self.micro_batches(rows):
            states = self.hidden_states([rows[index] for index in batch]).float()
            lengths = upload(np.array([len(rows[index].source) for index in batch]), self.device)
            means[batch] = torch.segment_reduce(states, "mean", lengths=lengths)
        return means

    def pooled_embeddings(self, rows: Sequence[Row], mode: str) -> Tensor:
        """(rows, width): the "mean" or "max" of each source's token embeddings."""
        tokens = upload(np.concatenate([row.source for row in rows]), self.device)
        starts = upload(np.cumsum([0, *(len(row.source) for row in rows[:-1])]), self.device)
        return torch.nn.functional.embedding_bag(tokens, self.embedding, starts, mode=mode).float()

    def base_weights(self, projection: str) -> list[Tensor]:
        """(outputs, width) at each site."""
        return [self.model.get_submodule(site.projections[projection]).weight for site in self.sites]

    def output_size(self, projection: str) -> int:
        return len(self.base_weights(projection)[0])

    def prefix_shape(self, tokens: int) -> tuple[int, ...]:
        return (self.self_attention_layers, 2, tokens, self.key_heads, self.head_size)

    def token_budget(self, *, training: bool = False) -> int:
        return self.micro_batch_tokens or self.default_token_budget(training=training)

    def micro_batches(
        self, rows: Sequence[Row], extra_tokens: int = 0, *, training: bool = False
    ) -> Iterator[list[int]]:
        """Indices of rows that fit one pass."""
        return longest_first(rows, extra_tokens, self.token_budget(training=training))

    def run_layer(self, layer: Callable[..., Tensor], *inputs: Any) -> Tensor:
        if self.gradient_checkpointing and torch.is_grad_enabled():
            return checkpoint(layer, *inputs, use_reentrant=False)
        return layer(*inputs)


class SelfAttention:
    """Attention for every layer of a stack: packed at first, and from the cache once `next_token` is called."""

    def __init__(
        self,
        layout: Layout,
        adapters: Adapters,
        *,
        causal: bool,
        scale: float,
        rate: float,
        bias: PositionBias | None = None,
        first_layer: int = 0,
        cached_rows: np.ndarray | None = None,
    ) -> None:
        like = adapters.embedding
        self.packed = packed_attention(layout, like, causal=causal, scale=scale, rate=rate, bias=bias)
        self.prefixes = None if adapters.prefix is None else dropout(adapters.prefix[first_layer:], rate).unbind()
        self.cache = None if cached_rows is None else KeyValueCache(layout, cached_rows, like, scale)
        self.bias = bias
        self.generated = 0

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if self.cache and self.generated:
            return self.cache.attend(layer, q, k, v).flatten(1)
        if self.prefixes:
            k, v = (torch.cat(pair) for pair in zip(self.prefixes[layer], (k, v), strict=True))
        if self.cache:
            self.cache.store(k, v)
        return self.packed(q, k, v).flatten(1)

    def next_token(self) -> None:
        assert self.cache, "rows with targets cannot be continued"
        self.generated += 1
        self.cache.next_column(self.bias(self.generated + 1)[:, :, -1:] if self.bias else None)

    def keep(self, rows: Tensor) -> None:
        assert self.cache, "rows with targets cannot be continued"
        self.cache.keep(rows)
