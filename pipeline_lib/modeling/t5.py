"""T5 v1.0, v1.1 and Flan over packed rows, on the library's own weights."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline_lib.data.tokenization import TokenRow
from pipeline_lib.modeling.adaptation import Adaptation
from pipeline_lib.modeling.adapters import Adapters
from pipeline_lib.modeling.attention import Layout, blocked
from pipeline_lib.modeling.backbone import Attention, Backbone, DecodingState, self_attention
from pipeline_lib.modeling.batching import consecutive, longest_first
from pipeline_lib.modeling.cache import KeyValueCache, Prompts, room_for
from pipeline_lib.modeling.groups import Groups
from pipeline_lib.modeling.kernels import dropout, rms_norm, upload
from pipeline_lib.modeling.products import matmul

_VECTORS_FOR_A_TOKEN = 10  # about what a token in an encoder pass occupies, in vectors of the model's width
_FOLDED_TOKENS = 64  # from about a head's size on, an answer has cost as much as projecting its source would


class T5(Backbone):
    def __init__(self, model: Any, **options: Any) -> None:
        super().__init__(model, **options)
        config = model.config
        self.key_heads, self.head_size = config.num_heads, config.d_kv
        self.self_attention_layers = config.num_layers + config.num_decoder_layers
        self.cross_sites = [config.num_layers + 2 * layer + 1 for layer in range(config.num_decoder_layers)]
        """Attention's sites are the encoder's, then each decoder layer's own and the one that reads the encoder."""
        self.encoder_bias, self.decoder_bias = _PositionBias(model.encoder), _PositionBias(model.decoder)

    def forward(self, rows: Sequence[TokenRow], adaptation: Adaptation, *, with_dropout: bool = False) -> DecodingState:
        return _DecodingState(self, rows, adaptation, with_dropout)

    def hidden_states(self, rows: Sequence[TokenRow]) -> Tensor:
        return _Layers(self, self.adapters(Adaptation()), with_dropout=False).encode(rows)[0]

    def default_token_budget(self, *, training: bool) -> int:
        if self.device.type == "cpu":
            return 1024 if training else 2048
        return 6144 if training else 49152

    def answer_batches(
        self, rows: Sequence[TokenRow], draws: Sequence[Adaptation], answer_tokens: int
    ) -> Iterator[list[int]]:
        """Only one vector is kept for each source token, so the rows of many encoder passes are decoded together.

        Each step launches the same many small kernels however few its rows, so a GPU wants few and wide steps.
        """
        cached = self.vectors_in_all_layers * (draws[0].prefix_tokens + room_for(answer_tokens))
        held = int(cached) + self.model.config.vocab_size // self.width
        budget = self.vector_budget(answer_tokens) // len(draws)
        return longest_first(rows, draws[0].prompt_tokens + held, budget, padded=True)

    @property
    def vectors_in_all_layers(self) -> float:
        """What the decoder's keys and values for one token occupy, in vectors of the model's width."""
        return 2 * len(self.cross_sites) * self.key_heads * self.head_size / self.width

    def vector_budget(self, answer_tokens: int) -> int:
        return _VECTORS_FOR_A_TOKEN * self.decoding_budget(answer_tokens, _VECTORS_FOR_A_TOKEN * self.width)


class _PositionBias:
    """The library's relative bias, computed for the longest row so far and cut to size."""

    def __init__(self, stack: Any) -> None:
        self.attention = stack.block[0].layer[0].SelfAttention
        self.table = torch.empty(0)

    def __call__(self, length: int) -> Tensor:
        if length > self.table.shape[-1]:
            size = length + -length % 64
            self.table = self.attention.compute_bias(size, size).contiguous()
        return self.table[:, :, :length, :length]


