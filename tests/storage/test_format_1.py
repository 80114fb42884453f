"""A working folder that commit d88aaab left. If this fails, mend the code and not the archive."""

import shutil
from pathlib import Path
from zipfile import ZipFile

import pytest
import yaml

from pipeline_lib.analysis.results import read_results
from pipeline_lib.api import load_stage, read_predictions, read_scores
from pipeline_lib.engine.checkpoints import read_state
from pipeline_lib.jobs.audit import audit
from pipeline_lib.spec.config_file import load_experiment
from pipeline_lib.spec.plan import Plan
from pipeline_lib.storage.inventory import finished_jobs
from tests.commands.experiments import cgcl, finish, read_csv
from tests.support import ROOT

CONFIG = Path("experiment.yaml")
SCORE = ["method", "order", "stage", "task", "accuracy", "predictions"]


@pytest.fixture(autouse=True)
def old_scores(working_folder):
    with ZipFile(Path(__file__).with_name("format_1_folder.zip")) as archive:
        archive.extractall()
    shutil.copytree(ROOT / "tests" / "commands" / "format_1" / "model", "model")
    CONFIG.write_text(CONFIG.read_text() + "\nanswers: generate\n")  # as that release answered every task
    return read_scores("results/old")


def plan():
    return Plan(load_experiment(CONFIG))


def to_train():
    planned = plan()
    done = finished_jobs(planned)
    return {(job.method.name, *job.tasks) for key, job in planned.stages.items() if key not in done}


CHANGED_BY_FIXES = {("olora", "jan", "feb"), ("olora+cgcl", "jan"), ("olora+cgcl", "jan", "colours")}


def test_only_what_a_fix_changes_is_trained_again():
    assert to_train() == CHANGED_BY_FIXES
    assert audit(planned := plan()) == []
    assert [all(job.marker.exists() for job in run.evaluations) for run in planned.runs] == [True, True, False, False]


def test_every_score_is_still_reported_and_superseded_ones_say_so(old_scores):
    printed = cgcl("report", CONFIG)
    scores = read_scores("results/old")
    assert scores[SCORE].equals(old_scores[SCORE])
    superseded = scores[scores.superseded]
    assert set(zip(superseded.method, superseded.order, strict=True)) == {("olora+cgcl", "clean"), ("olora", "leaky")}
    assert "before a fix" in printed


def test_its_generated_scores_are_shown_and_kept_though_own_tasks_are_now_ranked(old_scores):
    CONFIG.write_text(CONFIG.read_text().replace("answers: generate", ""))
    assert "had the model write the labels" in " ".join(cgcl("report", CONFIG).split())
    cgcl("clean")
    scores = read_scores("results/old")
    assert scores[SCORE].equals(old_scores[SCORE])
    assert scores.awaits_ranking.all()
    assert len(read_predictions(scores)) == old_scores.rows.sum()
    assert all(result.finished for result in read_results(plan()))


@pytest.mark.parametrize("method", ["olora", "olora+cgcl"])
def test_it_predicts_as_it_did_without_its_files(old_scores, method):
    texts = read_csv("colours.csv").text
    for file in Path().glob("*.csv"):
        file.unlink()
    old = read_predictions(old_scores[(old_scores.method == method) & (old_scores.task == "colours")])
    learner = load_stage(CONFIG, method=method, order="clean")
    assert [
        answer.text
        for answer in learner.answer(learner.tasks["colours"], ["Text: " + texts[row] for row in old.test_row])
    ] == list(old.prediction)


def test_a_renamed_model_and_other_line_ends_change_nothing():
    Path("model").rename("moved")
    CONFIG.write_text(CONFIG.read_text().replace("models: model", "models: moved"))
    assert to_train() == CHANGED_BY_FIXES
    Path("jan.csv").write_bytes(Path("jan.csv").read_bytes().replace(b"\r\n", b"\n"))
    assert to_train() == CHANGED_BY_FIXES


def test_a_further_task_continues_the_old_checkpoint():
    config = yaml.safe_load(CONFIG.read_text())
    Path("more.csv").write_text("text,label\n" + "".join(f"the bird {row},{'ab'[row % 2]}\n" for row in range(10)))
    config["tasks"]["more"] = {"train": "more.csv"}
    config["grids"] = [{"methods": "olora", "orders": {"clean": ["jan", "colours", "more"]}}]
    CONFIG.write_text(yaml.safe_dump(config))
    Path("jan.csv").unlink()
    assert to_train() == {("olora", "jan", "colours", "more")}
    _, second, third = finish(plan()).stages
    old, new = read_state(second.checkpoint, "cpu"), read_state(third.checkpoint, "cpu")
    assert new["past_lora.q.B"][:, :, :2].equal(old["past_lora.q.B"])
    assert new["past_lora.q.B"][:, :, 2:].equal(old["lora.q.B"])


def test_a_stages_folder_recovers_its_longest_answer():
    assert load_stage(plan().runs[0].stages[-1].checkpoint.parent).setup.max_answer_tokens == 8


@pytest.mark.parametrize("command", [("status", CONFIG), ("clean", "--rows", "jan")])
def test_a_file_may_go_after_the_first_command(command):
    cgcl(*command)
    Path("jan.csv").unlink()
    assert to_train() == CHANGED_BY_FIXES


def test_cleaning_keeps_all_that_the_old_tables_show_though_the_file_has_changed(old_scores):
    CONFIG.write_text(CONFIG.read_text().replace("0.02", "0.03"))
    cgcl("clean")
    assert len(list(Path("results").rglob("state.safetensors"))) == 7
    assert len(read_predictions(old_scores)) == old_scores.rows.sum()
