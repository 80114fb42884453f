"""Derives a task from WordNet's definitions and the categories that its lexicographers gave them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from random import Random

from pipeline_lib.data.examples import Example, ExampleSet
from pipeline_lib.data.wordnet import PARTS_OF_SPEECH, read_records
from pipeline_lib.errors import UserError
from pipeline_lib.spec.identity import digest, stream_seed
from pipeline_lib.spec.records import Origin
from pipeline_lib.spec.shipped_tasks import GlossTask
from pipeline_lib.spec.task import Task, TextField, prompt_header

# In the order of their numbers. Some distributions, such as Debian's, lack the file that lists them.
_NOUN_FILES = """
    Tops act animal artifact attribute body cognition communication event feeling food group location motive object
    person phenomenon plant possession process quantity relation shape state substance time
"""
_VERB_FILES = """
    body change cognition communication competition consumption contact creation emotion motion perception possession
    social stative weather
"""
LEXICOGRAPHER_FILES = (
    *("adj.all", "adj.pert", "adv.all"),
    *(f"noun.{kind}" for kind in _NOUN_FILES.split()),
    *(f"verb.{kind}" for kind in _VERB_FILES.split()),
    "adj.ppl",
)
_MIN_WORDS = 4
_TOPIC = re.compile(r" ;c (\d{8}) n ")
# A remark such as "(law)" would give the label away.
_REMARK = re.compile(r"\([^()]*\)")


def read_glosses(name: str, definition: GlossTask, part: str, wordnet: str | None) -> ExampleSet:
    labels = tuple(definition.classes)
    task = Task(
        name=name,
        header=prompt_header("WordNet", name, definition.instruction, labels),
        labels=labels,
        fields=(TextField(name="definition", before="Definition: "),),
    )
    labels_of: dict[str, set[str]] = defaultdict(set)
    for text, label in _labelled_definitions(definition, wordnet):
        labels_of[text].add(label)
    rows = []
    for label in labels:
        texts = sorted((text for text, found in labels_of.items() if found == {label}), key=digest)
        test, needed = definition.test_rows, definition.test_rows + definition.train_rows
        if len(texts) < needed:
            raise UserError(f"task {name!r}: WordNet has {len(texts)} definitions for {label!r}, not {needed}")
        rows += [(task.text([text]), label) for text in (texts[:test] if part == "test" else texts[test:needed])]
    Random(stream_seed(0, name, part)).shuffle(rows)
    return ExampleSet(task, Origin(content_id=digest(rows)), [Example(index, *row) for index, row in enumerate(rows)])


def _labelled_definitions(definition: GlossTask, wordnet: str | None) -> Iterator[tuple[str, str]]:
    """A sense with a subject field is filed under that alone, so tasks with different categories share no sense."""
    label_of = {category: label for label, categories in definition.classes.items() for category in categories}
    records = {part: read_records(wordnet, f"data.{part}") for part in PARTS_OF_SPEECH.values()}
    nouns = {record[:8]: record for record in records["noun"]}
    for record in (record for part in records.values() for record in part):
        topics = [f"topic:{nouns[offset].split()[4]}" for offset in _TOPIC.findall(record)]
        for category in topics or [LEXICOGRAPHER_FILES[int(record[9:11])]]:
            if category in label_of:
                gloss = record.partition("|")[2].partition('"')[0]
                words = _REMARK.sub("", gloss).strip(" ;:").split()
                if len(words) >= _MIN_WORDS:
                    yield " ".join(words), label_of[category]