class _Layers:
    """T5's sublayers under one adaptation."""

    def __init__(self, backbone: T5, adapters: Adapters, with_dropout: bool) -> None:
        self.backbone, self.model, self.adapters = backbone, backbone.model, adapters
        self.rate = self.model.config.dropout_rate if with_dropout else 0.0
        self.heads = (backbone.key_heads, backbone.head_size)

    def encode(self, rows: Sequence[TokenRow]) -> tuple[Tensor, np.ndarray]:
        """The encoder's packed output and each row's length, in as many passes as the budget asks."""
        sources = [self.adapters.with_prompts(row) for row in rows]
        lengths = [len(source) for source in sources]
        passes = consecutive(lengths, self.backbone.token_budget())
        return torch.cat([self._encode_pass(sources[part], part.start) for part in passes]), np.array(lengths)

    def _encode_pass(self, sources: list[np.ndarray], first_row: int) -> Tensor:
        adapters, encoder = self.adapters, self.model.encoder
        lengths = np.array([len(source) for source in sources])
        layout = Layout(lengths, prefix=adapters.adaptation.prefix_tokens)
        bias = self.backbone.encoder_bias
        attention = self_attention(layout, adapters, causal=False, scale=1.0, rate=self.rate, bias=bias)
        gates = adapters.token_gates(lengths, first_row)

        def layer(x: Tensor, index: int) -> Tensor:
            attending, feeding = encoder.block[index].layer
            x = self.self_attend(attending, x, attention, index, index, gates)
            return self.feed_forward(feeding, x, index, gates)

        x = dropout(adapters.embed(upload(np.concatenate(sources), self.backbone.device)), self.rate)
        for index in range(len(encoder.block)):
            x = self.backbone.run_layer(layer, x, index)
        return dropout(rms_norm(encoder.final_layer_norm, x), self.rate)

    def self_attend(
        self, sublayer: Any, x: Tensor, attention: Attention, layer: int, site: int, gates: Tensor | None
    ) -> Tensor:
        block, h = sublayer.SelfAttention, self.norm(sublayer, x)
        q, v, k = (self.project(name, site, block, h, gates).unflatten(1, self.heads) for name in "qvk")
        return self.add(x, "o", site, block, attention(layer, q, k, v), gates)

    def feed_forward(self, sublayer: Any, x: Tensor, site: int, gates: Tensor | None) -> Tensor:
        dense, h = sublayer.DenseReluDense, self.norm(sublayer, x)
        if self.model.config.is_gated_act:
            opening = self._activate(dense, self.project("wi_0", site, dense, h, gates))
            h = opening * self.project("wi_1", site, dense, h, gates)
        else:
            h = self._activate(dense, self.project("wi", site, dense, h, gates))
        return self.add(x, "wo", site, dense, dropout(h, self.rate), gates)

    def norm(self, sublayer: Any, x: Tensor) -> Tensor:
        return rms_norm(sublayer.layer_norm, x, self.adapters.dtype)

    def project(
        self, name: str, site: int, block: Any, h: Tensor, gates: Tensor | None, plus: Tensor | None = None
    ) -> Tensor:
        return self.adapters.project(name, site, getattr(block, name), h, gates, plus)

    def add(self, x: Tensor, name: str, site: int, block: Any, h: Tensor, gates: Tensor | None) -> Tensor:
        if self.rate:
            return dropout(self.project(name, site, block, h, gates), self.rate, plus=x)
        return self.project(name, site, block, h, gates, plus=x)

    def _activate(self, dense: Any, h: Tensor) -> Tensor:
        match self.model.config.dense_act_fn:
            case "relu":
                return h.relu_()
            case "gelu_new":  # the library spells this out in eight passes
                return torch.nn.functional.gelu(h, approximate="tanh")
        return dense.act(h)


