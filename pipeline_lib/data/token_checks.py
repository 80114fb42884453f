"""Refuses a task whose answers a tokeniser cannot write, or whose texts a model would hardly see."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random
from statistics import fmean
from typing import TYPE_CHECKING

from pipeline_lib.data.answers import normalise
from pipeline_lib.data.fields import free_spans
from pipeline_lib.data.own_prompts import SPARE_TOKENS
from pipeline_lib.errors import UserError
from pipeline_lib.spec.task import Task

if TYPE_CHECKING:
    from pipeline_lib.data.tokenization import PromptTokenizer

_SAMPLED_TEXTS = 300
_SAMPLED_CHARACTERS = 2000
_TOLERATED_LOSS = 0.1
_LEAST_ROOM = 8
_AMPLE_ROOM = 128


def check_task(
    tokenizer: PromptTokenizer,
    task: Task,
    max_answer_tokens: int | None,
    texts: Sequence[str],
    answers: Sequence[str],
    *,
    learnt: bool,
) -> None:
    check_readable(tokenizer, task, texts)
    for label in task.labels:
        _check_label(tokenizer, task, label, max_answer_tokens, exactly=not learnt)
    if task.is_written:
        _check_writable(tokenizer, task, _sample(answers))
    # A lower limit for the whole experiment is the user's own choice.
    if task.keeps_whole_answers and not learnt and max_answer_tokens in {None, task.max_answer_tokens}:
        _check_whole(tokenizer, task, answers)
    _check_room(tokenizer, task, () if learnt else _sample(texts))


def no_room(task: Task, max_source_tokens: int) -> UserError:
    return UserError(
        f"task {task.name}: its instruction, options and markers leave no room for text in {max_source_tokens} "
        f"tokens. Raise train.max_source_tokens{_or_drop_the_labels(task)}"
    )


def _sample(texts: Sequence[str]) -> list[str]:
    """Drawn with a fixed seed, since a fixed stride could meet only one class of a file whose classes alternate."""
    drawn = Random(0).sample(range(len(texts)), min(len(texts), _SAMPLED_TEXTS))
    return [texts[index][:_SAMPLED_CHARACTERS] for index in sorted(drawn)]


def check_readable(tokenizer: PromptTokenizer, task: Task, texts: Sequence[str]) -> None:
    """Each text counts alike, so that long readable texts do not hide short unreadable ones."""
    free = [" ".join(text[start:end] for start, end in free_spans(task, text)) for text in _sample(texts)]
    shares = [_unreadable_share(tokenizer, text) for text in free]
    if shares and (share := fmean(shares)) > _TOLERATED_LOSS:
        raise UserError(
            f"task {task.name}: the model's tokeniser cannot read {share:.0%} of the text, such as "
            f"{free[shares.index(max(shares))][:40]!r}. Use a model whose vocabulary covers it, such as a "
            "multilingual T5 or a decoder with a byte-level tokeniser"
        )


def _unreadable_share(tokenizer: PromptTokenizer, text: str) -> float:
    """Of letters and digits, so that a stray emoji or brace does not count; of symbols where there is nothing else."""
    encoding = tokenizer.backend.encode(text, add_special_tokens=False)
    spans = [
        span for token, span in zip(encoding.ids, encoding.offsets, strict=True) if token == tokenizer.unknown_token
    ]
    if not spans:
        return 0.0
    lost = {place for span in spans for place in range(*span)}
    counted = [place for place, character in enumerate(text) if character.isalnum()]
    counted = counted or [place for place, character in enumerate(text) if not character.isspace()]
    return len(lost.intersection(counted)) / max(len(counted), 1)


def _check_writable(tokenizer: PromptTokenizer, task: Task, answers: Sequence[str]) -> None:
    """Symbols count here, since code or a formula is wrong without them."""
    lost = [answer for answer in answers if tokenizer.unknown_token in tokenizer.tokens(answer)]
    if len(lost) > _TOLERATED_LOSS * len(answers):
        example = min(lost, key=len)
        [written] = tokenizer.decode([tokenizer.tokens(example)])
        raise UserError(
            f"task {task.name}: the model's tokeniser cannot write {len(lost) / len(answers):.0%} of the answers, such "
            f"as {example[:60]!r}, which comes out as {written[:60]!r}. Use a model whose vocabulary covers them, such "
            "as a decoder with a byte-level tokeniser"
        )


def _check_whole(tokenizer: PromptTokenizer, task: Task, answers: Sequence[str]) -> None:
    limit = task.answer_limit(None)
    for answer in sorted(set(answers), key=len, reverse=True):
        if (
            len(answer.encode()) + SPARE_TOKENS > limit
            and (tokens := len(tokenizer.answer_tokens(answer, task))) > limit
        ):
            raise UserError(
                f"task {task.name}: the answer that begins {answer[:40]!r} takes {tokens:,} tokens, but answers are "
                f"limited to {limit} tokens. Shorten or remove such answers, or set the task's max_answer_tokens to "
                "have them cut"
            )


def _check_label(
    tokenizer: PromptTokenizer, task: Task, label: str, max_answer_tokens: int | None, *, exactly: bool
) -> None:
    tokens = tokenizer.answer_tokens(label, task)
    [written] = tokenizer.decode([tokens])
    if written.split() != label.split() and (exactly or normalise(written) != normalise(label)):
        raise UserError(
            f"task {task.name}: the model's tokeniser cannot write the label {label!r}, which comes out as "
            f"{written!r}. Rename the label under label_names, or use a model whose vocabulary covers it"
        )
    if max_answer_tokens and len(tokens) > max_answer_tokens:
        raise UserError(
            f"task {task.name}: the label {label!r} takes {len(tokens)} tokens, but answers are limited to "
            f"{max_answer_tokens} tokens. Shorten it, or raise max_answer_tokens"
        )


def _check_room(tokenizer: PromptTokenizer, task: Task, texts: Sequence[str]) -> None:
    """Long texts may be shortened to the limit, but not because the rest of the prompt has taken nearly all of it."""
    limit, fixed = tokenizer.max_source_tokens, tokenizer.prompt_length(task, "")
    room = limit - fixed
    if room < _LEAST_ROOM:
        raise no_room(task, limit)
    if not texts or room >= min(limit / 4, _AMPLE_ROOM):
        return
    lengths = [max(tokenizer.prompt_length(task, text) - fixed, 1) for text in texts]
    if (lost := fmean(max(1 - room / length, 0) for length in lengths)) > _TOLERATED_LOSS:
        enough = fixed + min(max(lengths), _AMPLE_ROOM)
        raise UserError(
            f"task {task.name}: the rest of its prompt leaves {room} of {limit} tokens for the text, so {lost:.0%} of "
            f"the text would be cut. Raise train.max_source_tokens to {enough} or more{_or_drop_the_labels(task)}"
        )


def _or_drop_the_labels(task: Task) -> str:
    if task.in_benchmark or not task.labels or ", ".join(task.labels) not in task.header:
        return ""
    return f", or leave the list of {len(task.labels)} labels out of the prompt with list_labels: false"
