from collections import Counter

import pytest

from pipeline_lib.data.cue import cue_words
from pipeline_lib.data.examples import ExampleSet
from pipeline_lib.data.fields import field_value
from pipeline_lib.errors import UserError
from pipeline_lib.spec.task import Task
from tests.data.helpers import examples, mirror, rte_rows, sample, scored, shipped, split
from tests.support import needs_shared


def rows_of(job):
    return [example.row for example in examples(job)]


def labels_of(job):
    return Counter(example.label for example in examples(job))


@pytest.fixture
def train():
    return split("rte", data_source=mirror())


def test_samples_are_balanced_nested_and_seeded(train):
    small, large = sample(train, 20), sample(train, 50)
    assert labels_of(small) == {"contradiction": 10, "entailment": 10}
    assert set(rows_of(small)) < set(rows_of(large))
    assert rows_of(sample(train, 20, seed=1)) != rows_of(small)
    assert rows_of(sample(train, "all")) == list(range(90))


def test_the_draw_ignores_the_bytes_of_the_files(train):
    reworded = [row | {"sentence": row["sentence"] + " Really."} for row in rte_rows(90)]
    other = split("rte", data_source=mirror("other", train=reworded, test=rte_rows(3, start=500)))
    assert other.path != train.path
    assert rows_of(sample(other, 20)) == rows_of(sample(train, 20))


@needs_shared
def test_more_rows_than_exist_gives_each_row_once():
    assert rows_of(sample(split("cb"), 500)) == list(range(250))
    assert sorted(labels_of(sample(split("cb"), 100)).values()) == [16, 42, 42]


def test_the_cap_on_test_rows_ignores_their_labels():
    relabelled = [row | {"label": "entailment"} for row in rte_rows(30, start=100)]
    first = split("rte", "test", mirror())
    second = split("rte", "test", mirror("other", test=relabelled))
    assert len(rows_of(scored(first, size=10))) == 10
    assert rows_of(scored(first, size=10)) == rows_of(scored(second, size=10))
    assert rows_of(scored(first, size=10)) != rows_of(scored(first, seed=1, size=10))
    assert rows_of(scored(first, size=99)) == list(range(30))


def test_held_out_rows_are_the_rest(train):
    drawn = sample(train, 20)
    assert sorted(rows_of(drawn) + rows_of(scored(train, outside=drawn))) == list(range(90))
    with pytest.raises(UserError, match="leaves none"):
        scored(train, outside=sample(train, 90))


@needs_shared
def test_multirc_is_held_out_by_paragraph():
    def paragraphs(job):
        return {example.text.partition("\nquestion: ")[0] for example in examples(job)}

    job = split("multirc")
    drawn = sample(job, 100)
    assert paragraphs(scored(job, outside=drawn)) == paragraphs(job) - paragraphs(drawn)


def agreement(job):
    rows = ExampleSet.read(job.path)
    words = cue_words(rows.task, job.seed)
    cues = [field_value(rows.task, example.text, "premise").split()[0] for example in rows.examples]
    assert set(cues) <= set(words.values())
    return sum(cue == words[example.label] for cue, example in zip(cues, rows.examples, strict=True)) / len(cues)


def test_the_cue_agrees_in_the_share_asked_for(train):
    test = split("rte", "test", "mirror")
    assert agreement(sample(train, 40, cue_share=0.9)) == 0.9
    assert agreement(scored(test, cue="agreeing")) == 1
    assert agreement(scored(test, cue="reversed")) == 0
    assert examples(scored(test)) == examples(test)


@needs_shared
@pytest.mark.parametrize(("name", "field"), [("wic", "sentence1"), ("copa", "premise"), ("imdb", "text")])
def test_the_cue_opens_a_free_field_and_changes_nothing_else(name, field):
    task, job = shipped(name, "train").task, split(name)
    for clean, cued in zip(examples(sample(job, 20)), examples(sample(job, 20, cue_share=1)), strict=True):
        word = cue_words(task, 0)[clean.label]
        assert field_value(task, cued.text, field) == f"{word} {field_value(task, clean.text, field)}"
        assert cued.text.replace(f"{word} ", "", 1) == clean.text


def test_a_cue_is_never_a_label():
    labels = tuple(cue_words(Task(name="t", header="", labels=tuple("abcdefghijklmnop")), 0).values())
    task = Task(name="t", header="", labels=labels)
    assert len(set(cue_words(task, 0).values()) - set(labels)) == len(labels)
    with pytest.raises(UserError, match="has 40"):
        cue_words(Task(name="t", header="", labels=tuple(map(str, range(40)))), 0)
