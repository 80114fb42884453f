"""Applies an `Adaptation` during one pass through the model."""

import numpy as np
import torch
from torch import Tensor, nn

from pipeline_lib.data.tokenization import TokenRow
from pipeline_lib.modeling.adaptation import Adaptation
from pipeline_lib.modeling.kernels import dropout, upload
from pipeline_lib.modeling.products import apply, linear, plain_weight


class Adapters:
    """Trained weights arrive in fp32 and are cast for the pass, so their gradients and updates stay fp32."""

    def __init__(
        self, adaptation: Adaptation, embedding: Tensor, *, with_dropout: bool, dtype: torch.dtype | None = None
    ) -> None:
        """`dtype` is that of the products, if it is not the model's own."""
        self.adaptation, self.embedding, lora = adaptation, embedding, adaptation.lora
        self.dtype = dtype = dtype or embedding.dtype
        self.is_stepping = False
        """Whether passes now take one token a row."""
        self.down = {name: block.A.to(dtype).unbind() for name, block in lora.items()}
        self.up = {name: (block.B * adaptation.lora_scale).to(dtype).unbind() for name, block in lora.items()}
        self.frozen = {name: block.frozen_rank for name, block in lora.items()}
        self.observed = {*lora, *adaptation.observed} if adaptation.observer else set()
        self.dropout = adaptation.lora_dropout if with_dropout else 0.0
        self.prefix = None if adaptation.prefix is None else adaptation.prefix.to(embedding.dtype)
        self.row_gates = adaptation.gates
        if self.row_gates is not None:
            rank = next(iter(lora.values())).A.shape[1] // self.row_gates.shape[1]
            self.row_gates = self.row_gates.repeat_interleave(rank, dim=1)

    def with_prompts(self, row: TokenRow, start_token: int | None = None) -> np.ndarray:
        """The row's source, in which soft prompts stand as the negative ids that `embed` knows."""
        if not self.adaptation.prompt_tokens:
            return row.source
        soft = -1 - np.arange(self.adaptation.prompt_tokens)
        before = 0 if self.adaptation.prompt_before is None else len(self.adaptation.prompt_before)
        start = int(row.source[0] == start_token)
        return np.concatenate([row.source[:start], soft[:before], row.source[start:], soft[before:]])

    def header_length(self, row: TokenRow, source: np.ndarray) -> int:
        """How many of the first tokens of `with_prompts(row)` a causal model may compute once for several rows."""
        adaptation = self.adaptation
        # Gates make a header differ from row to row, and an observer must meet every token.
        if adaptation.gates is not None or adaptation.observer:
            return 0
        before = 0 if adaptation.prompt_before is None else len(adaptation.prompt_before)
        return min(before + row.text_start if row.text_start < len(row.source) else len(source), len(source) - 1)

    def embed(self, ids: Tensor) -> Tensor:
        if not self.adaptation.prompt_tokens:
            return self.embedding[ids]
        prompts = torch.cat([p for p in (self.adaptation.prompt_before, self.adaptation.prompt_after) if p is not None])
        soft = prompts.index_select(0, (-1 - ids).clamp(min=0)).to(self.embedding.dtype)
        return torch.where(ids[:, None] < 0, soft, self.embedding[ids.clamp(min=0)])

    def token_gates(self, lengths: np.ndarray, first_row: int = 0) -> Tensor | None:
        """Each row's gates, repeated for each of its tokens."""
        if self.row_gates is None:
            return None
        rows = upload(np.repeat(first_row + np.arange(len(lengths)), lengths), self.row_gates.device)
        return self.row_gates.index_select(0, rows).to(self.dtype)

    def keep(self, rows: Tensor) -> None:
        if self.row_gates is not None:
            self.row_gates = self.row_gates[rows]

    def project(
        self, name: str, site: int, layer: nn.Module, x: Tensor, gates: Tensor | None, plus: Tensor | None = None
    ) -> Tensor:
        x = x.to(self.dtype)
        if (
            name in self.down
            and gates is None
            and self._merging_pays(name, x)
            and (weight := plain_weight(layer)) is not None
        ):
            block, bias = self.adaptation.lora[name], None if layer.bias is None else layer.bias.to(x.dtype)
            merged = linear(block.B[site] * self.adaptation.lora_scale, block.A[site].T, plus=weight.contiguous())
            return linear(x, merged.to(x.dtype), bias, plus=plus)  # type: ignore[arg-type]
        features, bare = self.low_rank(name, site, x, gates), self.bare(layer, x, plus)
        if features is None:
            return bare
        return linear(features, self.up[name][site], plus=bare, frozen=(0, self.frozen[name]))

    def bare(self, layer: nn.Module, x: Tensor, plus: Tensor | None = None) -> Tensor:
        return apply(layer, x.to(self.dtype), plus=plus, reused=self.is_stepping and len(x) > 1)

    def low_rank(self, name: str, site: int, x: Tensor, gates: Tensor | None) -> Tensor | None:
        """The first half of the branch: `gates · A dropout(x)`."""
        if self.adaptation.observer and name in self.observed:
            self.adaptation.observer(name, site, x.to(self.embedding.dtype))
        if name not in self.down:
            return None
        features = self._times_down(name, site, dropout(x, self.dropout))
        return features if gates is None else features * gates

    def low_rank_of_mixtures(self, name: str, site: int, mixtures: Tensor, gates: Tensor | None) -> Tensor:
        """`low_rank` for (tokens, heads, width), each a weighted sum of the branch's inputs."""
        features = self._times_down(name, site, mixtures.flatten(0, 1)).unflatten(0, mixtures.shape[:2])
        return features if gates is None else features * gates[:, None]

    @property
    def needs_each_token(self) -> bool:
        """If not, the branch is a plain linear map, which can be merged or applied to a mixture of tokens."""
        return bool(self.dropout or self.adaptation.observer)

    def _times_down(self, name: str, site: int, x: Tensor) -> Tensor:
        return linear(x, self.down[name][site], frozen=(self.frozen[name], 0))

    def _merging_pays(self, name: str, x: Tensor) -> bool:
        """Never for a 16-bit model, where adding a small update to a weight rounds it away.

        Rounded products lose the weight's ready-made copy by it, which only a branch of many blocks makes up for.
        """
        if self.embedding.dtype != torch.float32 or self.needs_each_token or torch.is_grad_enabled():
            return False
        return len(x) > x.shape[1] and (x.dtype == torch.float32 or len(self.down[name][0]) > x.shape[1] // 16)
