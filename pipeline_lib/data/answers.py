"""When an answer counts as its label."""

import string

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def normalise(answer: str) -> str:
    """Lower case, no punctuation, single spaces. Articles stay: `A` is a label of COPA."""
    return " ".join(answer.lower().translate(_NO_PUNCTUATION).split())
