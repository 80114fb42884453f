"""Plants a spurious feature: a word that predicts the label and has nothing to do with the task."""

from dataclasses import replace
from random import Random

from pipeline_lib.data.answers import normalise
from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.data.fields import free_spans
from pipeline_lib.errors import UserError
from pipeline_lib.spec.identity import stream_seed
from pipeline_lib.spec.task import Task

_COLOURS = """
    amber azure beige bronze brown burgundy cobalt copper crimson cyan fuchsia gray indigo ivory khaki magenta
    maroon mauve ochre pink purple russet scarlet sepia silver tan taupe teal turquoise umber violet yellow
"""


def cue_words(task: Task, seed: int) -> dict[str, str]:
    """The cue of each label."""
    in_labels = set(normalise(" ".join(task.labels)).split())
    words = [word for word in _COLOURS.split() if word not in in_labels]
    if not 2 <= len(task.labels) <= len(words):
        raise UserError(
            f"cue_share needs 2 to {len(words)} labels, and task {task.name!r} has {len(task.labels)}. Remove "
            "cue_share, or leave the task out"
        )
    chosen = Random(stream_seed(seed, task.name, "cue words")).sample(words, len(task.labels))
    return dict(zip(task.labels, chosen, strict=True))


def plant_cues(rows: ExampleSet, share: float, seed: int, purpose: str) -> ExampleSet:
    """Give `share` of the rows their own label's cue, and the rest another label's.

    The cue opens the first free field. Shortening keeps a field's start and input noise spares the cue, so that
    every method meets it equally often.
    """
    task, count = rows.task, len(rows.examples)
    words = cue_words(task, seed)
    random = Random(stream_seed(seed, task.name, "cue", purpose))
    agreeing = set(random.sample(range(count), round(share * count)))
    examples = []
    for index, example in enumerate(rows.examples):
        others = [label for label in task.labels if label != example.label]
        word = words[example.label if index in agreeing else random.choice(others)]
        start, _ = free_spans(task, example.text)[0]
        examples.append(replace(example, text=f"{example.text[:start]}{word} {example.text[start:]}"))
    return replace(rows, examples=examples)


def spans_beside_cue(task: Task, text: str) -> list[tuple[int, int]]:
    """`free_spans` of a text that `plant_cues` wrote, without the cue and the space after it."""
    (start, end), *others = free_spans(task, text)
    return [(min(text.index(" ", start) + 1, end), end), *others]
