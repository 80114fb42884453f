"""LLaMA-type decoders over packed rows, on the library's own weights."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline_lib.data.codec import Row
from pipeline_lib.errors import UserError
from pipeline_lib.modeling.adaptation import PROJECTIONS, Adaptation
from pipeline_lib.modeling.adapters import Adapters
from pipeline_lib.modeling.attention import Layout, offsets_within
from pipeline_lib.modeling.backbone import Backbone, Reading, SelfAttention, Site
from pipeline_lib.modeling.batching import longest_first
from pipeline_lib.modeling.kernels import apply, rms_norm, upload


class Llama(Backbone):
    family = "llama"

    def __init__(self, model: Any, **options: Any) -> None:
        super().__init__(model, **options)
        config = model.config
        self.self_attention_layers = config.num_hidden_layers
        self.key_heads, self.head_size = config.num_key_value_heads, model.model.layers[0].self_attn.head_dim
        self.sites = [
            Site({name: f"model.layers.{layer}.self_attn.{name}_proj" for name in PROJECTIONS})
            for layer in range(config.num_hidden_layers)
        ]
        # Within its window, sliding attention is ordinary attention.
        self.longest_row = getattr(config, "sliding_window", None) or config.max_position_embeddings

    def read(self, rows: Sequence[Row], adaptation: Adaptation, *, with_dropout: bool = False) -> Reading:
        return _Reading(self, rows, adaptation, with_dropout)

    def hidden_states(self, rows: Sequence[Row]) -> Tensor:
        adapters = Adapters(Adaptation(), self.embedding, with_dropout=False)
        layout = Layout(np.array([len(row.source) for row in rows]))
        attention = SelfAttention(layout, adapters, causal=True, scale=self.head_size**-0.5, rate=0.0)
        x = self.embedding[upload(np.concatenate([row.source for row in rows]), self.device)]
        return self.run(x, upload(offsets_within(layout.lengths), self.device), attention, adapters)

    def default_token_budget(self, *, training: bool) -> int:
        if self.device.type == "cpu":
            return 1024 if training else 4096
        return 2048 if training else 4608

    def answer_batches(
        self, rows: Sequence[Row], draws: Sequence[Adaptation], answer_tokens: int
    ) -> Iterator[list[int]]:
        """Every layer keeps its keys and values for the whole row, padded to the batch's longest."""
        extra = draws[0].prefix_tokens + draws[0].prompt_tokens + answer_tokens
        return longest_first(rows, extra, self.token_budget() // len(draws), padded=True)

    def run(
        self,
        x: Tensor,
        positions: Tensor,
        attention: SelfAttention,
        adapters: Adapters,
        gates: Tensor | None = None,
        wanted: Tensor | None = None,
    ) -> Tensor:
        """The last hidden state of the `wanted` tokens, or of all."""
        stack = self.model.model
        cos, sin = (table[0, :, None] for table in stack.rotary_emb(x, positions[None]))
        half = self.head_size // 2
        sin = torch.cat([-sin[..., :half], sin[..., half:]], dim=-1)

        def layer(x: Tensor, index: int) -> Tensor:
            block = stack.layers[index]
            attending, mlp, h = block.self_attn, block.mlp, rms_norm(block.input_layernorm, x)
            q = adapters.project("q", index, attending.q_proj, h, gates)
            v = adapters.project("v", index, attending.v_proj, h, gates)
            q, k, v = (each.unflatten(1, (-1, self.head_size)) for each in (q, apply(attending.k_proj, h), v))
            q, k = (torch.addcmul(each * cos, each.roll(half, -1), sin) for each in (q, k))
            context = attention(index, q, k, v)
            if wanted is not None and block is stack.layers[-1]:
                x, context = x.index_select(0, wanted), context.index_select(0, wanted)
            x = apply(attending.o_proj, context, plus=x)
            h = rms_norm(block.post_attention_layernorm, x)
            return apply(mlp.down_proj, mlp.act_fn(apply(mlp.gate_proj, h)) * apply(mlp.up_proj, h), plus=x)

        for index in range(len(stack.layers)):
            x = self.run_layer(layer, x, index)
        return rms_norm(stack.norm, x)


class _Reading(Reading):
    def __init__(self, backbone: Llama, rows: Sequence[Row], adaptation: Adaptation, with_dropout: bool) -> None:
        self.backbone, config, device = backbone, backbone.model.config, backbone.device
        self.adapters = adapters = Adapters(adaptation, backbone.embedding, with_dropout=with_dropout)
        tokens, layout = self._pack(rows, adaptation)
        own = np.arange(len(layout.lengths))[-len(rows) :]
        self.length = int(layout.key_counts.max())
        self._check_length()
        self.attention = SelfAttention(
            layout,
            adapters,
            causal=True,
            scale=backbone.head_size**-0.5,
            rate=config.attention_dropout if with_dropout else 0.0,
            cached_rows=None if len(rows[0].target) else own,
        )
        positions = offsets_within(layout.lengths) + np.repeat(layout.key_counts - layout.lengths, layout.lengths)
        self.next_positions = upload(layout.key_counts[own], device)
        answers = np.array([max(len(row.target), 1) for row in rows])
        wanted = np.repeat(layout.lengths.cumsum()[own] - answers, answers) + offsets_within(answers)
        x, gates = adapters.embed(upload(tokens, device)), adapters.token_gates(layout.lengths)
        x = backbone.run(x, upload(positions, device), self.attention, adapters, gates, upload(wanted, device))
        self.logits = apply(backbone.model.lm_head, x)

    def advance(self, tokens: Tensor) -> None:
        backbone = self.backbone
        self.length += 1
        self._check_length()
        self.attention.next_token()
        gates = self.adapters.token_gates(np.ones(len(tokens), int))
        x = backbone.run(backbone.embedding[tokens], self.next_positions, self.attention, self.adapters, gates)
        self.logits = apply(backbone.model.lm_head, x)
        self.next_positions = self.next_positions + 1

    def keep(self, rows: Tensor) -> None:
        self.attention.keep(rows)
        self.adapters.keep(rows)
        self.next_positions = self.next_positions[rows]

    def _pack(self, rows: Sequence[Row], adaptation: Adaptation) -> tuple[np.ndarray, Layout]:
        """Each distinct header once, then the rest of every row."""
        # Gates make a header differ from row to row, and an observer must meet every token.
        can_share = adaptation.gates is None and adaptation.observer is None
        before = 0 if adaptation.prompt_before is None else len(adaptation.prompt_before)
        headers: dict[tuple[int, ...], int] = {}
        header_of, bodies = [], []
        for row in rows:
            source = self.adapters.with_prompts(row, self.backbone.model.config.bos_token_id)
            shared = before + row.text_start if row.text_start < len(row.source) else len(source)
            shared = min(shared, len(source) - 1) if can_share else 0
            header_of.append(headers.setdefault(tuple(source[:shared].tolist()), len(headers)) if shared else -1)
            bodies.append(np.concatenate([source[shared:], row.target[:-1]]))
        segments = [*map(np.array, headers), *bodies]
        lengths = np.array([len(segment) for segment in segments])
        layout = Layout(lengths, np.array([-1] * len(headers) + header_of), adaptation.prefix_tokens)
        return np.concatenate(segments), layout

    def _check_length(self) -> None:
        if self.length > self.backbone.longest_row:
            raise UserError(
                f"a row with its soft prompts and answer takes {self.length} tokens, but the model reads at most "
                f"{self.backbone.longest_row}. Lower train.max_source_tokens"
            )
