"""Finds the likeliest labels by branch and bound on the trie of their tokens.

No label is likelier than its beginning, so a beginning that is less likely than the labels already found is never
followed. A decoding state can only go forward, and so the search has to guess what to drop before any label is
finished. Where the guess proves too bold, the row is read again. The result is that of scoring every label.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch

from pipeline_lib.data.tokenization import TokenRow
from pipeline_lib.modeling.adaptation import Adaptation
from pipeline_lib.modeling.backbone import Backbone, DecodingState
from pipeline_lib.modeling.kernels import upload

Ranking = list[tuple[int, float]]
"""Labels with their log-probabilities, best first."""

_MARGIN = 0.75
"""At first a beginning is dropped if its log-probability is so far behind. It affects only the cost."""
_BRANCHES = 8
"""So many branches are followed at once for each row of a batch, on average."""


class LabelTrie:
    def __init__(self, targets: Sequence[np.ndarray]) -> None:
        """Each label's tokens, with the end token."""
        self.lengths = np.array([len(target) for target in targets])
        self.tokens = np.zeros((len(targets), self.lengths.max()), np.int64)
        self.nodes = np.zeros((len(targets), self.lengths.max() + 1), np.int64)
        """For each label and depth, the first label that has the same tokens up to there."""
        firsts: dict[bytes, int] = {}
        for label, target in enumerate(targets):
            self.tokens[label, : len(target)] = target
            for depth in range(1, len(target) + 1):
                self.nodes[label, depth] = firsts.setdefault(self.tokens[label, :depth].tobytes(), label)


@torch.no_grad()
def rank_labels(
    backbone: Backbone,
    rows: Sequence[TokenRow],
    adapt: Callable[[Sequence[TokenRow]], Sequence[Adaptation]],
    trie: LabelTrie,
    top: int,
) -> list[Ranking]:
    """`adapt` gives the adaptation of some rows; if it gives several, each token's probabilities are averaged."""
    search = _Search(trie, len(rows), min(top, len(trie.lengths)))
    draws, depth, guesses = list(adapt(rows[:1])), int(trie.lengths.max()), True
    while len(unsettled := search.unsettled()):
        # A row counts as several in a batch, but as fewer where its branches share one copy of the prompt.
        branches = _BRANCHES if guesses and top == 1 else 2 * _BRANCHES
        copies = branches // (4 if backbone.is_packed else 2)
        for batch in backbone.answer_batches([rows[index] for index in unsettled], draws * copies, depth):
            members = unsettled[batch]
            part = [rows[index] for index in members]
            decodings = [backbone.forward(part, adaptation) for adaptation in adapt(part)]
            search.descend(members, decodings, branches * len(part), guesses=guesses)
            del decodings  # or two batches' caches would stand side by side
        guesses = False
    return search.best()


class _Search:
    def __init__(self, trie: LabelTrie, rows: int, top: int) -> None:
        self.trie, self.top = trie, top
        self.known = np.zeros((rows, len(trie.lengths)), np.int16)
        """How many of each label's tokens have been scored."""
        self.bounds = np.zeros(self.known.shape, np.float32)
        """The log-probability of those tokens, which that of the label cannot exceed."""

    def unsettled(self) -> np.ndarray:
        """The rows in which an unfinished label may still be among the best."""
        finished = self.known == self.trie.lengths
        return np.flatnonzero((~finished & (self.bounds > self._last_of_top(self.bounds, finished))).any(1))

    def best(self) -> list[Ranking]:
        scores = np.where(self.known == self.trie.lengths, self.bounds, -np.inf)
        labels = np.argsort(-scores, axis=1, kind="stable")[:, : self.top]
        return [
            list(zip(own.tolist(), row[own].tolist(), strict=True)) for own, row in zip(labels, scores, strict=True)
        ]

    def descend(self, rows: np.ndarray, decodings: list[DecodingState], width: int, *, guesses: bool) -> None:
        """Go down the trie once, from decodings that have read these rows, on at most `width` branches in all."""
        trie, known, bounds, device = self.trie, self.known[rows], self.bounds[rows], decodings[0].logits.device
        # For each label that is followed, the row of the decodings that has read its beginning.
        branch = np.broadcast_to(np.arange(len(rows))[:, None], known.shape)
        for depth in range(trie.tokens.shape[1]):
            row, label = np.nonzero((branch >= 0) & (known == depth))
            bounds[row, label] += _log_probs(decodings, branch[row, label], trie.tokens[label, depth])
            known[row, label] += 1
            row, label = self._promising(known, bounds, branch >= 0, guesses=guesses)
            if not len(row):
                break
            nodes = row * known.shape[1] + trie.nodes[label, depth + 1]
            _, first, node_of = np.unique(nodes, return_index=True, return_inverse=True)
            kept, parents = np.sort(np.argsort(first)[:width]), branch[row[first], label[first]]
            places = np.full(len(first), -1)
            places[kept] = np.arange(len(kept))
            branch = np.full(known.shape, -1)
            branch[row, label] = places[node_of]
            for decoding in decodings:
                if not np.array_equal(parents[kept], np.arange(len(decoding.logits))):
                    decoding.keep(upload(parents[kept], device))
                decoding.advance(upload(trie.tokens[label[first[kept]], depth], device))
        self.known[rows], self.bounds[rows] = known, bounds

    def _promising(
        self, known: np.ndarray, bounds: np.ndarray, followed: np.ndarray, *, guesses: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows and labels that are worth another token: first each row's best, then those nearest to it."""
        finished = known == self.trie.lengths
        going = followed & ~finished
        floor = self._last_of_top(bounds, finished)
        best = np.where(going, bounds, -np.inf).max(1, keepdims=True)
        if guesses:
            labels = np.arange(known.shape[1])
            distinct = finished | (going & (self.trie.nodes[labels, known] == labels))
            # A model that has been unsure so far will also lose more on the tokens to come.
            floor = np.maximum(floor, self._last_of_top(bounds, distinct) + best - _MARGIN)
        row, label = np.nonzero(going & (bounds > floor))
        order = np.argsort(best[row, 0] - bounds[row, label], kind="stable")
        return row[order], label[order]

    def _last_of_top(self, bounds: np.ndarray, among: np.ndarray) -> np.ndarray:
        return np.partition(np.where(among, bounds, -np.inf), -self.top, axis=1)[:, [-self.top]]


def _log_probs(decodings: list[DecodingState], branches: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    device = decodings[0].logits.device
    at = upload(branches, device), upload(tokens, device)
    each = torch.stack([decoding.logits.log_softmax(-1, dtype=torch.float32)[at] for decoding in decodings])
    return (each.logsumexp(0) - math.log(len(decodings))).cpu().numpy()
