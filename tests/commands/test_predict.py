import csv
import json
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pipeline_lib.api import UserError, load_stage, read_predictions, read_scores
from pipeline_lib.commands.outputs import write_csv
from pipeline_lib.data.answers import normalise
from tests.commands.experiments import (
    CONFIG,
    UNTIL_LABELS,
    cgcl,
    finish,
    read_csv,
    stored_answers,
    texts_of,
    write_experiment,
)
from tests.commands.small_methods import HOSTS, small


def normalised(answers):
    return [normalise(answer) for answer in answers]


def predict(*options, texts="colours-test.csv", out="out.csv", source=CONFIG):
    return cgcl("predict", source, texts, "--task", "colours", "--out", out, *options)


@pytest.mark.parametrize("name", HOSTS)
def test_every_method_labels_a_file_as_it_was_scored(tiny_llama, name):
    run = finish(write_experiment(tiny_llama, small(name)))
    predict()
    found = read_csv("out.csv")
    assert found["text"].tolist() == texts_of("colours")
    assert normalised(found["prediction"]) == normalised(stored_answers(run, "colours"))
    confidences = found["confidence"].astype(float).tolist()
    assert confidences == pytest.approx(stored_answers(run, "colours", column="confidence"), abs=1e-4)
    assert len(set(confidences)) > 1


def test_answers_are_spelled_as_labels_and_others_are_marked(tiny_llama):
    finish(write_experiment(tiny_llama, train=UNTIL_LABELS), stages=1)
    Path("new.txt").write_text("\n".join(texts_of("colours")) + "\n" + "river " * 600)
    printed = cgcl("predict", CONFIG, "new.txt", "--stage", 1, "--out", "out.csv")
    found = read_csv("out.csv")
    is_label = found["prediction"].isin(["red", "green", "very blue"])
    assert is_label.any()
    assert found["is_label"].tolist() == is_label.astype(str).tolist()
    assert found["shortened"].tolist() == ["False"] * 6 + ["True"]
    assert f"Rows: 7; answers that are no label: {(~is_label).sum()}; texts shortened: 1" in printed


def test_predict_never_replaces_its_input_and_other_files_only_by_force(tiny_t5):
    finish(write_experiment(tiny_t5))
    Path("link.csv").symlink_to("colours-test.csv")
    before = {path: path.read_bytes() for path in Path().glob("*.csv")}
    for out in ("./colours-test.csv", "link.csv"):
        with pytest.raises(UserError, match="is the input file"):
            predict("--force", out=out)
    with pytest.raises(UserError, match="--force"):
        predict(out="reviews-test.csv")
    with pytest.raises(UserError, match=r"which task .*: colours, reviews"):
        cgcl("predict", CONFIG, "colours-test.csv", "--out", "out.csv")
    assert before == {path: path.read_bytes() for path in Path().glob("*.csv")}


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=50)
@given(st.lists(st.text(st.sampled_from('a=+-@1.,;"\n\r é')), min_size=1, max_size=4))
def test_cells_read_back_and_are_no_formulas(cells):
    write_csv(Path("out.csv"), ["row", "text"], [*enumerate(cells), (-1, "-1")])
    with Path("out.csv").open(newline="", encoding="utf-8") as file:
        _, *rows, last = csv.reader(file)
    assert [text.removeprefix("'") for _, text in rows] == cells
    assert not any(text.startswith(("=", "@", "+a", "-a")) for _, text in rows)
    assert last == ["-1", "-1"]


def test_a_stage_loads_from_any_folder_and_on_this_device(tiny_llama, tmp_path, monkeypatch):
    shutil.copytree(tiny_llama, "models/mine")
    run = finish(write_experiment("models/mine", max_answer_tokens=50))
    checkpoint, texts = run.stages[-1].checkpoint.absolute(), texts_of("colours")
    expected = normalised(stored_answers(run, "colours"))
    record = json.loads((checkpoint / "stage.json").read_text())
    record["stage"] |= {"device": "cuda", "compute": {"ranks": 4, "micro_batch_tokens": 10**6}}
    (checkpoint / "stage.json").write_text(json.dumps(record))
    monkeypatch.setenv("WORLD_SIZE", "4")  # as some containers do

    with chdir(tmp_path):
        predictor = load_stage(checkpoint.parent, device="cpu")
        assert normalised(predictor.predict(texts, "colours")) == expected
        assert predictor.method.model.micro_batch_tokens is None

        shutil.copytree(checkpoint, "copied")
        shutil.move("work/models/mine", "renamed")
        with pytest.raises(UserError, match="Say where it is with --model"):
            load_stage("copied")
        assert normalised(load_stage("copied", model="renamed").predict(texts, "colours")) == expected


def test_a_hub_stage_keeps_its_commit_when_the_branch_moves(tiny_t5, tiny_llama, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    cached, old, new = tmp_path / "hub" / "models--lab--tiny", "a" * 40, "b" * 40
    shutil.copytree(tiny_t5, cached / "snapshots" / old)
    shutil.copytree(tiny_llama, cached / "snapshots" / new)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(old)
    checkpoint = finish(write_experiment("lab/tiny"), stages=1).stages[0].checkpoint.absolute()
    (cached / "refs" / "main").write_text(new)

    with chdir(tmp_path):
        for model in (None, "lab/tiny", f"lab/tiny@{old}", str(cached / "snapshots" / old)):
            assert load_stage(checkpoint, model=model).method.model.family == "t5"
        for model in ("lab/tiny@main", "lab/other", str(cached / "snapshots" / new)):
            with pytest.raises(UserError, match="is another model"):
                load_stage(checkpoint, model=model)
        cgcl("export", checkpoint, "--out", "export")
        config = json.loads(Path("export/adapter_config.json").read_text())
        assert (config["base_model_name_or_path"], config["revision"]) == ("lab/tiny", old)


def test_the_api_refuses_what_is_not_a_list_of_texts(tiny_t5):
    finish(write_experiment(tiny_t5), stages=1)
    predictor = load_stage(CONFIG, stage=1)
    assert predictor.predict([]) == []
    for texts, message in [
        ("red", "a list"),
        (["red", float("nan")], "row 2"),
        ([("a", "b")], "body"),
        ([" "], "no text"),
    ]:
        with pytest.raises(UserError, match=message):
            predictor.predict(texts)


def test_a_partial_report_can_be_recounted_through_the_api(tiny_llama, tmp_path):
    finish(write_experiment(tiny_llama, train=UNTIL_LABELS), stages=1)
    assert "results/trial/report.html" in cgcl("report", CONFIG)
    with chdir(tmp_path):
        scores = read_scores("work/results/trial")
        answers = read_predictions(scores, "work")
    assert answers[["method", "stage", "task"]].drop_duplicates().to_numpy().tolist() == [["olora", 1, "colours"]]
    right = answers["prediction"].map(normalise) == answers["label"].map(normalise)
    assert 0 < scores["accuracy"].item() == pytest.approx(100 * right.mean())


def test_a_table_is_not_taken_for_a_list_of_texts(tiny_t5):
    finish(write_experiment(tiny_t5))
    with pytest.raises(UserError, match="not a table"):
        load_stage(CONFIG).predict(read_csv("colours-test.csv")[["body"]], task="colours")
