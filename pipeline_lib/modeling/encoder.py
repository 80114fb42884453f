"""A BERT-type sentence encoder, run by transformers' own forward."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from pipeline_lib.data.tokenization import TokenRow
from pipeline_lib.errors import UserError
from pipeline_lib.modeling.adaptation import Adaptation
from pipeline_lib.modeling.backbone import Backbone, DecodingState
from pipeline_lib.modeling.support import ONLY_ENCODES

_INNER_DEPTH = 2 / 3


class Encoder(Backbone):
    is_packed: ClassVar[bool] = False

    def __init__(self, model: Any, poolings: Sequence[str], micro_batch_tokens: int | None = None) -> None:
        self.model, self.poolings, self.family = model.eval().requires_grad_(False), poolings, "encoder"
        self.embedding = model.get_input_embeddings().weight
        self.device, self.width = self.embedding.device, model.config.hidden_size
        self.micro_batch_tokens = micro_batch_tokens

    @property
    def gains_from_bf16(self) -> bool:
        return self.embedding.is_cpu and self.width >= 256

    def round_to_bf16(self) -> None:
        self.model.to(torch.bfloat16)

    def forward(self, rows: Sequence[TokenRow], adaptation: Adaptation, *, with_dropout: bool = False) -> DecodingState:
        raise UserError(f"the model {ONLY_ENCODES}")

    def hidden_states(self, rows: Sequence[TokenRow]) -> Tensor:
        output, is_token = self._run(rows)
        return output.last_hidden_state[is_token]

    def default_token_budget(self, *, training: bool) -> int:
        return 1024 if self.device.type == "cpu" else 32768

    def pooled_states(self, rows: Sequence[TokenRow]) -> list[Tensor]:
        """Each (rows, width): the last layer under each of the model's own poolings, and the mean of an inner layer.

        The inner layer keeps some of what training for similarity takes out of the last.
        """
        pooled = torch.empty(len(self.poolings) + 1, len(rows), self.width, device=self.device)
        for batch in self.micro_batches(rows):
            output, is_token = self._run([rows[index] for index in batch])
            starts = torch.tensor([rows[index].text_start for index in batch], device=self.device)
            counted = is_token & (torch.arange(is_token.shape[1], device=self.device) >= starts[:, None])
            inner = output.hidden_states[round(_INNER_DEPTH * (len(output.hidden_states) - 1))]
            last = [_pool(output.last_hidden_state.float(), counted, mode) for mode in self.poolings]
            pooled[:, batch] = torch.stack([*last, _pool(inner.float(), counted, "mean")])
        return list(pooled)

    def _run(self, rows: Sequence[TokenRow]) -> tuple[Any, Tensor]:
        lengths = np.array([len(row.source) for row in rows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(mask.shape, self.model.config.pad_token_id or 0)
        ids[mask] = np.concatenate([row.source for row in rows])
        tokens, is_token = (torch.from_numpy(array).to(self.device) for array in (ids, mask))
        return self.model(input_ids=tokens, attention_mask=is_token.long(), output_hidden_states=True), is_token


def _pool(states: Tensor, counted: Tensor, mode: str) -> Tensor:
    if mode == "max":
        return states.masked_fill(~counted[..., None], -torch.inf).amax(1)
    weights, rank = counted.float(), counted.cumsum(1)
    if mode == "cls":
        weights *= rank == 1
    elif mode == "lasttoken":
        weights *= rank == rank[:, -1:]
    elif mode == "weightedmean":
        weights *= torch.arange(1, counted.shape[1] + 1, device=states.device)
    total = weights.sum(1, keepdim=True)
    return (weights[:, None] @ states)[:, 0] / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)
