"""Any causal or encoder-decoder language model, on transformers' own forward. No code here knows a model type."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline_lib.data.tokenization import TokenRow
from pipeline_lib.errors import UserError
from pipeline_lib.modeling.adaptation import Adaptation
from pipeline_lib.modeling.adapters import Adapters
from pipeline_lib.modeling.attention import offsets_within
from pipeline_lib.modeling.backbone import Backbone, DecodingState
from pipeline_lib.modeling.kernels import upload
from pipeline_lib.modeling.overrides import Parts, Pass, Site, modules_with_dropout
from pipeline_lib.modeling.padding import PaddedBatch
from pipeline_lib.modeling.projections import find_projections
from pipeline_lib.modeling.support import NO_PREFIX

_VECTORS_IN_A_PASS = 24
_PROBES = [
    TokenRow(np.array([65, 66, 67, *text]), np.array([69, 70, 71]), text_start=3, text_end=3 + len(text))
    for text in (range(72, 88), [68], [90, 89])
]
"""Rows with one header and much padding. The lowest ids are avoided, since special tokens magnify rounding."""


class General(Backbone):
    """Rows are padded, which no kind of layer can leak through. Even so, each short cut is first tried on `_PROBES`."""

    is_packed = False

    def __init__(self, model: Any, **options: Any) -> None:
        super().__init__(model, **options)
        self.is_causal = not model.config.is_encoder_decoder
        self.stack = model.base_model if self.is_causal else model.get_encoder()
        self.projections = find_projections(model, self.layer_inputs)
        sites = {
            model.get_submodule(path): Site(name, index, self.layer_inputs[path].is_answer)
            for name, projection in self.projections.items()
            for index, path in enumerate(projection.paths)
        }
        embedding = (model if self.is_causal else self.stack).get_input_embeddings()
        self.parts = Parts(
            sites, embedding, _scale_of(embedding), model.get_output_embeddings(), modules_with_dropout(model)
        )
        self.takes_positions = "position_ids" in inspect.signature(model.forward).parameters
        self.start_token = getattr(model.config.get_text_config(), "bos_token_id", None) if self.is_causal else None
        self.can_batch = True
        self.can_batch = self._agrees(self.forward(_PROBES, Adaptation()).logits, self._expected.flatten(0, 1))
        self._refuse_reading_ahead()

    def forward(self, rows: Sequence[TokenRow], adaptation: Adaptation, *, with_dropout: bool = False) -> DecodingState:
        if adaptation.prefix is not None:
            raise UserError(NO_PREFIX)
        adapters = self.adapters(adaptation, with_dropout, exact=not len(rows[0].target))
        if not len(rows[0].target) and self.can_cache:
            return _Cached(_Calls(self, adapters, with_dropout, cached=True), rows)
        return _Uncached(_Calls(self, adapters, with_dropout, cached=False), rows)

    def hidden_states(self, rows: Sequence[TokenRow]) -> Tensor:
        adapters, states = Adapters(Adaptation(), self.embedding, with_dropout=False), []
        for part in self.together(len(rows)):
            source = PaddedBatch([row.source for row in rows[part]], adapters)
            output = Pass(self.parts, adapters, source).call(
                self.stack, input_ids=source.ids, attention_mask=source.mask
            )
            states.append(output.last_hidden_state[source.mask.bool()])
        return torch.cat(states)

    @property
    def numbers_held_for_a_token(self) -> int:
        """At most its keys and values in every layer, and its part in the one pass that reads all prompts."""
        layers = max((len(projection.paths) for projection in self.projections.values()), default=1)
        return (2 * layers + _VECTORS_IN_A_PASS) * self.width

    def prefix_shape(self, tokens: int) -> tuple[int, ...]:
        raise UserError(NO_PREFIX)

    def together(self, rows: int) -> list[slice]:
        """Which rows one call of the model may take."""
        return [slice(0, rows)] if self.can_batch else [slice(row, row + 1) for row in range(rows)]

    @cached_property
    def can_cache(self) -> bool:
        """Whether the model's cache is right with padding on the left, and after rows have left it."""
        try:
            return self.can_batch and self._cache_agrees()
        except (RuntimeError, TypeError, ValueError):  # it wants other inputs than most, as Mamba does
            return False

    @torch.no_grad()
    def _cache_agrees(self) -> bool:
        calls = _Calls(self, Adapters(Adaptation(), self.embedding, with_dropout=False), False, cached=True)
        decoding = _Cached(calls, [replace(row, target=row.target[:0]) for row in _PROBES])
        if not (hasattr(decoding.cache, "reorder_cache") and self._agrees(decoding.logits, self._expected[:, 0])):
            return False
        kept = torch.tensor([1, 2], device=self.device)
        decoding.keep(kept)
        for step, token in enumerate(_PROBES[0].target[:-1], 1):
            decoding.advance(torch.full_like(kept, token))
            if not self._agrees(decoding.logits, self._expected[kept, step]):
                return False
        return True

    @cached_property
    def _expected(self) -> Tensor:
        return torch.stack([stock_logits(self.model, row) for row in _PROBES])

    def _agrees(self, found: Tensor, expected: Tensor) -> bool:
        """To within rounding, which in bf16 moves a deep model's logits by some 3% of their spread."""
        if found.shape != expected.shape:
            return False
        share = 1e-3 if self.embedding.dtype == torch.float32 else 0.15
        last_bit, expected = torch.finfo(self.embedding.dtype).eps, expected.float()
        spread = (expected - expected.mean(-1, keepdim=True)).norm()
        return bool((found - expected).norm() <= share * spread + last_bit * expected.norm())

    def _refuse_reading_ahead(self) -> None:
        other_ending = replace(_PROBES[1], target=_PROBES[1].target + 7)
        if not self._agrees(stock_logits(self.model, other_ending)[0], self._expected[1, 0]):
            raise UserError(
                f"this {self.model.config.model_type} model lets a token see later ones, so in training it would "
                "read the answer. Choose a causal model or an encoder-decoder"
            )