class _Memory:
    """The encoder's output as cross-attention reads it. All branches of a row share one copy."""

    def __init__(self, encoder: _Layers, rows: Sequence[TokenRow], dtype: torch.dtype, *, folded: bool) -> None:
        self.backbone, self.adapters = encoder.backbone, encoder.adapters
        encoded, lengths = encoder.encode(rows)
        self.tokens = Groups.of_sizes(lengths, encoded.device)
        self.states = self.tokens.pad(encoded.to(dtype))
        """(sources, longest, width)"""
        self.mask = blocked(upload(~self.tokens.is_real[:, None], encoded.device), dtype)
        self.low_rank = self._low_rank_of(encoded.to(self.adapters.dtype)) if folded else {}
        self.projected: dict[int, tuple[Tensor, Tensor]] = {}

    def keep(self, sources: np.ndarray) -> None:
        self.tokens = Groups.of_sizes(self.tokens.sizes[sources], self.states.device)
        kept, width = upload(sources, self.states.device), self.tokens.sizes.max()
        self.adapters.keep(kept)
        self.states, self.mask = self.states[:, :width].index_select(0, kept), self.mask[kept, :, :width]
        self.low_rank = {key: features[kept, :width] for key, features in self.low_rank.items()}
        for site, (k, v) in self.projected.items():
            self.projected[site] = k[..., :width].index_select(0, kept), v[:, :, :width].index_select(0, kept)

    def project(self, site: int, block: Any) -> tuple[Tensor, Tensor]:
        """Keys (sources, heads, size, longest) and values (sources, heads, longest, size)."""
        encoded, gates = self.tokens.unpad(self.states), self.adapters.token_gates(self.tokens.sizes)
        k, v = (
            self.tokens.pad(self.adapters.project(name, site, getattr(block, name), encoded, gates))
            .to(encoded.dtype)
            .unflatten(-1, (self.backbone.key_heads, -1))
            .transpose(1, 2)
            for name in "kv"
        )
        return k.mT.contiguous(), v.contiguous()

    def _low_rank_of(self, encoded: Tensor) -> dict[tuple[str, int], Tensor]:
        """The first half of the branches that read the encoder. That of the values can wait for their mixtures."""
        gates = self.adapters.token_gates(self.tokens.sizes)
        return {
            (name, site): self.tokens.pad(features).to(self.states.dtype)
            for name in ("kv" if self.adapters.needs_each_token else "k")
            for site in self.backbone.cross_sites
            if (features := self.adapters.low_rank(name, site, encoded, gates)) is not None
        }


