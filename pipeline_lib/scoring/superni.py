"""SuperNI's metrics, with the figures that SAPT's code gives. They see only the letters a to z and digits."""

import string
from functools import cache, lru_cache
from typing import Any

from pipeline_lib.scoring.any_script import f_measure

_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)


def rouge_l(answer: str, reference: str) -> float:
    return f_measure("rougeL", _stems, answer, reference)


def exact_match(answer: str, reference: str) -> float:
    given, wanted = (text.lower().translate(_WITHOUT_PUNCTUATION).split() for text in (answer, reference))
    return given == wanted


def _stems(text: str) -> list[str]:
    return [stem for word in text.split() for stem in _stems_of_word(word)]


@lru_cache(100_000)  # stemming takes most of the time
def _stems_of_word(word: str) -> list[str]:
    return _tokenizer().tokenize(word)


@cache
def _tokenizer() -> Any:
    from rouge_score.tokenizers import DefaultTokenizer

    return DefaultTokenizer(use_stemmer=True)
