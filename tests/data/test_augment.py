import os
import re
import subprocess
import sys
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline_lib.data.augment import augment_sample, noisy_copies
from pipeline_lib.data.cue import plant_cues
from pipeline_lib.data.eda import OPERATIONS, STOP_WORDS, Passage
from pipeline_lib.data.examples import Example, ExampleSet
from pipeline_lib.data.fields import field_value
from pipeline_lib.errors import UserError
from pipeline_lib.spec.data_jobs import Noise, NoisySample
from pipeline_lib.spec.records import Origin
from pipeline_lib.spec.shipped_tasks import shipped_task
from pipeline_lib.spec.task import Task
from tests.data.helpers import examples, mirror, sample, shipped, split
from tests.support import needs_shared

NOISE = Noise(rate=0.1, copies=9)
SYNONYMS = {"dog": ("hound",), "big": ("large", "huge"), "in": ("inch",)}
texts = st.lists(st.sampled_from(["dog", "Dog,", "big", "in", "the", "42", "A:", "\n", " "])).map(" ".join)
rates, seeds = st.floats(0.01, 1), st.integers(0, 99).map(Random)


def passage(text, rate=0.1):
    return Passage(text, rate, lambda word: SYNONYMS.get(word, ()), is_protected=lambda word: word == "A:")


def is_subsequence(part, whole):
    words = iter(whole.split())
    return all(word in words for word in part.split())


@given(texts, rates, seeds)
def test_swap_keeps_the_words(text, rate, random):
    assert sorted(passage(text, rate).swap(random).split()) == sorted(text.split())


@given(texts, rates, seeds)
def test_delete_leaves_a_subsequence_that_is_not_empty(text, rate, random):
    noisy = passage(text, rate).delete(random)
    assert is_subsequence(noisy, text) and bool(noisy.split()) == bool(text.split())


def test_delete_removes_words_at_the_rate():
    assert len(passage("word " * 10_000).delete(Random(0)).split()) == pytest.approx(9000, abs=100)


@given(texts, rates, seeds)
def test_insert_only_adds_synonyms(text, rate, random):
    noisy = passage(text, rate).insert(random)
    assert is_subsequence(text, noisy)
    assert set(noisy.split()) - set(text.split()) <= {"hound", "large", "huge", "inch"}


def test_insert_reaches_both_ends():
    assert {passage("dog").insert(Random(seed)) for seed in range(20)} == {"hound dog", "dog hound"}


def test_replace_changes_every_occurrence_and_no_stop_word():
    assert len(STOP_WORDS) == 127
    assert passage('in the "Dog", in  42 dog!', rate=1).replace(Random(0)) == 'in the "hound", in  42 hound!'
    assert sum(map(passage("big dog").replace(Random(0)).count, ("big", "dog"))) == 1


@given(texts, rates, seeds, st.sampled_from(OPERATIONS))
def test_line_breaks_and_protected_words_stay_and_rate_zero_changes_nothing(text, rate, random, operation):
    noisy = operation(passage(text, rate), random)
    assert re.findall("A:|\n", noisy) == re.findall("A:|\n", text)
    assert operation(passage(text, rate=0), random) == text


@pytest.mark.parametrize("text", ["dog", "qqqq", "1234 !!", "日本語"])
def test_a_tiny_text_comes_back_not_empty(thesaurus, text):
    copies = noisy_copies(Task(name="t", header="", labels=()), text, NOISE, thesaurus, Random(0))
    assert len(copies) == 9 and all(copy.strip() for copy in copies)


def test_the_target_word_stays_in_any_inflection(thesaurus):
    task = Task(name="wic", header="", labels=(), fields=shipped_task("wic").fields, keyword="word")
    text = "word: come\nThe big dog came home.\nTrouble is Coming, my friend."
    copies = noisy_copies(task, text, Noise(rate=0.9, copies=40), thesaurus, Random(0))
    assert all(re.fullmatch(r"word: come\n.*\bcame\b.*\n.*\bComing,.*", copy) for copy in copies)
    assert len(set(copies)) > 20


@needs_shared
@pytest.mark.parametrize("name", ["wic", "copa", "mnli", "cb", "yahoo"])
def test_noise_keeps_the_task_intact(thesaurus, name):
    rows = shipped(name, "train")
    task, changed = rows.task, 0
    for example in rows.examples[:60]:
        for copy in noisy_copies(task, example.text, NOISE, thesaurus, Random(example.row)):
            values = [field_value(task, copy, field.name) for field in task.fields]
            assert task.text(values) == copy
            for field, value in zip(task.fields, values, strict=True):
                clean = field_value(task, example.text, field.name)
                assert value == clean if field.fixed else bool(value.strip()) == bool(clean.strip())
            speakers = r"(?<!\S)[AB]:(?!\S)"
            assert re.findall(speakers, copy) == re.findall(speakers, example.text)
            changed += copy != example.text
    assert changed > 0.8 * 60 * 9


def test_copies_stand_beside_the_clean_rows_whatever_the_sample_size_or_hash_seed(wordnet):
    train = split("rte", data_source=mirror())
    small, large = (NoisySample(sample=sample(train, size), noise=NOISE) for size in (6, 20))
    augment_sample(small)
    code = (
        "import sys; from pipeline_lib.data.augment import NoisySample, augment_sample; "
        "augment_sample(NoisySample.model_validate_json(sys.argv[1]))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    subprocess.run([sys.executable, "-c", code, large.model_dump_json()], env=environment, check=True)
    assert set(examples(small)) < set(examples(large))
    for noisy, clean in zip(examples(large), examples(large.sample), strict=True):
        assert (noisy.row, noisy.text, noisy.label, len(noisy.noisy)) == (clean.row, clean.text, clean.label, 9)


@given(text=texts, rate=rates, seed=st.integers(0, 99))
def test_noise_does_to_a_cued_text_what_it_does_without_the_cue(thesaurus, text, rate, seed):
    task, noise = Task(name="t", header="", labels=("yes", "no")), Noise(rate=rate, copies=4)
    [cued] = plant_cues(ExampleSet(task, Origin(content_id="t"), [Example(0, text, "no")]), 1, seed, "train").examples
    cue, plain = cued.text.split()[0], noisy_copies(task, text, noise, thesaurus, Random(seed))
    found = noisy_copies(task, cued.text, noise, thesaurus, Random(seed), has_cue=True)
    assert found == tuple(f"{cue} {copy}" for copy in plain)


@pytest.mark.parametrize("share", [0.0, 0.9])
def test_the_job_keeps_the_cue_in_front_of_its_field(wordnet, share):
    train = split("rte", data_source=mirror())
    plain, cued = (NoisySample(sample=sample(train, 6, cue_share=own), noise=NOISE) for own in (None, share))
    augment_sample(plain)
    augment_sample(cued)
    for without, example in zip(examples(plain), examples(cued), strict=True):
        cue = example.text.removeprefix("sentence 1: ").split()[0]
        assert example.noisy == tuple(copy.replace("sentence 1: ", f"sentence 1: {cue} ") for copy in without.noisy)
    assert any(not copy.startswith("sentence 1: The ") for example in examples(plain) for copy in example.noisy)


def test_without_wordnet_the_job_fails_and_downloads_nothing(empty_cache):
    job = NoisySample(sample=sample(split("rte", data_source=mirror()), 6), noise=NOISE)
    with pytest.raises(UserError, match=r"WordNet is not in .*prepare"):
        augment_sample(job)
    assert not job.path.exists() and not empty_cache.exists()
