"""Turns the probability that a language model gives a label into the chance that the label is right.

confidence = familiarity · σ(a logit(probability) + b margin + c)

Both familiarity and margin come from the cosines between the text's vector and each label's mean vector.
"""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pipeline_lib.data.fields import free_spans
from pipeline_lib.methods.base import Method
from pipeline_lib.methods.parts.class_statistics import cosines
from pipeline_lib.modeling.text_vectors import text_vectors
from pipeline_lib.spec.records import CONFIDENCE_NOTE
from pipeline_lib.spec.task import Task

_CHARACTERS_READ = 2000  # of each field
_FADING = 0.15  # how far below the least usual cosine familiarity reaches 0
_LARGEST_LOGIT = 12.0  # nearer to 1, a probability in fp32 is mostly rounding


@dataclass
class RankingCalibration:
    """What a method's notes keep for one set of labels."""

    labels: list[str]
    rows: Tensor
    means: Tensor
    """(labels, width): the mean vector of each label's `rows` texts."""
    usual: Tensor
    """For each label, the cosine that nearly all rows of its batch reached with their nearest label; NaN if unknown."""
    weights: Tensor | None
    """a, b and c, once there have been enough rows to fit them."""

    @classmethod
    def of(cls, method: Method, task: Task) -> Self | None:
        if not (note := method.notes.get(CONFIDENCE_NOTE, {}).get(task.label_set)):
            return None
        table = torch.from_numpy(np.frombuffer(b64decode(note["table"]), "<f2").astype(np.float32))
        table, weights = table.view(len(note["labels"]), -1), note["weights"] and torch.tensor(note["weights"])
        return cls(note["labels"], torch.tensor(note["rows"]), table[:, 1:], table[:, 0], weights)

    def note(self) -> dict[str, Any]:
        table = torch.cat([self.usual[:, None], self.means], 1).numpy().astype("<f2")
        return {
            "labels": self.labels,
            "rows": self.rows.tolist(),
            "table": b64encode(table.tobytes()).decode(),
            "weights": None if self.weights is None else self.weights.tolist(),
        }

    def confidences(self, vectors: Tensor, labels: Tensor, probabilities: Tensor) -> Tensor:
        """(texts, top) for each text's ranked labels. They never rise along a ranking, and sum to at most 1."""
        assert self.weights is not None
        closeness = cosines(vectors, self.means)
        familiarity = (1 + (closeness - self.usual).amax(1, keepdim=True) / _FADING).clamp(0, 1)
        chances = (evidence(closeness, labels, probabilities) @ self.weights.double()).sigmoid().cummin(1).values
        return familiarity * chances.minimum(1 - (chances.cumsum(1) - chances)).clamp(min=0)


def evidence(closeness: Tensor, labels: Tensor, probabilities: Tensor) -> Tensor:
    """(texts, top, 3): the logit of each ranked label's probability, its lead in cosine over the others, and 1."""
    own = closeness.gather(1, labels)
    nearest, second = torch.nn.functional.pad(closeness, (0, 1)).topk(2).values.split(1, dim=1)
    margins = (own - torch.where(own == nearest, second, nearest)).double()
    logits = probabilities.clamp(torch.finfo(torch.float64).tiny, 1).logit().clamp(max=_LARGEST_LOGIT)
    return torch.stack([logits, margins, torch.ones_like(margins)], -1)


def vectors_of(method: Method, task: Task, texts: Sequence[str]) -> Tensor:
    """Of the texts without their markers, in lower case."""
    plain = [
        "".join(f" {text[start:end][:_CHARACTERS_READ]}" for start, end in free_spans(task, text)).lower()
        for text in texts
    ]
    return text_vectors(method.model, [method.tokenizer.tokens(text) for text in plain])


def with_confidences(
    method: Method, task: Task, texts: Sequence[str], rankings: Sequence[Sequence[tuple[str, float]]]
) -> list[tuple[tuple[str, float], ...]]:
    """Each text's ranking with confidences in place of probabilities, if these labels were calibrated."""
    calibration = RankingCalibration.of(method, task)
    if not calibration or calibration.weights is None or not set(task.labels) <= set(calibration.labels):
        return list(map(tuple, rankings))
    places = {label: place for place, label in enumerate(calibration.labels)}
    labels = [[label for label, _ in ranking] for ranking in rankings]
    confidences = calibration.confidences(
        vectors_of(method, task, texts),
        torch.tensor([[places[label] for label in own] for own in labels]),
        torch.tensor([[probability for _, probability in ranking] for ranking in rankings], dtype=torch.float64),
    )
    return [tuple(zip(*pair, strict=True)) for pair in zip(labels, confidences.tolist(), strict=True)]