@torch.no_grad()
def stock_logits(model: Any, row: TokenRow) -> Tensor:
    """(target tokens, vocabulary): what the untouched model gives for the row alone."""
    if model.config.is_encoder_decoder:
        inputs = {"input_ids": row.source, "decoder_input_ids": np.append(_decoder_start(model), row.target[:-1])}
    else:
        inputs = {"input_ids": np.append(row.source, row.target[:-1])}
    batch = {name: upload(ids[None], model.device) for name, ids in inputs.items()}
    logits = model(**batch, attention_mask=torch.ones_like(batch["input_ids"]), use_cache=False).logits
    return logits[0, -len(row.target) :]


def _decoder_start(model: Any) -> int:
    starts = (getattr(model.config, "decoder_start_token_id", None), model.generation_config.decoder_start_token_id)
    return next((token for token in starts if token is not None), model.generation_config.bos_token_id)


def _scale_of(embedding: Any) -> float:
    ids = upload(_PROBES[0].source, embedding.weight.device)
    return (embedding(ids[None]).double().norm() / embedding.weight[ids].double().norm()).item()


class _Calls:
    """Calls of the model under one adaptation."""

    def __init__(self, backbone: General, adapters: Adapters, with_dropout: bool, *, cached: bool) -> None:
        self.backbone, self.adapters, self.with_dropout, self.cached = backbone, adapters, with_dropout, cached
        self.checkpointing = backbone.gradient_checkpointing and torch.is_grad_enabled() and not cached

    def start(
        self, rows: Sequence[TokenRow], answers: Sequence[np.ndarray], counts: np.ndarray, first_row: int = 0
    ) -> tuple[Any, PaddedBatch, dict[str, Any]]:
        """Read sources and the answers so far, for the logits after each row's last `counts` tokens.

        Returns the model's output, the batch of sources, and the inputs that a later call needs again.
        """
        backbone, adapters = self.backbone, self.adapters
        sources = [adapters.with_prompts(row, backbone.start_token) for row in rows]
        if backbone.is_causal:
            headers = [adapters.header_length(row, source) for row, source in zip(rows, sources, strict=True)]
            whole = [np.append(source, answer) for source, answer in zip(sources, answers, strict=True)]
            source = PaddedBatch(whole, adapters, first_row=first_row, headers=headers, on_left=self.cached)
            answer = None
            # On the right, padding comes after all that matters, and attention is faster without a mask.
            inputs = {"attention_mask": source.mask if self.cached else torch.ones_like(source.mask)}
        else:
            source = PaddedBatch(sources, adapters, first_row=first_row)
            start = _decoder_start(backbone.model)
            answer = PaddedBatch([np.append(start, answer) for answer in answers], adapters, first_row=first_row)
            inputs = {"attention_mask": source.mask}
        backbone.check_length(max(source.width, answer.width if answer else 0))
        if answer:
            inputs["encoder_outputs"] = self._pass(source).call(
                backbone.stack, input_ids=source.ids.clamp(min=0), **inputs
            )
        last = answer or source
        wanted = np.repeat(last.starts + last.lengths - counts, counts) + offsets_within(counts)
        return self.decode(source, answer, upload(wanted, backbone.device), inputs), source, inputs

    def decode(
        self, source: PaddedBatch, answer: PaddedBatch | None, wanted: Tensor | None, inputs: dict[str, Any]
    ) -> Any:
        ids = {"decoder_input_ids": answer.ids} if answer else {"input_ids": source.ids.clamp(min=0)}
        if self.cached and self.backbone.takes_positions and not answer:
            ids["position_ids"] = (inputs["attention_mask"].cumsum(1) - 1).clamp(min=0)[:, -source.width :]
        return self._pass(source, answer, wanted).call(self.backbone.model, **ids, **inputs, use_cache=self.cached)

    def _pass(self, source: PaddedBatch, answer: PaddedBatch | None = None, wanted: Tensor | None = None) -> Pass:
        return Pass(self.backbone.parts, self.adapters, source, answer, wanted, self.with_dropout, self.checkpointing)


