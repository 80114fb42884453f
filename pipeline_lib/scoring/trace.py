"""TRACE's metrics, with the figures that its own code gives. What would crash that code scores 0."""

import re
import sys
from collections import Counter
from difflib import SequenceMatcher
from functools import cache
from statistics import fmean
from typing import Any

_BARE_LITERALS = {"<NUM_LIT>": "0", "<STR_LIT>": "", "<CHAR_LIT>": ""}
_LITERAL = re.compile(r"<(?:STR|NUM|CHAR)_LIT:(.*?)>", re.DOTALL)
_Grams = Counter[tuple[str, ...]]


def accuracy(answer: str, reference: str) -> float:
    return bool(answer) and answer == reference


def first_character(answer: str, reference: str) -> float:
    return accuracy(answer[:1], reference[:1])


def rouge_l(answer: str, reference: str) -> float:
    from rouge import Rouge

    if not (answer.strip(".") and reference.strip(".")):
        return 0.0
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + len(answer) + len(reference))  # the package recurses once for each word
    try:
        # TRACE passes the two the other way round, which decides ties between common subsequences.
        return Rouge(metrics=["rouge-l"]).get_scores(reference, answer)[0]["rouge-l"]["f"]
    finally:
        sys.setrecursionlimit(limit)


def edit_similarity(answer: str, reference: str) -> float:
    """In whole percent, as fuzzywuzzy gives it on difflib."""
    return round(100 * SequenceMatcher(None, _code(answer), _code(reference)).ratio()) / 100 if answer else 0.0


def sari(answer: str, reference: str, prompt: str) -> float:
    """SARI (Xu et al., 2016) against one reference, in the variant of Hugging Face's `datasets`."""
    texts = [_tokenizer()(text.lower()).split(" ") for text in (prompt, answer, reference)]
    return fmean(_sari_of_grams(*(_grams(words, size) for words in texts)) for size in range(1, 5))


def _code(line: str) -> str:
    for placeholder, value in _BARE_LITERALS.items():
        line = line.replace(placeholder, value)
    return _LITERAL.sub(r"\1", line)


@cache
def _tokenizer() -> Any:
    from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

    return Tokenizer13a()


def _grams(words: list[str], size: int) -> _Grams:
    return Counter(zip(*(words[start:] for start in range(size)), strict=False))


def _sari_of_grams(source: _Grams, answer: _Grams, reference: _Grams) -> float:
    kept, deleted = source & answer, source - answer
    added, to_add = answer.keys() - source.keys(), reference.keys() - source.keys()
    keeping = _f1(_precision(kept & reference, kept), _share((kept & reference).total(), (source & reference).total()))
    adding = _f1(_share(len(added & to_add), len(added)), _share(len(added & to_add), len(to_add)))
    return fmean([keeping, _precision(deleted - reference, deleted), adding])


def _precision(right: _Grams, chosen: _Grams) -> float:
    """Each distinct n-gram weighs the same."""
    return _share(sum(count / chosen[gram] for gram, count in right.items()), len(chosen))


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 1.0


def _f1(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0
