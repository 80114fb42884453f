"""The metrics for users' own tasks. They treat every writing system alike."""

import unicodedata
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

import regex

# Chinese, Japanese, Tibetan, and the scripts of South-East Asia, put no spaces between words.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Tibetan}\p{Line_Break=Complex_Context}"
_TOKEN = regex.compile(
    rf"""(?=[[{_UNSPACED}]&&\w]|\p{{Symbol}})\X   # one character with its marks
    | (?:(?<!\w)-)?\d+(?:[.,:/]\d+)+ | (?<!\w)-\d+  # numbers, which their punctuation changes
    | [\w--[{_UNSPACED}]]+""",
    regex.VERSION1 | regex.VERBOSE,
)
_FINAL_STOPS = regex.compile(r"(?r)[\p{Sentence_Terminal} ]+\Z")


def tokens(text: str) -> list[str]:
    """Words and symbols in lower case. Punctuation counts only in a text that holds nothing else."""
    folded = _folded(text)
    return _TOKEN.findall(folded) or folded.split()


def rouge_l(answer: str, reference: str) -> float:
    return f_measure("rougeL", tokens, answer, reference)


def token_f1(answer: str, reference: str) -> float:
    return f_measure("rouge1", tokens, answer, reference)


def exact_match(answer: str, reference: str) -> float:
    """Other punctuation than a final stop counts, as in `C#` and `1.5`."""
    given, wanted = (_FINAL_STOPS.sub("", text) or text for text in map(_folded, (answer, reference)))
    return bool(given) and given == wanted


def f_measure(kind: str, tokenize: Callable[[str], list[str]], answer: str, reference: str) -> float:
    """One of rouge-score's measures, on these tokens."""
    return float(_scorer(kind, tokenize).score(reference, answer)[kind].fmeasure)


@cache
def _scorer(kind: str, tokenize: Callable[[str], list[str]]) -> Any:
    from rouge_score.rouge_scorer import RougeScorer  # it loads NLTK, which takes a second

    return RougeScorer([kind], tokenizer=SimpleNamespace(tokenize=tokenize))


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
