"""A vector for a text from the model's token embeddings alone, which takes no pass through the model.

It is a mean in which common tokens count little, without the directions that all tokens share.
"""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from pipeline_lib.modeling.backbone import Backbone
from pipeline_lib.modeling.kernels import upload

_HALF_WEIGHT_AT = 2000  # tokenisers number their tokens roughly from the commonest to the rarest
_COMMON_TOKENS = 4096
_SHARED_DIRECTIONS = 8
_shared: WeakKeyDictionary[Backbone, tuple[Tensor, Tensor]] = WeakKeyDictionary()


def text_vectors(backbone: Backbone, texts: Sequence[Sequence[int]]) -> Tensor:
    """(texts, width) on the CPU, each of length 1, or 0 for a text without tokens."""
    lengths = np.array([len(tokens) for tokens in texts])
    tokens, text_of = np.concatenate(texts).astype(np.int64), np.repeat(np.arange(len(texts)), lengths)
    weights = (tokens + 1) / (tokens + _HALF_WEIGHT_AT)
    weights /= np.bincount(text_of, weights)[text_of]
    table, device = backbone.embedding, backbone.device
    means = torch.nn.functional.embedding_bag(
        upload(tokens, device),
        table,
        upload(lengths.cumsum() - lengths, device),
        mode="sum",
        per_sample_weights=upload(weights.astype(np.float32), device).to(table.dtype),
    )
    if backbone not in _shared:
        _shared[backbone] = _what_tokens_share(table[:_COMMON_TOKENS].float().cpu())
    centre, directions = _shared[backbone]
    vectors = (means.float().cpu() - centre) * torch.from_numpy(lengths > 0)[:, None]
    return torch.nn.functional.normalize(vectors - vectors @ directions @ directions.T)


def _what_tokens_share(embeddings: Tensor) -> tuple[Tensor, Tensor]:
    """Their mean and their strongest directions, by subspace iteration from a start that is the same everywhere."""
    centre = embeddings.mean(0)
    centred = embeddings - centre
    directions = centred[-_SHARED_DIRECTIONS:].T
    for _ in range(6):
        directions = torch.linalg.qr(centred.T @ (centred @ directions)).Q
    return centre, directions
