"""What can be done for the earlier labels of a growing set, knowing only their names."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipeline_lib.data.tokenization import PromptTokenizer, TokenRow
    from pipeline_lib.methods.base import Term
    from pipeline_lib.spec.task import Task

_Tokens = tuple[int, ...]


def in_words(label: str) -> str:
    """`card_arrival` and `CardArrival` as a text would have them."""
    return re.sub(r"_+|(?<=[a-z])(?=[A-Z][a-z])", " ", label)


def name_rows(tokenizer: PromptTokenizer, task: Task, labels: Sequence[str]) -> list[TokenRow]:
    """For each label, a row whose text is the label's own name."""
    texts = [task.text([in_words(label).lower()] * len(task.fields)) for label in labels]
    return tokenizer.rows(task, texts, labels)


class EarlierLabels:
    """Cross-entropy pushes down all tokens but the right one, and no row of an earlier label pushes back."""

    def __init__(self, tokenizer: PromptTokenizer, batch: Task, earlier: Iterable[str]) -> None:
        own, others = ([tuple(tokenizer.target(y, batch).tolist()) for y in each] for each in (batch.labels, earlier))
        new, old = _next_tokens(own), _next_tokens(others)
        self.forks = {
            target: [(at, token) for at in range(len(target)) for token in sorted(old[target[:at]] - new[target[:at]])]
            for target in own
        }
        """For each of the batch's labels, the places and tokens at which only earlier labels branch off."""

    def spared_in(self, term: Term) -> Term:
        return replace(term, spared=[self.forks.get(tuple(row.target.tolist()), []) for row in term.rows])


def _next_tokens(targets: Iterable[_Tokens]) -> dict[_Tokens, set[int]]:
    following = defaultdict(set)
    for target in targets:
        for at, token in enumerate(target):
            following[target[:at]].add(token)
    return following
