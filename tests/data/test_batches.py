"""The class-incremental scenario's rows, tasks in batches, and tasks that are only monitored."""

import csv
from collections import Counter
from pathlib import Path
from random import Random

import pytest

from pipeline_lib.data.examples import ExampleSet, spelt_alike
from pipeline_lib.data.fetch import read_split
from pipeline_lib.data.in_memory import examples_from
from pipeline_lib.data.overlap import text_keys
from pipeline_lib.errors import UserError
from pipeline_lib.jobs.check import check_experiment
from pipeline_lib.spec.config_file import parse_experiment
from pipeline_lib.spec.data_jobs import Split
from pipeline_lib.spec.plan import Plan
from pipeline_lib.spec.settings import SHIPPED_ORDERS
from pipeline_lib.spec.sources import resolve_source
from pipeline_lib.spec.task import GROWING_HEADER
from tests.commands.experiments import finish
from tests.data.helpers import mirror, own, split
from tests.support import SHARED, needs_shared

GROWING = {"scenario": "class_incremental"}
CHOICES = {"text": ["question", "A", "B", "C"], "label": "answer"}


def save(name, rows, header=("text", "label")):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return name


def labelled(name, labels):
    return save(name, [(f"river {row} of {name}", label) for row, label in enumerate(labels)])


def quiz(*answers):
    rows = [(f"what is {row}", "red", "green", "a", answer) for row, answer in enumerate(answers)]
    return save("quiz.csv", rows, [*CHOICES["text"], "answer"])


def plan(tasks, order=None, **config):
    defaults = {"name": "x", "models": "lab/any", "methods": "olora", "seeds": 0, "samples": "all"}
    return Plan(parse_experiment(defaults | {"orders": {"mine": order or list(tasks)}, "tasks": tasks} | config))


def rows_of(planned):
    """The training rows and the scored rows of each task."""
    finish(planned, stages=0)
    [run] = planned.runs
    scored = [ExampleSet.read(scoring.rows) for scoring in run.evaluations[-1].scorings]
    return [ExampleSet.read(stage.data[0]) for stage in run.stages], scored


def check(planned):
    finish(planned, stages=0)
    check_experiment(planned.experiment)


@needs_shared
def test_banking77_is_seven_batches_of_eleven_with_the_whole_test_file():
    per_class = {"samples": 10, "samples_per": "class"}
    trained, scored = rows_of(plan({}, orders=["banking77"], data_source=str(SHARED / "data"), **per_class, **GROWING))
    assert [rows.task.name for rows in trained] == [f"banking77-{number}" for number in range(1, 8)]
    assert [len(rows.task.labels) for rows in trained] == [11] * 7
    assert trained[0].task.labels[:2] == ("beneficiary not allowed", "card about to expire")
    counts = Counter(example.label for rows in trained for example in rows.examples)
    assert (len(counts), set(counts.values())) == (77, {10})
    assert all(label.replace(" ", "").isalpha() and label.islower() for label in counts)
    assert sorted(example.row for rows in scored for example in rows.examples) == list(range(3080))
    assert not any(rows.origin.substitute for rows in (*trained, *scored))
    mirrored, upstream = (resolve_source("banking77-2", {}, place) for place in (str(SHARED / "data"), None))
    assert mirrored.test_fingerprint == upstream.test_fingerprint


