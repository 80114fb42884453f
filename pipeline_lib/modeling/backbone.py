"""What methods and the engine know of a frozen model, whatever its family."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pipeline_lib.data.tokenization import TokenRow
from pipeline_lib.errors import UserError
from pipeline_lib.modeling.adaptation import Adaptation
from pipeline_lib.modeling.adapters import Adapters
from pipeline_lib.modeling.attention import Layout, PositionBias, packed_attention
from pipeline_lib.modeling.batching import longest_first
from pipeline_lib.modeling.cache import Store
from pipeline_lib.modeling.kernels import dropout, upload
from pipeline_lib.modeling.products import WIDE, allow_copies, apply, plain_weight
from pipeline_lib.modeling.projections import choose_projections, find_projections, linear_layers
from pipeline_lib.modeling.support import longest_row
from pipeline_lib.modeling.tracing import LayerInput, trace_inputs

Attention = Callable[[int, Tensor, Tensor, Tensor], Tensor]
"""Maps a layer's number, and its q, k and v (tokens, heads, size), to (tokens, heads × size)."""

_CACHE_BYTES = 3 * 2**29


class DecodingState(ABC):
    """A pass over some rows. If they have no targets, it can go on one token at a time."""

    logits: Tensor
    """(target tokens, vocabulary), or one row of logits for each row while generating."""

    @abstractmethod
    def advance(self, tokens: Tensor) -> None:
        """Append one token to each row, and update `logits`."""

    @abstractmethod
    def keep(self, rows: Tensor) -> None:
        """Go on with these rows from the next `advance` on. They may come in any order, and repeat to branch."""


