"""Puts an adaptation and our kernels into transformers' own forward. Between passes the model is left as it was."""

from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.activations import NewGELUActivation
from transformers.modeling_layers import GradientCheckpointingLayer

from pipeline_lib.modeling.adapters import Adapters
from pipeline_lib.modeling.kernels import dropout
from pipeline_lib.modeling.padding import PaddedBatch
from pipeline_lib.modeling.products import own_forward


@dataclass(frozen=True)
class Site:
    projection: str
    index: int
    reads_answer: bool


@dataclass(frozen=True)
class Parts:
    """The modules of a model that a pass takes over."""

    sites: Mapping[nn.Module, Site]
    embedding: nn.Module
    embedding_scale: float
    """What `embedding` multiplies the rows of its table by. Soft prompts are in the table's units."""
    head: nn.Module
    dropping: Container[nn.Module]


def modules_with_dropout(model: nn.Module) -> set[nn.Module]:
    """Only these are put in training mode, in which others may take fused kernels that pass their linear layers by."""
    return {
        module
        for module in model.modules()
        if isinstance(module, nn.Dropout)
        or any("drop" in name for name in (*vars(module), *dict(module.named_children())))
    }


@dataclass(frozen=True)
class Pass:
    """One call of the model, or of its encoder."""

    parts: Parts
    adapters: Adapters
    source: PaddedBatch
    answer: PaddedBatch | None = None
    """What an encoder-decoder's decoder reads."""
    wanted: Tensor | None = None
    """The slots whose logits are needed, which come out as one row; by default all."""
    with_dropout: bool = False
    checkpointing: bool = False

    def call(self, module: nn.Module, **inputs: Any) -> Any:
        with self._overriding(module):
            return module(**inputs)

    @contextmanager
    def _overriding(self, root: nn.Module) -> Iterator[None]:
        before = []
        for module in root.modules():
            attributes = vars(module)
            before.append((attributes, attributes.get("forward"), module.training))
            attributes["training"] = self.with_dropout and module in self.parts.dropping
            if forward := self._forward_for(module):
                attributes["forward"] = partial(forward, module)
        try:
            yield
        finally:
            for attributes, forward, training in before:
                attributes.pop("forward", None)
                attributes.update({"forward": forward} if forward else {}, training=training)

    def _forward_for(self, module: nn.Module) -> Callable[..., Any] | None:
        if module in self.parts.sites:
            return self._project
        if module is self.parts.head:
            return self._logits
        if module is self.parts.embedding and self.answer is None and self.adapters.adaptation.prompt_tokens:
            return self._embed
        if self.checkpointing and isinstance(module, GradientCheckpointingLayer):
            return self._checkpointed
        return _FASTER.get(type(module))

    def _project(self, layer: nn.Module, x: Tensor) -> Tensor:
        site = self.parts.sites[layer]
        batch = self.answer if self.answer and site.reads_answer else self.source
        projected = self.adapters.project(site.projection, site.index, layer, batch.gather(x), batch.gates)
        return batch.spread(projected.to(x.dtype), x.shape[:-1])

    def _logits(self, head: nn.Module, x: Tensor) -> Tensor:
        """Whatever the model then does to its logits, such as capping them, it does to these."""
        x = x.flatten(0, 1)
        wanted = x.contiguous() if self.wanted is None else x.index_select(0, self.wanted)
        return self.adapters.bare(head, wanted).to(x.dtype)[None]

    def _embed(self, layer: nn.Module, ids: Tensor) -> Tensor:
        soft = self.adapters.embed(self.source.ids.flatten()).view(*ids.shape, -1) * self.parts.embedding_scale
        return torch.where(self.source.ids[..., None] < 0, soft, own_forward(layer, ids))

    def _checkpointed(self, layer: nn.Module, *inputs: Any, **options: Any) -> Any:
        def run(*inputs: Any) -> Any:
            with self._overriding(layer):  # the backward pass calls this when the overrides are long gone
                return own_forward(layer, *inputs, **options)

        return checkpoint(run, *inputs, use_reentrant=False)


_FASTER: dict[type, Callable[..., Tensor]] = {
    nn.Dropout: lambda layer, x: dropout(x, layer.p if layer.training else 0.0),
    NewGELUActivation: lambda _, x: nn.functional.gelu(x, approximate="tanh"),
}
