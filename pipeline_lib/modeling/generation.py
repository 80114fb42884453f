"""Writes answers token by token."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from pipeline_lib.data.tokenization import TokenRow
from pipeline_lib.modeling.adaptation import Adaptation
from pipeline_lib.modeling.backbone import Backbone, DecodingState
from pipeline_lib.modeling.close_calls import CloseCalls
from pipeline_lib.modeling.kernels import upload

Choice = Callable[[np.ndarray, Tensor, Tensor], Tensor]
"""Picks each row's next token from its place among all rows, the tokens it has written, and its logits."""

_TOKENS_BETWEEN_CHECKS = 4
_LONGEST_DRAFT = 16  # a longer answer nearly always holds a close call
_LEAST_DRAFTED_TOKENS = 2048  # on fewer, the trial and the checks cost what the drafts save
_TRIAL_ROWS = 8
_MOST_REDONE = 0.45  # a draft saves about this share of a row's time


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
    `usual_tokens` is the longest answer that is expected, which sizes the batches.
    """
    if not rows:
        return []
    expected = usual_tokens if choose is greedy else max_tokens
    writer = _Writer(rows, adapt, [end_token, *backbone.end_tokens], usual_tokens, expected, {})
    is_short = choose is greedy and 1 < usual_tokens <= _LONGEST_DRAFT
    own_tokens = sum(len(row.source) - row.text_start for row in rows)
    is_much = len(rows) >= 2 * _TRIAL_ROWS and own_tokens >= _LEAST_DRAFTED_TOKENS
    if backbone.drafts_in_bf16 and is_short and is_much:
        _draft_and_check(writer, backbone, max_tokens)
    else:
        writer.write(backbone, range(len(rows)), max_tokens, choose)
    return [writer.answers[index] for index in range(len(rows))]


@dataclass
class _Writer:
    rows: Sequence[TokenRow]
    adapt: Callable[[Sequence[TokenRow]], Sequence[Adaptation]]
    ends: list[int]
    usual_tokens: int
    expected_tokens: int
    answers: dict[int, list[int]]

    def batches(self, backbone: Backbone, members: Sequence[int]) -> Iterator[list[int]]:
        rows = [self.rows[index] for index in members]
        for batch in backbone.answer_batches(rows, self.adapt(rows[:1]), self.expected_tokens) if rows else ():
            yield [members[index] for index in batch]

    def write(self, backbone: Backbone, members: Sequence[int], max_tokens: int, choose: Choice) -> None:
        for batch in self.batches(backbone, members):
            part = [self.rows[index] for index in batch]
            decodings = [backbone.forward(part, adaptation) for adaptation in self.adapt(part)]
            written = _write(decodings, np.array(batch), self.ends, max_tokens, self.usual_tokens, choose)
            self.answers.update(zip(batch, written, strict=True))
            del decodings  # or two batches' caches would stand side by side


def _draft_and_check(writer: _Writer, backbone: Backbone, max_tokens: int) -> None:
    """Answer with bf16 products, and again in fp32 where that was a close call or ran on beyond the usual length.

    Drafting starts with a few short rows, and ends as soon as too many rows have to be answered twice.
    """
    rows, rounding, limit = writer.rows, backbone.with_bf16_products(), min(max_tokens, writer.usual_tokens + 1)
    calls, drafted, doubtful = CloseCalls(len(rows), writer.ends), 0, 0
    order = sorted(range(len(rows)), key=lambda index: len(rows[index].source))
    for batch in chain([order[:_TRIAL_ROWS]], writer.batches(backbone, order[_TRIAL_ROWS:])):
        writer.write(rounding, batch, limit, calls.draft)
        unended = [index for index in batch if len(writer.answers[index]) == limit < max_tokens]
        calls.forget(unended)
        for index in unended:
            del writer.answers[index]
        drafted, doubtful = drafted + len(batch), doubtful + len(unended) + sum(calls.gaps[batch] < calls.margin)
        if doubtful > _MOST_REDONE * drafted:
            break
    members = [index for index in order if index not in writer.answers] + calls.take_doubtful()
    while members:
        writer.write(backbone, members, max_tokens, calls.check)
        members = calls.take_doubtful()


def _write(
    decodings: list[DecodingState], rows: np.ndarray, ends: list[int], max_tokens: int, usual: int, choose: Choice
) -> list[list[int]]:
    logits = decodings[0].logits
    device, active = logits.device, np.arange(len(logits))
    answers = np.full((len(logits), max_tokens + 1), ends[0])
    written = torch.empty((len(logits), 0), dtype=torch.long, device=device)
    # Asking a GPU whether rows have ended makes it wait, so that is done seldom, and not before a label can be whole.
    first_check, idle = min(usual, 2 * _TOKENS_BETWEEN_CHECKS), 0
    for count in range(1, max_tokens + 1):
        tokens = choose(rows[active], written, _mean_logits(decodings))
        written = torch.cat([written, tokens[:, None]], dim=1)
        is_due = count >= first_check and (count - first_check) % _TOKENS_BETWEEN_CHECKS == 0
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
