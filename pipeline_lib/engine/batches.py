"""The order in which training examples are met."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, count, islice

import numpy as np

from pipeline_lib.methods.base import Item


def batches(items: Sequence[Item], size: int, seed: int) -> Iterator[list[Item]]:
    """Endless full batches. Each pass is shuffled anew, and reads the next of an example's clean and noisy texts."""
    generator = np.random.default_rng(seed)
    stream = chain.from_iterable(
        (_copy(items[index], number) for index in generator.permutation(len(items))) for number in count()
    )
    while True:
        yield list(islice(stream, size))


def _copy(item: Item, number: int) -> Item:
    texts = (item.example.text, *item.example.noisy)
    return replace(item, example=replace(item.example, text=texts[number % len(texts)])) if len(texts) > 1 else item