class Backbone(ABC):
    is_packed: ClassVar[bool] = True
    self_attention_layers: int
    key_heads: int
    head_size: int

    def __init__(self, model: Any, micro_batch_tokens: int | None = None, gradient_checkpointing: bool = False) -> None:
        self.model = model.eval().requires_grad_(False)
        self.family = "t5" if model.config.is_encoder_decoder else "llama"
        self.projections = find_projections(model)
        """All that LoRA can adapt."""
        self.longest_row = longest_row(model.config, packed=self.is_packed)
        self.embedding: Tensor = model.get_input_embeddings().weight
        self.device, self.width = self.embedding.device, self.embedding.shape[1]
        self.micro_batch_tokens, self.gradient_checkpointing = micro_batch_tokens, gradient_checkpointing
        ends = model.generation_config.eos_token_id
        self.end_tokens: list[int] = ends if isinstance(ends, list) else [] if ends is None else [ends]
        self.product_dtype = self.embedding.dtype
        self.drafts_in_bf16 = False
        """Whether `generate` may answer with bf16 products, as long as it checks the close calls in fp32."""
        allow_copies(list(model.modules()))

    @abstractmethod
    def forward(self, rows: Sequence[TokenRow], adaptation: Adaptation, *, with_dropout: bool = False) -> DecodingState:
        """Either all rows have targets, or none has."""

    @abstractmethod
    def hidden_states(self, rows: Sequence[TokenRow]) -> Tensor:
        """(tokens, width): the last hidden state of the bare model, or of its encoder, over the sources."""

    @property
    def gains_from_bf16(self) -> bool:
        """Whether the model is one whose time goes into fp32 products on a CPU."""
        is_plain = all(plain_weight(layer) is not None for layer in linear_layers(self.model).values())
        return self.embedding.is_cpu and self.embedding.dtype == torch.float32 and self.width >= WIDE and is_plain

    def with_bf16_products(self) -> Self:
        """The same fp32 model, with its products rounded to bf16. Norms and the residual stream stay in fp32.

        Of rows without targets, only the prompts are read in this way.
        """
        rounding = copy(self)
        rounding.product_dtype = torch.bfloat16
        return rounding

    def adapters(self, adaptation: Adaptation, with_dropout: bool = False, *, exact: bool = False) -> Adapters:
        dtype = None if exact else self.product_dtype
        return Adapters(adaptation, self.embedding, with_dropout=with_dropout, dtype=dtype)

    def default_token_budget(self, *, training: bool) -> int:
        if self.device.type == "cpu":
            return 1024 if training else 4096
        return 2048 if training else 4608

    def answer_batches(
        self, rows: Sequence[TokenRow], draws: Sequence[Adaptation], answer_tokens: int
    ) -> Iterator[list[int]]:
        """Indices of rows whose answers can be written together, under all of these adaptations at once.

        Every layer keeps its keys and values for the whole row, padded to the batch's longest.
        """
        extra = draws[0].prefix_tokens + draws[0].prompt_tokens + answer_tokens
        budget = self.decoding_budget(answer_tokens, self.numbers_held_for_a_token)
        return longest_first(rows, extra, budget // len(draws), padded=True)

    @property
    def numbers_held_for_a_token(self) -> int:
        return 2 * self.self_attention_layers * self.key_heads * self.head_size

    def decoding_budget(self, answer_tokens: int, numbers_for_a_token: int) -> int:
        """A step reads all weights however few its rows, so the longer the answers, the more rows share it.

        That ends where they hold `_CACHE_BYTES`, or half as much as the weights of a large model.
        """
        usual = self.default_token_budget(training=False) * numbers_for_a_token * self.embedding.element_size()
        affordable = max(_CACHE_BYTES, sum(weight.nbytes for weight in self.model.parameters()) / 2) / usual
        return int(self.token_budget() * max(1, min(1 + answer_tokens / 4, affordable)))

    def mean_hidden_states(self, rows: Sequence[TokenRow]) -> Tensor:
        """(rows, width): `hidden_states`, averaged over each source."""
        means = torch.empty(len(rows), self.width, device=self.device)
        for batch in self.micro_batches(rows):
            states = self.hidden_states([rows[index] for index in batch]).float()
            lengths = upload(np.array([len(rows[index].source) for index in batch]), self.device)
            means[batch] = torch.segment_reduce(states, "mean", lengths=lengths)
        return means

    def pooled_embeddings(self, rows: Sequence[TokenRow], mode: str) -> Tensor:
        """(rows, width): the "mean" or "max" of each source's token embeddings."""
        tokens = upload(np.concatenate([row.source for row in rows]), self.device)
        starts = upload(np.cumsum([0, *(len(row.source) for row in rows[:-1])]), self.device)
        return torch.nn.functional.embedding_bag(tokens, self.embedding, starts, mode=mode).float()

    def targets(self, target_modules: str | Sequence[str] | None = None) -> list[str]:
        """The names in `projections` that a LoRA method's setting stands for."""
        return list(choose_projections(self.projections, target_modules))

    @cached_property
    def layer_inputs(self) -> dict[str, LayerInput]:
        return trace_inputs(self.model)

    def base_weights(self, projection: str) -> list[Tensor]:
        """(outputs, inputs) at each site."""
        own = self.projections[projection]

        def weight(layer: torch.nn.Module) -> Tensor:
            if (plain := plain_weight(layer)) is not None:
                return plain
            units = torch.eye(own.inputs, device=self.device, dtype=self.embedding.dtype)
            return (apply(layer, units) - apply(layer, torch.zeros_like(units[:1]))).T

        return [weight(self.model.get_submodule(path)) for path in own.paths]

    def check_length(self, tokens: int) -> None:
        if self.longest_row and tokens > self.longest_row:
            raise UserError(
                f"a row with its soft prompts and answer takes {tokens} tokens, but the model reads at most "
                f"{self.longest_row}. Lower train.max_source_tokens"
            )

    def prefix_shape(self, tokens: int) -> tuple[int, ...]:
        return (self.self_attention_layers, 2, tokens, self.key_heads, self.head_size)

    def token_budget(self, *, training: bool = False) -> int:
        return self.micro_batch_tokens or self.default_token_budget(training=training)

    def micro_batches(
        self, rows: Sequence[TokenRow], extra_tokens: int = 0, *, training: bool = False
    ) -> Iterator[list[int]]:
        """Indices of rows that fit one pass."""
        return longest_first(rows, extra_tokens, self.token_budget(training=training), padded=not self.is_packed)

    def run_layer(self, layer: Callable[..., Tensor], *inputs: Any) -> Tensor:
        if self.gradient_checkpointing and torch.is_grad_enabled():
            return checkpoint(layer, *inputs, use_reentrant=False)
        return layer(*inputs)


def self_attention(
    layout: Layout,
    adapters: Adapters,
    *,
    causal: bool,
    scale: float,
    rate: float,
    bias: PositionBias | None = None,
    first_layer: int = 0,
    store: Store | None = None,
    fp32_scores: bool = False,
) -> Attention:
    """For every layer of a stack, over packed rows."""
    like = adapters.embedding.new_empty(0, dtype=adapters.dtype)
    packed = packed_attention(layout, like, causal=causal, scale=scale, rate=rate, bias=bias, fp32_scores=fp32_scores)
    prefixes = None if adapters.prefix is None else dropout(adapters.prefix[first_layer:], rate).unbind()

    def attend(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if prefixes:
            k, v = (torch.cat(pair) for pair in zip(prefixes[layer], (k, v), strict=True))
        if store:
            store(layer, k, v)
        return packed(q, k.to(q.dtype), v.to(q.dtype)).flatten(1)

    return attend
