"""Writes noisy copies beside each clean training text."""

import re
from collections.abc import Callable
from dataclasses import replace
from random import Random

from pipeline_lib.data.answers import normalise
from pipeline_lib.data.cue import spans_beside_cue
from pipeline_lib.data.eda import OPERATIONS, Passage
from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.data.fields import field_value, free_spans
from pipeline_lib.data.thesaurus import Thesaurus
from pipeline_lib.spec.data_jobs import Noise, NoisySample
from pipeline_lib.spec.identity import stream_seed
from pipeline_lib.spec.task import Task

_SPEAKER = re.compile(r"[A-Z]:")
# A number, a heading such as "Question:", a choice such as "B." or "(B)bank", or a marker such as "<EOL>".
_FIGURE_OR_MARKER = re.compile(r"\d|[:：]$|^\(?[A-Z][.)]|<[A-Z_]+[:>]")


def augment_sample(job: NoisySample) -> None:
    sample = job.sample
    rows, has_cue = ExampleSet.read(sample.path), sample.cue_share is not None
    with_noise(rows, job.noise, sample.seed, sample.split.wordnet, has_cue=has_cue).write(job.path)


def with_noise(rows: ExampleSet, noise: Noise, seed: int, wordnet: str | None, *, has_cue: bool = False) -> ExampleSet:
    thesaurus, examples = Thesaurus(wordnet), []
    for example in rows.examples:
        # A stream for each row, so that it has the same copies in a sample of any size.
        random = Random(stream_seed(seed, rows.task.name, "input noise", example.row))
        answer = example.label if rows.task.is_written else None
        copies = noisy_copies(rows.task, example.text, noise, thesaurus, random, has_cue=has_cue, answer=answer)
        examples.append(replace(example, noisy=copies))
    return replace(rows, examples=examples)


def noisy_copies(
    task: Task,
    text: str,
    noise: Noise,
    thesaurus: Thesaurus,
    random: Random,
    *,
    has_cue: bool = False,
    answer: str | None = None,
) -> tuple[str, ...]:
    """Each copy applies one operation to every free field. No operation sees a planted cue.

    The words on which a written `answer` may rest stay as they are, so that it is still the right one.
    """
    keyword = field_value(task, text, task.keyword).lower() if task.keyword else ""
    spans = spans_beside_cue(task, text) if has_cue else free_spans(task, text)
    passages = []
    for field in (text[start:end] for start, end in spans):
        stays = _protection(field, keyword, thesaurus) if answer is None else _grounds_of(answer)
        passages.append(Passage(field, noise.rate, thesaurus.synonyms, stays))
    operations = list(OPERATIONS) * (noise.copies // len(OPERATIONS) + 1)
    random.shuffle(operations)
    copies = []
    for operation in operations[: noise.copies]:
        pieces, done = [], 0
        for (start, end), passage in zip(spans, passages, strict=True):
            pieces += [text[done:start], operation(passage, random)]
            done = end
        copies.append("".join(pieces) + text[done:])
    return tuple(copies)


def _grounds_of(answer: str) -> Callable[[str], bool]:
    words = set(normalise(answer).split())
    return lambda word: normalise(word) in words or bool(_FIGURE_OR_MARKER.search(word))


def _protection(field: str, keyword: str, thesaurus: Thesaurus) -> Callable[[str], bool]:
    """Which words of a field stay: a dialogue's speakers, and every form of the keyword."""

    def is_keyword(word: str) -> bool:
        parts = re.findall(r"[a-z]+", word.lower())
        return keyword in word.lower() or any(keyword in thesaurus.base_forms(part) for part in parts)

    if keyword and not any(map(is_keyword, field.split())):
        # The keyword is there in a form that WordNet does not know, so it could be any of the words.
        return lambda word: True
    return lambda word: bool(_SPEAKER.fullmatch(word) or (keyword and is_keyword(word)))
