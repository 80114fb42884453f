"""Has a method answer texts."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TypeVar

import torch

from pipeline_lib.data.tokenization import PromptTokenizer, TokenRow
from pipeline_lib.engine.confidence import with_confidences
from pipeline_lib.engine.devices import Devices
from pipeline_lib.errors import UserError
from pipeline_lib.methods.base import Method, State
from pipeline_lib.modeling.adaptation import Adaptation
from pipeline_lib.modeling.generation import generate
from pipeline_lib.modeling.ranking import LabelTrie, rank_labels
from pipeline_lib.spec.task import Task

_ROWS_AT_ONCE = 2048  # enough to fill a GPU, and few enough that memory does not grow with the test set
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Answer:
    text: str
    shortened: bool
    route: int | None
    """The task that the method's router favoured, if it has one."""
    cut_off: bool = False
    """Whether it reached the limit on tokens before it ended."""
    ranking: tuple[tuple[str, float], ...] = ()
    """If labels were ranked, the best ones with their confidences."""

    @property
    def confidence(self) -> float | None:
        return self.ranking[0][1] if self.ranking else None


def answer_texts(
    method: Method,
    task: Task,
    texts: Sequence[str],
    max_tokens: int,
    devices: Devices,
    on_progress: Callable[[int], None] = lambda done: None,
    top: int = 0,
) -> list[Answer]:
    """The greedy answer to each text, or its `top` labels. Processes share the rows, and all get every answer."""
    share = sorted(range(devices.rank, len(texts), devices.ranks), key=lambda index: -len(texts[index]))
    own = [texts[index] for index in share]
    parts = [own[start : start + _ROWS_AT_ONCE] for start in range(0, len(own), _ROWS_AT_ONCE)]
    answers: list[Answer] = []
    for answered in _answer_parts(method, task, parts, max_tokens, top):
        answers += answered
        on_progress(min(len(answers) * devices.ranks, len(texts)))
    found = dict(chain.from_iterable(devices.gather(list(zip(share, answers, strict=True)))))
    return [found[index] for index in range(len(texts))]


def _answer_parts(
    method: Method, task: Task, parts: Sequence[Sequence[str]], max_tokens: int, top: int
) -> Iterator[list[Answer]]:
    if not parts:
        return
    if first := _classified(method, task, parts[0], top):
        yield first
        yield from (_classified(method, task, part, top) for part in parts[1:])
        return
    names = [learnt.name for learnt in method.tasks]
    task_id = names.index(task.name) if method.needs_task_id and task.name in names else None
    targets = [method.tokenizer.target(label, task) for label in task.labels]
    tokenised = _tokenised_ahead(method.tokenizer, task, parts)
    if top:
        trie = LabelTrie(targets)
        for texts, rows in zip(parts, tokenised, strict=True):
            yield _ranked(method, task, texts, rows, trie, top, task_id)
    else:
        usual_tokens = max(map(len, targets), default=max_tokens)
        yield from (answer_rows(method, rows, max_tokens, task_id, usual_tokens, task) for rows in tokenised)


@torch.no_grad()
def _classified(method: Method, task: Task, texts: Sequence[str], top: int) -> list[Answer]:
    """Empty if the method leaves the answers to the language model."""
    if (confidences := method.classify(task, texts)) is None:
        return []
    best = confidences.topk(min(max(top, 1), len(task.labels)))
    rankings = (
        tuple(zip((task.labels[index] for index in indices), values, strict=True))
        for indices, values in zip(best.indices.tolist(), best.values.tolist(), strict=True)
    )
    return [
        Answer(ranking[0][0], shortened, None, ranking=ranking)
        for ranking, shortened in zip(rankings, method.shortened(task, texts), strict=True)
    ]


def _tokenised_ahead(
    tokenizer: PromptTokenizer, task: Task, parts: Sequence[Sequence[str]]
) -> Iterator[list[TokenRow]]:
    """The next rows are made while these are answered, so that a GPU does not wait for them."""
    rows = tokenizer.rows(task, parts[0])
    with ThreadPoolExecutor(1) as worker:
        for part in parts[1:]:
            upcoming = worker.submit(tokenizer.rows, task, part)
            yield rows
            rows = upcoming.result()
    yield rows


@torch.no_grad()
def answer_rows(
    method: Method,
    rows: Sequence[TokenRow],
    max_tokens: int,
    task_id: int | None = None,
    usual_tokens: int = 1,
    task: Task | None = None,
) -> list[Answer]:
    """The greedy answers. `task` only says whether their outer white space counts."""
    write = partial(
        generate, method.model, end_token=method.tokenizer.end_token, max_tokens=max_tokens, usual_tokens=usual_tokens
    )
    written, routes = _routed(method, rows, task_id, write)
    return [
        Answer(text, row.shortened, route, cut_off=len(tokens) == max_tokens)
        for row, tokens, text, route in zip(rows, written, method.tokenizer.decode(written, task), routes, strict=True)
    ]


@torch.no_grad()
def _ranked(
    method: Method,
    task: Task,
    texts: Sequence[str],
    rows: Sequence[TokenRow],
    trie: LabelTrie,
    top: int,
    task_id: int | None,
) -> list[Answer]:
    ranked, routes = _routed(method, rows, task_id, partial(rank_labels, method.model, trie=trie, top=top))
    probabilities = [[(task.labels[label], math.exp(score)) for label, score in own] for own in ranked]
    rankings = with_confidences(method, task, texts, probabilities)
    return [
        Answer(ranking[0][0], row.shortened, route, ranking=ranking)
        for row, ranking, route in zip(rows, rankings, routes, strict=True)
    ]


def _routed(
    method: Method, rows: Sequence[TokenRow], task_id: int | None, decode: Callable[..., list[_Result]]
) -> tuple[list[_Result], Sequence[int | None]]:
    """What `decode` gives for each row under its task's adaptations, and the router's choices.

    Only a method that declares the need is given `task_id`.
    """
    routes = method.route(rows)
    if not method.needs_task_id:
        chosen = routes or [len(method.tasks) - 1] * len(rows)
    elif task_id is None:
        learnt = ", ".join(task.name for task in method.tasks)
        raise UserError(
            f"{method.title} keeps separate weights for each task, so it can answer only the tasks that it has learnt: "
            f"{learnt}"
        )
    else:
        chosen = [task_id] * len(rows)
    states = method.prediction_states()
    found: dict[int, _Result] = {}
    for choice in sorted(set(chosen)):
        members = [index for index, task in enumerate(chosen) if task == choice]
        results = decode([rows[index] for index in members], partial(_adaptations, method, states, choice))
        found.update(zip(members, results, strict=True))
    return [found[index] for index in range(len(rows))], routes or [None] * len(rows)


def _adaptations(method: Method, states: list[State], task: int, rows: Sequence[TokenRow]) -> list[Adaptation]:
    return [method.adapt(state, rows, task) for state in states]