class _DecodingState(DecodingState):
    readers: Groups
    """The source of each token that the decoder reads."""

    def __init__(self, backbone: T5, rows: Sequence[TokenRow], adaptation: Adaptation, with_dropout: bool) -> None:
        config, device, has_targets = backbone.model.config, backbone.device, bool(len(rows[0].target))
        self.backbone, self.adapters = backbone, backbone.adapters(adaptation, with_dropout, exact=not has_targets)
        self.layers = _Layers(backbone, self.adapters, with_dropout)
        encoder = (
            self.layers if has_targets else _Layers(backbone, backbone.adapters(adaptation, with_dropout), with_dropout)
        )
        inputs = [np.append(config.decoder_start_token_id, row.target[:-1]) for row in rows]
        lengths, tokens = np.array([len(tokens) for tokens in inputs]), upload(np.concatenate(inputs), device)
        self.is_folded = bool(lengths.max() <= _FOLDED_TOKENS)
        self.memory = _Memory(encoder, rows, self.adapters.dtype, folded=self.is_folded)
        self.readers = Groups.of_sizes(lengths, device)
        if not has_targets:
            self.cache = KeyValueCache(self._prefix(len(rows)), 1.0, backbone.decoder_bias)
            self.advance(tokens)
            return
        attention = self_attention(
            Layout(lengths, prefix=adaptation.prefix_tokens),
            self.adapters,
            causal=True,
            scale=1.0,
            rate=self.layers.rate,
            bias=backbone.decoder_bias,
            first_layer=config.num_layers,
        )
        self._decode(tokens, lengths, attention)

    def advance(self, tokens: Tensor) -> None:
        self.cache.next_token()
        self.adapters.is_stepping = True
        if self.is_folded and self.cache.used > _FOLDED_TOKENS:
            self._unfold_if_it_fits()
        self._decode(tokens, np.ones(len(tokens), int), self.cache)

    def keep(self, rows: Tensor) -> None:
        self.cache.keep(rows)
        self.adapters.keep(rows)
        self.readers, needed = self.readers.select(rows)
        if needed is not None:
            self.memory.keep(needed)

    def _prefix(self, rows: int) -> Prompts | None:
        """The decoder's part of a key/value prefix, as one prompt that all rows read."""
        if (prefix := self.adapters.prefix) is None:
            return None
        layout = Layout(np.array([prefix.shape[2]]))
        prompts = Prompts(layout.lengths, Groups(np.zeros(rows, int), prefix.device), prefix)
        store = prompts.store_for(layout, np.array([0]))
        for layer, (k, v) in enumerate(prefix[self.backbone.model.config.num_layers :]):
            store(layer, k, v)
        return prompts

    def _unfold_if_it_fits(self) -> None:
        backbone, memory = self.backbone, self.memory
        if memory.tokens.is_real.size * backbone.vectors_in_all_layers <= backbone.vector_budget(self.cache.used):
            for site, block in zip(backbone.cross_sites, backbone.model.decoder.block, strict=True):
                memory.projected[site] = memory.project(site, block.layer[1].EncDecAttention)
            self.is_folded = False

    def _decode(self, tokens: Tensor, lengths: np.ndarray, attention: Attention) -> None:
        layers, model, gates = self.layers, self.layers.model, self.adapters.token_gates(lengths)

        def layer(x: Tensor, index: int) -> Tensor:
            attending, crossing, feeding = model.decoder.block[index].layer
            site = model.config.num_layers + 2 * index
            x = layers.self_attend(attending, x, attention, index, site, gates)
            x = self._cross_attend(crossing, x, site + 1, gates)
            return layers.feed_forward(feeding, x, model.config.num_layers + index, gates)

        x = dropout(self.backbone.embedding[tokens], layers.rate)
        for index in range(len(model.decoder.block)):
            x = self.backbone.run_layer(layer, x, index)
        x = dropout(rms_norm(model.decoder.final_layer_norm, x), layers.rate)
        scale = self.backbone.width**-0.5 if model.config.scale_decoder_outputs else 1.0
        self.logits = self.adapters.bare(model.lm_head, x * scale)

    def _cross_attend(self, sublayer: Any, x: Tensor, site: int, gates: Tensor | None) -> Tensor:
        layers, block = self.layers, sublayer.EncDecAttention
        q = layers.project("q", site, block, layers.norm(sublayer, x), gates).unflatten(1, layers.heads)
        context = self._folded(q, site, block, gates) if self.is_folded else self._unfolded(q, site, block)
        return layers.add(x, "o", site, block, context.flatten(1), gates)

    def _unfolded(self, q: Tensor, site: int, block: Any) -> Tensor:
        k, v = self.memory.projected.get(site) or self.memory.project(site, block)
        scores = matmul(self.readers.pad(q).transpose(1, 2), k) + self.memory.mask[:, None]
        return self.readers.unpad(matmul(dropout(scores.softmax(-1), self.layers.rate), v).transpose(1, 2))

    def _folded(self, q: Tensor, site: int, block: Any, gates: Tensor | None) -> Tensor:
        """Attend to the encoder's output itself, with the key and value weights moved to the queries' side.

        For a short answer, this is far cheaper than projecting every source token in every layer.
        """
        adapters, memory, readers, heads = self.adapters, self.memory, self.readers, self.layers.heads

        def scores_on(source: Tensor, weight: Tensor) -> Tensor:
            return matmul(readers.pad(_by_head(q, weight.unflatten(0, heads))).flatten(1, 2), source.mT)

        scores = scores_on(memory.states, block.k.weight) + memory.mask
        if "k" in adapters.up:
            scores = scores + scores_on(memory.low_rank["k", site], adapters.up["k"][site])
        weights = dropout(scores.softmax(-1), self.layers.rate)

        def mix(source: Tensor) -> Tensor:
            return readers.unpad(matmul(weights, source).unflatten(1, (-1, heads[0])))

        mixed = mix(memory.states)
        context = _by_head(mixed, block.v.weight.unflatten(0, heads).mT)
        if "v" in adapters.up:
            if adapters.needs_each_token:
                features = mix(memory.low_rank["v", site])
            else:
                features = adapters.low_rank_of_mixtures("v", site, mixed, gates)
            context = context + _by_head(features, adapters.up["v"][site].unflatten(0, heads).mT)
        return context


def _by_head(x: Tensor, weight: Tensor) -> Tensor:
    """(tokens, heads, n) times (heads, n, m)."""
    return matmul(x.transpose(0, 1), weight.to(x.dtype)).transpose(0, 1)
