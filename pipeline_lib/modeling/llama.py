"""LLaMA-type decoders over packed rows, on the library's own weights."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline_lib.data.tokenization import TokenRow
from pipeline_lib.modeling.adaptation import Adaptation
from pipeline_lib.modeling.adapters import Adapters
from pipeline_lib.modeling.attention import Layout, offsets_within
from pipeline_lib.modeling.backbone import Attention, Backbone, DecodingState, self_attention
from pipeline_lib.modeling.batching import common_start, consecutive
from pipeline_lib.modeling.cache import KeyValueCache, Prompts, Store
from pipeline_lib.modeling.groups import Groups
from pipeline_lib.modeling.kernels import rms_norm, upload


class Llama(Backbone):
    def __init__(self, model: Any, **options: Any) -> None:
        super().__init__(model, **options)
        config = model.config
        self.self_attention_layers = config.num_hidden_layers
        self.key_heads, self.head_size = config.num_key_value_heads, model.model.layers[0].self_attn.head_dim
        self.fp32_scores = model.model.layers[0].self_attn.k_proj.bias is not None
        """Biases, as in Qwen2, can lift all of a head's scores so high that bf16 would round their differences away."""
        self.cache_dtype = torch.float32 if self.fp32_scores else self.embedding.dtype

    @property
    def numbers_held_for_a_token(self) -> int:
        return super().numbers_held_for_a_token * self.cache_dtype.itemsize // self.embedding.element_size()

    def forward(self, rows: Sequence[TokenRow], adaptation: Adaptation, *, with_dropout: bool = False) -> DecodingState:
        return _DecodingState(self, rows, adaptation, with_dropout)

    def hidden_states(self, rows: Sequence[TokenRow]) -> Tensor:
        adapters = self.adapters(Adaptation())
        layout = Layout(np.array([len(row.source) for row in rows]))
        x = self.embedding[upload(np.concatenate([row.source for row in rows]), self.device)]
        return self.run(
            x, upload(offsets_within(layout.lengths), self.device), self.attention(layout, adapters), adapters
        )

    def attention(self, layout: Layout, adapters: Adapters, rate: float = 0.0, store: Store | None = None) -> Attention:
        scale = self.head_size**-0.5
        return self_attention(
            layout, adapters, causal=True, scale=scale, rate=rate, store=store, fp32_scores=self.fp32_scores
        )

    def run(
        self,
        x: Tensor,
        positions: Tensor,
        attention: Attention,
        adapters: Adapters,
        gates: Tensor | None = None,
        wanted: Tensor | None = None,
    ) -> Tensor:
        """The last hidden state of the `wanted` tokens, or of all."""
        stack = self.model.model
        cos, sin = (table[0, :, None].to(adapters.dtype) for table in stack.rotary_emb(x, positions[None]))
        half = self.head_size // 2
        sin = torch.cat([-sin[..., :half], sin[..., half:]], dim=-1)
        # The last layer drops the other tokens after attention, unless an observer waits for them there.
        drops_early = adapters.observed <= {"q", "k", "v"}

        def layer(x: Tensor, index: int) -> Tensor:
            block, own_gates = stack.layers[index], gates

            def project(name: str, owner: Any, h: Tensor, plus: Tensor | None = None) -> Tensor:
                return adapters.project(name, index, getattr(owner, f"{name}_proj"), h, own_gates, plus)

            attending, mlp, h = block.self_attn, block.mlp, rms_norm(block.input_layernorm, x, adapters.dtype)
            q, v, k = (project(name, attending, h).unflatten(1, (-1, self.head_size)) for name in "qvk")
            if hasattr(attending, "q_norm"):  # Qwen3
                q, k = rms_norm(attending.q_norm, q), rms_norm(attending.k_norm, k)
            q, k = (torch.addcmul(each * cos, each.roll(half, -1), sin) for each in (q, k))
            context = attention(index, q, k, v)
            if wanted is not None and drops_early and block is stack.layers[-1]:
                x, context = x.index_select(0, wanted), context.index_select(0, wanted)
                own_gates = None if gates is None else gates.index_select(0, wanted)
            x = project("o", attending, context, plus=x)
            h = rms_norm(block.post_attention_layernorm, x, adapters.dtype)
            return project("down", mlp, mlp.act_fn(project("gate", mlp, h)) * project("up", mlp, h), plus=x)

        for index in range(len(stack.layers)):
            x = self.run_layer(layer, x, index)
        return rms_norm(stack.norm, x if wanted is None or drops_early else x.index_select(0, wanted))