@pytest.mark.parametrize("seed", range(4))
def test_batches_share_out_a_files_labels_and_rows(seed):
    random = Random(seed)
    batches, size = random.randint(2, 4), random.randint(2, 5)
    labels = [
        f"kind {number}" for number in range(random.randint(2 * batches, 11)) for _ in range(random.randint(2, 9))
    ]
    random.shuffle(labels)
    tasks = {"all": {"train": labelled("a.csv", labels), "batches": batches}}
    trained, scored = rows_of(plan(tasks, **GROWING))
    assert sorted(label for rows in trained for label in rows.task.labels) == sorted(set(labels))
    assert {len(rows.task.labels) for rows in trained} <= {len(set(labels)) // batches + more for more in (0, 1)}
    assert sorted(example.row for rows in (*trained, *scored) for example in rows.examples) == list(range(len(labels)))
    assert all(labels[example.row] == example.label for rows in (*trained, *scored) for example in rows.examples)
    named, _ = rows_of(plan(tasks, samples=size, samples_per="class"))
    for whole, drawn in zip(trained, named, strict=True):
        assert f"Option: {', '.join(whole.task.labels)} \n" in drawn.task.header and not drawn.task.grows
        there = Counter(example.label for example in whole.examples)
        assert Counter(example.label for example in drawn.examples) == {it: min(size, there[it]) for it in there}


def test_every_batch_has_the_prompt_that_a_learner_continues():
    tasks = {"one": {"train": labelled("a.csv", "aabb")}, "two": {"train": labelled("b.csv", "cc")}}
    planned = plan(tasks, [*tasks, "rte"], data_source=str(mirror()), **GROWING)
    trained, _ = rows_of(planned)
    learnt = examples_from(["x", "y"], ["a", "b"], None, None, []).task
    for rows in trained:
        assert rows.task.grows and planned.data[planned.runs[0].stages[0].data[0]].split.source.grows
        assert (rows.task.header, rows.task.fields, rows.task.suffix) == (learnt.header, learnt.fields, learnt.suffix)
    assert (
        rows.task.prompt(rows.examples[0].text) == f"{GROWING_HEADER}Text: The dog ran 0 miles.\nIt was tired.\nAnswer:"
    )
    assert text_keys(rows) == text_keys(read_split(split("rte", data_source="mirror")))


@pytest.mark.parametrize(
    ("wording", "prompt"),
    [({"instruction": "Team?"}, "Team?\nText: x\nAnswer:"), ({"prompt": "Ticket: {text}\nTeam:"}, "Ticket: x\nTeam:")],
)
def test_a_prompt_of_the_users_is_honoured_if_all_batches_share_it(wording, prompt):
    tasks = {name: {"train": labelled(f"{name}.csv", "aabb"), **wording} for name in ("one", "two")}
    assert {rows.task.prompt(rows.task.text(["x"])) for rows in rows_of(plan(tasks, **GROWING))[0]} == {prompt}
    with pytest.raises(UserError, match="'one' and 'three' differ in their instruction"):
        plan(tasks | {"three": {"train": "one.csv"}}, **GROWING)


def test_a_label_that_returns_is_the_same_label(tiny_t5):
    tasks = {
        "one": {"train": labelled("a.csv", ["very bad", "Good"] * 2)},
        "two": {"train": labelled("b.csv", ["Very  BAD", "red"]), "test": labelled("c.csv", ["GOOD", "very Bad"])},
    }
    planned = plan(tasks, models=str(tiny_t5), **GROWING)
    check(planned)
    trained, scored = rows_of(planned)
    one, two = spelt_alike(trained, [])
    assert spelt_alike(trained[1:], [one.task]) == [two]
    assert (two.task.labels, [row.label for row in two.examples]) == (("red", "very bad"), ["very bad", "red"])
    asked = scored[1].among([one.task, two.task])
    assert (asked.task.labels, [row.label for row in asked.examples]) == (
        ("Good", "very bad", "red"),
        ["Good", "very bad"],
    )
    labelled("c.csv", ["blue"])
    with pytest.raises(UserError, match="'two', test row 1: unknown label 'blue'"):
        check(plan(tasks, models=str(tiny_t5), **GROWING))
    labelled("b.csv", ["Good!"])
    with pytest.raises(UserError, match="'Good' and 'Good!' cannot be told apart"):
        check(plan(tasks, models=str(tiny_t5), **GROWING))


@pytest.mark.parametrize(
    ("task", "config", "message"),
    [
        ({"batches": 3}, GROWING, "2 labels are too few to divide into 3 batches. Lower batches to 2"),
        ({"batches": 2}, {}, "set scenario: class_incremental"),
        ({"batches": 2}, {"orders": {"x": ["all", "all-2"]}}, "'all-2' is listed twice"),
        ({"batches": 2}, {"orders": {"x": ["all-3"]}}, "unknown task 'all-3'"),
        ({"prompt": "{labels}: {text}"}, GROWING, r"remove \{labels\}"),
        ({"train": None, "test": "a.csv"}, {}, "only test rows.*monitor"),
    ],
)
def test_what_cannot_be_trained_is_refused(task, config, message):
    with pytest.raises(UserError, match=message):
        rows_of(plan({"all": {"train": labelled("a.csv", "aabb")} | task}, **config))


def test_a_users_task_called_banking77_stays_one_task():
    tasks = {"banking77": {"train": labelled("a.csv", "aabb")}}
    assert plan(tasks, orders={"mine": "banking77"}).runs[0].tasks == ("banking77",)
    assert plan({}, orders={"mine": "banking77"}).runs[0].tasks == SHIPPED_ORDERS["banking77"]


@pytest.mark.parametrize(
    ("answers", "names"), [(["b", "(A)"], []), (["green", "red"], []), (["1", "0"], ["A", "B", "C"])]
)
def test_multiple_choice_offers_every_choice_however_the_answer_is_given(answers, names):
    rows = own("test", test=quiz(*answers), label_names=names, **CHOICES)
    assert (rows.task.labels, [row.label for row in rows.examples]) == (("A", "B", "C"), ["B", "A"])
    assert rows.task.prompt(rows.examples[0].text).endswith("question: what is 0\nA: red\nB: green\nC: a\n\nAnswer:")


@pytest.mark.parametrize(("answers", "row"), [("ABE", 4), ("012", 2)])
def test_an_answer_that_is_no_choice_is_named(answers, row):
    with pytest.raises(UserError, match=rf"quiz\.csv, row {row}: .*none of the choices.*label_names"):
        own("test", test=quiz(*answers), **CHOICES)


def test_a_monitored_task_keeps_its_own_prompt_and_needs_no_training_file():
    tasks = {
        "one": {"train": labelled("a.csv", "aabb")},
        "quiz": {"test": quiz(*"AB"), **CHOICES},
        "written": {"test": labelled("b.csv", ["so it is"]), "target": "label"},
    }
    planned = plan(tasks, ["one"], monitor=["quiz", "written"], **GROWING)
    _, (_, chosen, written) = rows_of(planned)
    assert (chosen.task.labels, chosen.task.grows, written.examples[0].label) == (("A", "B", "C"), False, "so it is")
    splits = [job for job in planned.data.values() if isinstance(job, Split) and job.source.name != "one"]
    assert [Split.model_validate_json(job.model_dump_json()).source.definition.train for job in splits] == [None] * 2


def test_monitored_rows_that_are_trained_on_are_refused_or_dropped(tiny_t5):
    one = {"train": save("a.csv", [("red", "a"), ("blue", "b")]), "test": save("b.csv", [("bird", "a")])}
    general = {"test": save("c.csv", [("RED ", "good"), ("stone", "bad")])}
    config = {"order": ["one"], "monitor": "general", "models": str(tiny_t5)}
    with pytest.raises(UserError, match=r"'general', test row 1: .*training rows of task 'one'"):
        check(plan({"one": one, "general": general}, **config))
    dropping = plan({"one": one, "general": general | {"drop_overlap": True}}, **config)
    check(dropping)
    scored = rows_of(dropping)[1][-1]
    assert ([row.text for row in scored.examples], scored.origin.dropped_rows) == (["Text: stone"], 1)
