"""`cgcl learn` and `prototypes`, as users meet them."""

import csv
import random
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
import torch

from pipeline_lib.api import Learner, UserError
from pipeline_lib.engine.checkpoints import read_record, read_state
from pipeline_lib.jobs.model_checks import check_models
from pipeline_lib.spec.config_file import load_experiment
from pipeline_lib.spec.plan import Plan
from pipeline_lib.spec.records import CONFIDENCE_NOTE
from tests.commands.experiments import CONFIG, cgcl, finish, read_csv, stored_answers, texts_of, write_experiment
from tests.tiny_encoders import save_encoder

SMALL = {"name": "prototypes", "random_features": 256}
WORDS = ["apple", "river", "stone", "bird", "music", "market", "green", "question"]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("models") / "encoder")


def rows(words, count=6, seed=0):
    """Each text repeats its class's word among others."""
    draw = random.Random(f"{words}{seed}")
    pairs = [
        (" ".join(draw.sample([word] * 5 + draw.choices(["the", "of", "is", "was", "this"], k=2), 7)), f"On {word}")
        for word in words
        for _ in range(count)
    ]
    return [text for text, _ in pairs], [label for _, label in pairs]


def table(name, columns, header=("text", "label")):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([header, *zip(*columns, strict=True)])
    return name


def learn_first(encoder, *options):
    first = table("first.csv", rows(WORDS[:5]))
    return cgcl("learn", first, "--model", encoder, "--set", "random_features=256", "--out", "january", *options)


def test_five_classes_become_eight_without_the_old_rows(encoder):
    assert "Held-out accuracy: 100.0" in learn_first(encoder)
    Path("first.csv").unlink()
    shutil.move("january", "moved")
    more = rows(WORDS[5:])
    second = [[*more[0], "apple apple apple of"], [*more[1], "  ON   Apple"]]
    options = ("--from", "moved", "--text", "body", "--label", "team", "--out", "february")
    assert "Labels: 3 new, 8 in all" in cgcl("learn", table("second.csv", second, ("body", "team")), *options)

    unbroken = Learner(encoder, SMALL)
    unbroken.learn(*rows(WORDS[:5]))
    unbroken.learn(*second)
    torch.testing.assert_close(read_state(Path("february"), "cpu"), unbroken.method.state, atol=0, rtol=0)
    saved = b"".join(file.read_bytes() for file in Path("february").iterdir())
    assert not any(text.encode() in saved for text in rows(WORDS[:5])[0] + more[0])

    texts, labels = rows(WORDS, 2, seed=1)
    Path("new.txt").write_text(
        "\n".join([*texts, "Nobody expected four inches of snow in July, least of all the gardeners."])
    )
    printed = cgcl("predict", "february", "new.txt", "--top", 2, "--min-confidence", 0.5, "--out", "out.csv")
    found = read_csv("out.csv")
    assert list(found)[2:] == ["prediction", "is_label", "shortened", "confidence", "prediction_2", "confidence_2"]
    assert found["prediction"].tolist() == [*labels, ""]
    assert float(found["confidence"].iloc[-1]) < 0.1
    assert "below 0.5: 1" in printed


def test_the_order_of_batches_changes_no_ranking_and_one_row_makes_a_class(encoder):
    batches = [rows(WORDS[:3]), rows(WORDS[2:5], seed=2), rows(WORDS[5:6], 1)]
    texts, labels = rows(WORDS[:6], 2, seed=1)
    rankings = []
    for order in (batches, [batches[1], batches[2], batches[0]]):
        learner = Learner(encoder, SMALL)
        for batch in order:
            learner.learn(*batch)
        assert learner.predict(texts) == labels
        rankings.append(
            [[label for label, _ in each.ranking] for each in learner.predict_with_confidence(texts, top=3)]
        )
    assert rankings[0] == rankings[1]


def test_repeated_rows_do_not_flatter_the_held_out_score(encoder):
    texts, labels = rows(["stone"], 40)[0], ["1", "2"] * 20
    assert Learner(encoder, SMALL).learn(texts * 3, labels * 3).score < 70


def test_told_the_task_it_chooses_among_its_labels_and_later_tasks_change_nothing(tiny_model):
    learner, (texts, labels) = Learner(tiny_model, SMALL), rows(WORDS[:3], 2, seed=1)
    learner.learn(*rows(WORDS[:3]), task="first")
    before = learner.predict_with_confidence(texts, "first", top=9)
    learner.learn(*rows(WORDS[2:6]), task="second")
    assert learner.predict_with_confidence(texts, "first", top=9) == before
    assert [each.answer for each in before] == labels
    assert set(learner.predict(texts, "second")) <= set(rows(WORDS[2:6])[1])


def test_an_encoder_runs_in_an_experiment_and_a_stage_goes_on(encoder):
    run = finish(write_experiment(encoder, SMALL, scenario="class_incremental"))
    assert Learner.load(run.stages[-1].checkpoint).predict(texts_of("colours")) == list(stored_answers(run, "colours"))
    cgcl("learn", table("more.csv", rows(WORDS[:1])), "--from", CONFIG, "--stage", 1, "--out", "more")
    assert Learner.load("more").predict(rows(WORDS[:1], 1, seed=1)[0]) == ["On apple"]