class _DecodingState(DecodingState):
    def __init__(self, backbone: Llama, rows: Sequence[TokenRow], adaptation: Adaptation, with_dropout: bool) -> None:
        self.backbone, device = backbone, backbone.device
        self.rate = backbone.model.config.attention_dropout if with_dropout else 0.0
        self.adapters = reading = backbone.adapters(adaptation, with_dropout)
        sources = [reading.with_prompts(row, backbone.model.config.bos_token_id) for row in rows]
        headers = [reading.header_length(row, source) for row, source in zip(rows, sources, strict=True)]
        sequences = [np.append(source, row.target[:-1]) for row, source in zip(rows, sources, strict=True)]
        lengths = np.array([len(tokens) for tokens in sequences])
        backbone.check_length(adaptation.prefix_tokens + lengths.max())
        if len(rows[0].target):
            states = self._read(reading, sequences, headers, np.array([len(row.target) for row in rows]))
            self.logits = reading.bare(backbone.model.lm_head, states)
            return

        self.adapters = backbone.adapters(adaptation, with_dropout, exact=True)
        # Rounding does most harm in the header, which every token reads, and in the token that predicts the answer.
        rounds = reading.dtype != self.adapters.dtype and lengths.min() > 1
        last_tokens = np.array([tokens[-1] for tokens in sequences])
        if rounds:
            sequences, lengths = [tokens[:-1] for tokens in sequences], lengths - 1
            headers = np.minimum(headers, lengths - 1).tolist()
        readers = Groups(np.arange(len(rows)), device)
        like = backbone.embedding.new_empty(0, dtype=backbone.cache_dtype)
        self.prompts = Prompts(adaptation.prefix_tokens + lengths, readers, like)
        self.cache = KeyValueCache(self.prompts, backbone.head_size**-0.5)
        if rounds and (common := min(common_start(sequences), *headers)):
            reading = backbone.adapters(
                replace(adaptation, prefix=self._as_prefix(sequences[0][:common])), with_dropout
            )
            sequences, headers = [tokens[common:] for tokens in sequences], [length - common for length in headers]
        passes = [
            self._read(reading, sequences[part], headers[part], np.ones_like(lengths[part]), part.start)
            for part in consecutive([len(tokens) for tokens in sequences], backbone.token_budget())
        ]
        if rounds:
            self._step(self.adapters.embed(upload(last_tokens, device)))
        else:
            self.logits = self.adapters.bare(backbone.model.lm_head, torch.cat(passes))

    def advance(self, tokens: Tensor) -> None:
        self._step(self.backbone.embedding[tokens])

    def keep(self, rows: Tensor) -> None:
        self.cache.keep(rows)
        self.adapters.keep(rows)

    def _as_prefix(self, tokens: np.ndarray) -> Tensor:
        """The exact keys and values of the adaptation's prefix and of these tokens after it."""
        layers: list[Tensor] = []
        self._read(
            self.adapters, [tokens], [0], np.array([1]), store=lambda _, k, v: layers.append(torch.stack([k, v]))
        )
        return torch.stack(layers)

    def _read(
        self,
        adapters: Adapters,
        sequences: list[np.ndarray],
        headers: list[int],
        answers: np.ndarray,
        first_prompt: int | None = None,
        store: Store | None = None,
    ) -> Tensor:
        """One pass, for the states of each row's last `answers` tokens. The cache gets it from `first_prompt` on."""
        backbone, device = self.backbone, self.backbone.device
        tokens, layout = _pack(sequences, headers, adapters.adaptation.prefix_tokens)
        own = np.arange(len(layout.lengths))[-len(sequences) :]
        if first_prompt is not None:
            store = self.prompts.store_for(layout, own, first_prompt)
        attention = backbone.attention(layout, adapters, self.rate, store)
        positions = offsets_within(layout.lengths) + np.repeat(layout.key_counts - layout.lengths, layout.lengths)
        wanted = np.repeat(layout.lengths.cumsum()[own] - answers, answers) + offsets_within(answers)
        x, gates = adapters.embed(upload(tokens, device)), adapters.token_gates(layout.lengths, first_prompt or 0)
        return backbone.run(x, upload(positions, device), attention, adapters, gates, upload(wanted, device))

    def _step(self, x: Tensor) -> None:
        backbone, adapters = self.backbone, self.adapters
        positions = self.prompts.lengths[self.prompts.readers.sources] + self.cache.used
        backbone.check_length(positions.max() + 1)
        self.cache.next_token()
        adapters.is_stepping = True
        gates = adapters.token_gates(np.ones(len(x), int))
        x = backbone.run(x, upload(positions, backbone.device), self.cache, adapters, gates)
        self.logits = adapters.bare(backbone.model.lm_head, x)


def _pack(sequences: list[np.ndarray], shared: list[int], prefix_tokens: int) -> tuple[np.ndarray, Layout]:
    """Each distinct header of `shared` tokens once, then the rest of every row."""
    headers: dict[tuple[int, ...], int] = {}
    header_of, bodies = [], []
    for tokens, length in zip(sequences, shared, strict=True):
        header_of.append(headers.setdefault(tuple(tokens[:length].tolist()), len(headers)) if length else -1)
        bodies.append(tokens[length:])
    segments = [*map(np.array, headers), *bodies]
    lengths = np.array([len(segment) for segment in segments])
    return np.concatenate(segments), Layout(lengths, np.array([-1] * len(headers) + header_of), prefix_tokens)
