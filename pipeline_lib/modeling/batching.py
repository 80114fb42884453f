"""Groups rows under a budget of tokens."""

from collections.abc import Iterator, Sequence

import numpy as np

from pipeline_lib.data.tokenization import TokenRow


def consecutive(sizes: Sequence[int], budget: int, *, padded: bool = False) -> Iterator[slice]:
    """Stretches that fit the budget, or else hold one entry. If `padded`, all in a stretch count as its largest."""
    start = total = largest = 0
    for index, size in enumerate(sizes):
        total, largest = total + size, max(largest, size)
        if index > start and ((index + 1 - start) * largest if padded else total) > budget:
            yield slice(start, index)
            start, total, largest = index, size, size
    if len(sizes):
        yield slice(start, len(sizes))


def common_start(sequences: Sequence[np.ndarray]) -> int:
    """How many first tokens they all share."""
    shortest = min(map(len, sequences))
    is_shared = (np.stack([tokens[:shortest] for tokens in sequences]) == sequences[0][:shortest]).all(axis=0)
    return int(is_shared.cumprod().sum())


def longest_first(
    rows: Sequence[TokenRow], extra_tokens: int, budget: int, *, padded: bool = False
) -> Iterator[list[int]]:
    """Each batch's indices. The longest rows come first, so that a lack of memory shows at once."""
    order = sorted(range(len(rows)), key=lambda index: -len(rows[index].source))
    sizes = [len(rows[index].source) + len(rows[index].target) + extra_tokens for index in order]
    return (order[stretch] for stretch in consecutive(sizes, budget, padded=padded))
