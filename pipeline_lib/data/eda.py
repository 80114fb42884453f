"""The four operations of easy data augmentation (Wei and Zou, 2019), on the words of one field."""

import re
import string
from collections.abc import Callable, Sequence
from random import Random

_STOP_WORDS = """
    a about above after again against all am an and any are as at be because been before being below between both but
    by can did do does doing don down during each few for from further had has have having he her here hers herself him
    himself his how i if in into is it its itself just me more most my myself no nor not now of off on once only or
    other our ours ourselves out over own s same she should so some such t than that the their theirs them themselves
    then there these they this those through to too under until up very was we were what when where which while who
    whom why will with you your yours yourself yourselves
"""
STOP_WORDS = frozenset(_STOP_WORDS.split())
_INSERT_TRIES = 10


def bare(word: str) -> str:
    """The form in which a word is looked up."""
    return word.strip(string.punctuation).lower()


class Passage:
    """A field's words and the white space between them. Each operation returns a noisy copy of the text."""

    def __init__(
        self, text: str, rate: float, synonyms: Callable[[str], Sequence[str]], is_protected: Callable[[str], bool]
    ) -> None:
        pieces = re.split(r"(\S+)", text)
        self.gaps, self.words = pieces[::2], pieces[1::2]
        self.free = [index for index, word in enumerate(self.words) if not is_protected(word)]
        self.forms = [bare(word) for word in self.words]
        self.rate, self.synonyms = rate, synonyms
        self.changes = max(1, int(rate * len(self.words))) if rate and self.free else 0

    def replace(self, random: Random) -> str:
        candidates = sorted({self.forms[index] for index in self.free} - STOP_WORDS)
        random.shuffle(candidates)
        chosen: dict[str, str] = {}
        for form in candidates:
            if len(chosen) == self.changes:
                break
            if synonyms := self.synonyms(form):
                chosen[form] = random.choice(synonyms)
        words = list(self.words)
        for index in self.free:
            if synonym := chosen.get(self.forms[index]):
                words[index] = words[index].replace(words[index].strip(string.punctuation), synonym)
        return self._join(words)

    def insert(self, random: Random) -> str:
        words = list(self.words)
        for _ in range(self.changes):
            tried = (self.synonyms(self.forms[random.choice(self.free)]) for _ in range(_INSERT_TRIES))
            if synonyms := next(filter(None, tried), None):
                synonym, place = random.choice(synonyms), random.randrange(len(self.free) + 1)
                if place < len(self.free):
                    words[self.free[place]] = f"{synonym} {words[self.free[place]]}"
                else:
                    words[-1] = f"{words[-1]} {synonym}"
        return self._join(words)

    def swap(self, random: Random) -> str:
        words = list(self.words)
        for _ in range(self.changes if len(self.free) > 1 else 0):
            first, second = random.sample(self.free, 2)
            words[first], words[second] = words[second], words[first]
        return self._join(words)

    def delete(self, random: Random) -> str:
        dropped = {index for index in self.free if random.random() < self.rate}
        if dropped and len(dropped) == len(self.words):
            dropped.remove(random.choice(self.free))
        return self._join(["" if index in dropped else word for index, word in enumerate(self.words)])

    def _join(self, words: list[str]) -> str:
        """A deleted word takes the space beside it along, but never a line break."""
        pieces, gap, started = [self.gaps[0]], "", False
        for word, after in zip(words, [*self.gaps[1:-1], ""], strict=False):
            if word:
                pieces += [gap, word]
                gap, started = after, True
            elif "\n" in after:
                gap = gap + after if "\n" in gap else after
            elif not (after or "\n" in gap):
                gap = ""
        return "".join([*pieces, gap, self.gaps[-1] if started else ""])


OPERATIONS = (Passage.replace, Passage.insert, Passage.swap, Passage.delete)