def test_a_language_models_class_incremental_stage_goes_on_and_its_erased_rows_leave_no_vectors(tiny_llama):
    changes = {"scenario": "class_incremental", "score_after": "last_task"}
    run = finish(write_experiment(tiny_llama, "inclora+recall", **changes))
    more = table("more.csv", (["apple apple", "red river"], ["fruit", "RED"]))
    for out, source in {"by-file": CONFIG, "by-folder": run.stages[-1].checkpoint.parent}.items():
        assert "Labels: 1 new, 6 in all" in cgcl("learn", more, "--from", source, "--set", "steps=2", "--out", out)
    torch.testing.assert_close(read_state(Path("by-file"), "cpu"), read_state(Path("by-folder"), "cpu"), atol=0, rtol=0)
    [found] = Learner.load("by-file").predict_with_confidence(["red stone"], top=9)
    assert {label for label, _ in found.ranking} == {"red", "green", "very blue", "good", "very bad", "fruit"}

    assert all(read_record(stage.checkpoint).notes[CONFIDENCE_NOTE] for stage in run.stages)
    cgcl("clean", "--rows", "colours")
    assert [read_record(stage.checkpoint).notes for stage in run.stages] == [{CONFIDENCE_NOTE: {}}] * 2
    assert Learner.load(run.stages[-1].checkpoint).predict(texts_of("reviews")) == stored_answers(run, "reviews")


def test_evaluate_scores_a_folder_as_it_predicts(encoder):
    write_experiment(encoder, SMALL)
    options = ("--text", "body", "--model", encoder, "--set", "random_features=256")
    cgcl("learn", "colours-train.csv", *options, "--out", "first")
    cgcl("learn", "reviews-train.csv", "--text", "body", "--from", "first", "--out", "both")
    cgcl("evaluate", "--adapter", "both", "--config", CONFIG, "--tasks", "colours,reviews", "--out", "out.csv")
    expected = Learner.load("both").predict(texts_of("colours") + texts_of("reviews"))
    assert read_csv("out.csv")["prediction"].tolist() == expected
    assert len(set(expected)) > 1


def test_long_texts_are_counted_and_a_lone_numbered_row_is_learnt(encoder):
    texts, labels = rows(WORDS[:2])
    texts[3:5] = ["apple " * 900, "Apple " * 900]
    options = ("--model", encoder, "--set", "random_features=256", "--out", "first")
    assert "Texts shortened: 2" in cgcl("learn", table("long.csv", (texts, labels)), *options)
    lone = table("lone.csv", (["stone stone stone"], ["7"]))
    assert "too few rows" in cgcl("learn", lone, "--from", "first", "--out", "second")
    found = Learner.load("second").predict_with_confidence(["stone stone stone", "river " * 900])
    assert [(each.answer, each.shortened) for each in found] == [("7", False), ("On river", True)]


def test_an_empty_working_folder_is_filled_and_not_replaced(encoder):
    first = Path(table("first.csv", rows(WORDS[:2]))).absolute()
    Path("empty").mkdir()
    with chdir("empty"):
        cgcl("learn", first, "--model", encoder, "--set", "random_features=256", "--out", ".")
        assert sorted(path.name for path in Path().iterdir()) == ["history.csv", "stage.json", "state.safetensors"]


def test_a_method_that_must_be_told_the_task_learns_one_without_a_name(tiny_t5):
    learner = Learner(tiny_t5, "pertask", train={"steps": 1})
    learner.learn(*rows(WORDS[:2], 2))
    assert learner.predict(["apple"])[0] in {"On apple", "On river"}
    with pytest.raises(UserError, match="must be told which task"):
        learner.learn(*rows(WORDS[2:4]))


def test_an_encoder_gets_prototypes_and_no_other_method(encoder):
    assert Learner(encoder).method.name == "prototypes"
    write_experiment(encoder, "olora")
    with pytest.raises(UserError, match="is an encoder and cannot generate text, so O-LoRA cannot run"):
        check_models(Plan(load_experiment(Path(CONFIG))), is_dry=True)


def test_a_language_model_is_scored_on_a_trial_and_still_learns_every_row(tiny_t5):
    options = ("--model", tiny_t5, "--target", "label", "--set", "steps=2", "--method", "seqlora")
    options += ("--set", "chat_template=false", "--set", "max_answer_tokens=9")
    assert "Held-out ROUGE-L" in cgcl("learn", table("a.csv", rows(WORDS[:2])), *options, "--out", "tried")
    assert "Not scored" in cgcl("learn", "a.csv", *options, "--held-out", 0, "--out", "untried")
    torch.testing.assert_close(read_state(Path("tried"), "cpu"), read_state(Path("untried"), "cpu"), atol=0, rtol=0)
    assert read_record(Path("tried")).rows == 12
    cgcl("predict", "tried", "a.csv", "--out", "out.csv")
    assert list(read_csv("out.csv"))[-2:] == ["confidence", "cut_off"]
    with pytest.raises(UserError, match="no labels to rank"):
        cgcl("predict", "tried", "a.csv", "--top", 2, "--out", "top.csv")


def test_mistakes_are_named_and_destroy_nothing(encoder, tiny_t5):
    learn_first(encoder)
    table("one.csv", rows(WORDS[:1]))
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    new = ("--out", "new")
    for options, message in [
        (("--from", "january", "--out", "january"), "not empty"),
        (("--from", "january", "--out", "first.csv"), "not a folder"),
        (("--from", "january", "--target", "label", *new), "mean embedding for each class"),
        (("--from", "january", "--set", "shrinkage=1", *new), "with the settings saved in"),
        (("--from", "january", "--set", "answers=ranked", *new), "rank"),
        (("--from", "january", "--method", "olora", *new), "the method and seed saved in"),
        (("--model", encoder, "--set", "shrinkge=1", *new), "shrinkage"),
        (("--model", encoder, *new), "at least two labels"),
        (("--model", tiny_t5, "--method", "pertask", *new), "must be told which task"),
    ]:
        with pytest.raises(UserError, match=message):
            cgcl("learn", "one.csv", *options)
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
