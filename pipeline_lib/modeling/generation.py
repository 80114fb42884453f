"""Writes answers token by token."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from pipeline_lib.data.tokenization import TokenRow
from pipeline_lib.modeling.adaptation import Adaptation
from pipeline_lib.modeling.backbone import Backbone, DecodingState
from pipeline_lib.modeling.kernels import upload

Choice = Callable[[np.ndarray, Tensor, Tensor], Tensor]
"""Picks each row's next token from its place among all rows, the tokens it has written, and its logits."""

_TOKENS_BETWEEN_CHECKS = 4


def greedy(rows: np.ndarray, written: Tensor, logits: Tensor) -> Tensor:
    if logits.is_cpu and logits.dtype == torch.float32:
        return torch.from_numpy(logits.numpy().argmax(-1))  # ten times as fast as PyTorch's
    return logits.argmax(-1)


def sampling(seed: int, *, top_k: int, repetition_penalty: float) -> Choice:
    """The random numbers follow from the seed, the row and the token's position, whatever the device and batches."""
    from transformers import RepetitionPenaltyLogitsProcessor

    penalise = RepetitionPenaltyLogitsProcessor(float(repetition_penalty))

    def choose(rows: np.ndarray, written: Tensor, logits: Tensor) -> Tensor:
        best = penalise(written, logits.float()).topk(min(top_k, logits.shape[1]))
        first, count = int(rows.min()), best.values.shape[1]
        generator = np.random.Generator(np.random.PCG64([seed, written.shape[1]]).advance(first * count))
        noise = generator.gumbel(size=(rows.max() + 1 - first, count))[rows - first].astype(np.float32)
        return best.indices.gather(1, (best.values + upload(noise, logits.device)).argmax(-1, keepdim=True))[:, 0]

    return choose


@torch.no_grad()
def generate(
    backbone: Backbone,
    rows: Sequence[TokenRow],
    adapt: Callable[[Sequence[TokenRow]], Sequence[Adaptation]],
    *,
    end_token: int,
    max_tokens: int,
    usual_tokens: int = 1,
    choose: Choice = greedy,
) -> list[list[int]]:
    """Each row's answer, without its end token.

    `adapt` gives the adaptation of some rows; if it gives several, their distributions are averaged.
    A GPU is not asked whether rows have ended until `usual_tokens` are written.
    """
    answers: list[list[int]] = [[] for _ in rows]
    if not rows:
        return answers
    ends = [end_token, *backbone.end_tokens]
    for batch in backbone.answer_batches(rows, adapt(rows[:1]), usual_tokens if choose is greedy else max_tokens):
        part = [rows[index] for index in batch]
        decodings = [backbone.forward(part, adaptation) for adaptation in adapt(part)]
        written = _write(decodings, np.array(batch), ends, max_tokens, usual_tokens, choose)
        for index, answer in zip(batch, written, strict=True):
            answers[index] = answer
        del decodings  # or two batches' caches would stand side by side
    return answers


def _write(
    decodings: list[DecodingState], rows: np.ndarray, ends: list[int], max_tokens: int, usual: int, choose: Choice
) -> list[list[int]]:
    logits = decodings[0].logits
    device, active = logits.device, np.arange(len(logits))
    answers = np.full((len(logits), max_tokens + 1), ends[0])
    written = torch.empty((len(logits), 0), dtype=torch.long, device=device)
    idle = 0
    for count in range(1, max_tokens + 1):
        tokens = choose(rows[active], written, _mean_logits(decodings))
        written = torch.cat([written, tokens[:, None]], dim=1)
        is_due = count >= usual and (count - usual) % _TOKENS_BETWEEN_CHECKS == 0
        if is_due or count == max_tokens or device.type == "cpu":
            answers[active, :count] = so_far = written.cpu().numpy()
            going = np.flatnonzero(~np.isin(so_far, ends).any(axis=1))
            if count == max_tokens or not len(going):
                break
            # Dropping rows copies the cache at about the cost of a step, so it waits until they have wasted one.
            idle += len(active) - len(going)
            if idle >= len(going):
                active, kept, idle = active[going], upload(going, device), 0
                tokens, written = tokens[kept], written[kept]
                for decoding in decodings:
                    decoding.keep(kept)
        for decoding in decodings:
            decoding.advance(tokens)
    lengths = np.isin(answers, ends).argmax(axis=1)
    return [answer[:length].tolist() for answer, length in zip(answers, lengths, strict=True)]


def _mean_logits(decodings: list[DecodingState]) -> Tensor:
    if len(decodings) == 1:
        return decodings[0].logits
    return torch.stack([decoding.logits.float().log_softmax(-1) for decoding in decodings]).logsumexp(0)
