"""The revisions of the code that is no method's. Raise one when a change alters that step's results.

All that rests on the step then gets a new name and is made again. A method's revision is in its class, and that of the
training loop is `Declaration.revision`.
"""

REVISIONS = {
    "benchmark": 1,  # reading the benchmark's files, and its prompts
    "glosses": 1,  # the tasks made from WordNet
    "own": 1,  # reading users' files, and holding rows out
    "sampling": 1,
    "cue": 1,
    "noise": 1,
    "noise beside a cue": 2,
    "scored rows": 1,
    "scoring": 1,  # writing answers, and comparing them with labels
    "ranking": 1,
}
_HOSTS = """
    ella epi gainlora inclora inflora lfpt5 multitask nlora olora pertask progprompt prototypes sapt seqlora slao
    zeroshot
"""
SHIPPED_METHODS = frozenset([*_HOSTS.split(), "cgcl", "da", "recall", "replay", "scale"])
"""These are identified by their revisions, and every other method by its source."""


def revised(*steps: str) -> list[str]:
    """The part that these steps add to an identity, which is nothing at their first revision."""
    return [f"{step} {REVISIONS[step]}" for step in steps if REVISIONS[step] > 1]