class _Uncached(DecodingState):
    """Rows with targets. It also writes answers where the cache cannot be trusted, by reading each row anew."""

    def __init__(self, calls: _Calls, rows: Sequence[TokenRow]) -> None:
        self.calls, self.rows, self.answers = calls, rows, [row.target[:-1] for row in rows]
        self._read(np.array([max(len(row.target), 1) for row in rows]))

    def advance(self, tokens: Tensor) -> None:
        self.answers = [np.append(answer, token) for answer, token in zip(self.answers, tokens.tolist(), strict=True)]
        self._read(np.ones(len(tokens), int))

    def keep(self, rows: Tensor) -> None:
        kept = rows.tolist()
        self.rows, self.answers = [self.rows[row] for row in kept], [self.answers[row] for row in kept]
        self.calls.adapters.keep(rows)

    def _read(self, counts: np.ndarray) -> None:
        logits = [
            self.calls.start(self.rows[part], self.answers[part], counts[part], part.start)[0].logits.squeeze(0)
            for part in self.calls.backbone.together(len(counts))
        ]
        self.logits = torch.cat(logits) if len(logits) > 1 else logits[0]


class _Cached(DecodingState):
    def __init__(self, calls: _Calls, rows: Sequence[TokenRow]) -> None:
        output, source, self.inputs = calls.start(rows, [row.target for row in rows], np.ones(len(rows), int))
        self.calls, self.logits, self.cache = calls, output.logits[0], output.get("cache")
        self.length = source.width if calls.backbone.is_causal else 1

    def advance(self, tokens: Tensor) -> None:
        backbone, adapters = self.calls.backbone, self.calls.adapters
        self.length += 1
        adapters.is_stepping = True
        backbone.check_length(self.length)
        step = PaddedBatch(np.zeros((len(tokens), 1), int), adapters)  # type: ignore[arg-type]
        step.ids = tokens[:, None]  # they stay on the device
        if backbone.is_causal:
            self.inputs["attention_mask"] = torch.cat([self.inputs["attention_mask"], step.mask], 1)
        answer = None if backbone.is_causal else step
        self.logits = self.calls.decode(step, answer, None, self.inputs | {"cache": self.cache}).logits[0]

    def keep(self, rows: Tensor) -> None:
        self.cache.reorder_cache(rows)
        self.calls.adapters.keep(rows)
        self.inputs["attention_mask"] = self.inputs["attention_mask"][rows]
        if encoded := self.inputs.get("encoder_outputs"):
            encoded.last_hidden_state = encoded.last_hidden_state[rows]
