from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline_lib.errors import UserError
from pipeline_lib.spec.config_file import load_experiment
from pipeline_lib.spec.yaml_text import MAX_BYTES
from tests.data.helpers import write

CLEAN = """\
name: trial
models: [owner/model]
methods: [olora]
orders: {Mine: [Tickets, cb]}
test_samples: 20
train:
  learning_rate: 0.001
  dropout: false
tasks:
  Tickets: {train: a.csv, label_names: {NA: Other, na_2: more}}
"""


def load(content):
    return load_experiment(Path(write("e.yaml", content)))


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("name: trial", '"Name ": " trial"').replace("train:", "TRAIN :"),
        CLEAN.replace("test_samples", "Test samples").replace("learning_rate", "learning-rate"),
        CLEAN.replace("0.001", "1e-3").replace("false", "No").replace("20", "020"),
        CLEAN.replace("  dropout: false", "  <<: {dropout: false, learning_rate: 5}"),
        CLEAN + "compute:\n  # ranks: 2\n",
    ],
)
def test_a_config_as_people_write_it_is_the_clean_one(content):
    experiment = load(content)
    assert experiment == load(CLEAN)
    [grid] = experiment.grids
    assert (grid.orders, grid.test_samples, grid.train.dropout) == ({"Mine": ("Tickets", "cb")}, 20, False)
    assert experiment.tasks["Tickets"].label_names == {"NA": "Other", "na_2": "more"}


@pytest.mark.parametrize("word", ["007", "yes", "no", "True", "1.0", "1.10", "1e3", "1_000", "2027-01-01", "12:30"])
def test_names_stay_as_written(word):
    experiment = load(CLEAN.replace("trial", word).replace("NA: Other", f"{word}: {word}").replace("Tickets", word))
    assert experiment.name == word
    assert experiment.tasks[word].label_names[word] == word
    assert experiment.grids[0].orders["Mine"] == (word, "cb")


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
REFUSED = {
    "line 11: the key 'train' is given twice": CLEAN + "Train: {steps: 5}\n",
    "line 10: the key 'NA' is given twice": CLEAN.replace("na_2", "NA"),
    "line 7: .*not tabs": CLEAN.replace("  learning", "\tlearning"),
    "UTF-8": CLEAN.replace("trial", "café").encode("latin-1"),
    "line 5: a no-break space": CLEAN.replace(" 20", "\xa020"),
    "line 7: a no-break space": CLEAN.replace("  learning", "\xa0\xa0learning"),
    "the limit": CLEAN + "#" * MAX_BYTES,
    "aliases": ALIASES,
    "contains itself": "a: &a [*a]",
    "single document": CLEAN + "---\nname: other\n",
    "plain text": "[a]: b",
    "expected keys": "",
    "test_samples.*'yes'": CLEAN.replace("20", "yes"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_config_is_refused_with_its_cause(message):
    with pytest.raises(UserError, match=rf"e\.yaml.*{message}"):
        load(REFUSED[message])


@pytest.fixture(scope="module")
def scratch_file(tmp_path_factory):
    return tmp_path_factory.mktemp("config") / "e.yaml"


@given(st.integers(0, len(CLEAN)), st.text("[]{}:,-&*!?<|'\"\n\t a1~", max_size=4))
def test_a_mistyped_config_loads_or_gets_a_message(scratch_file, place, typed):
    scratch_file.write_text(CLEAN[:place] + typed + CLEAN[place + 1 :])
    try:
        assert load_experiment(scratch_file).grids
    except UserError as error:
        assert "e.yaml" in str(error)


@pytest.mark.parametrize("prompt", [r'"Ticket: {text}\n\n  Team: "', "|\n      Ticket: {text}\n\n        Team:\n"])
def test_a_prompt_keeps_its_inner_lines(prompt):
    experiment = load(CLEAN + f"  other:\n    train: b.csv\n    prompt: {prompt}")
    assert experiment.tasks["other"].prompt == "Ticket: {text}\n\n  Team:"


def test_epochs_may_differ_from_task_to_task():
    text = "name: x\nmodels: m\nmethods: olora\norders: [trace-1]\ntrain: {epochs: {C-STANCE: 5, banking77: 0.5}}\n"
    [grid] = load_experiment(Path(write("x.yaml", text))).grids
    assert grid.orders["trace-1"][0] == "c-stance"
    assert [grid.train.for_task(task).steps_for(80) for task in ("c-stance", "banking77-3")] == [50, 5]
    with pytest.raises(UserError, match="no number for task 'fomc'"):
        grid.train.for_task("fomc")
    with pytest.raises(UserError, match=r"^x\.yaml: train\.epochs\.banking77: .*greater than 0, not '0'$"):
        load_experiment(Path(write("x.yaml", text.replace("0.5", "0"))))
