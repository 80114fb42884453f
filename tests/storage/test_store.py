"""What counts as finished, and what outlives deleted files and `cgcl clean`."""

import json
import os
import shutil
from pathlib import Path

import pytest

from pipeline_lib.api import load_stage, read_scores
from pipeline_lib.engine.checkpoints import read_record
from pipeline_lib.errors import UserError
from pipeline_lib.jobs import launcher
from pipeline_lib.jobs.audit import audit
from pipeline_lib.jobs.graph import Graph
from pipeline_lib.jobs.train import train_stage
from pipeline_lib.methods.base import Method
from pipeline_lib.methods.lora import LoraMethod
from pipeline_lib.spec.config_file import load_experiment
from pipeline_lib.spec.plan import Plan
from pipeline_lib.spec.store import Store
from pipeline_lib.storage.claims import claim
from pipeline_lib.storage.inventory import finished_jobs
from tests.commands.experiments import CONFIG, cgcl, finish, texts_of, write_experiment

THREE = {"mine": ["colours", "reviews", "more"]}


def finished(model, methods="olora", **changes):
    plan = write_experiment(model, methods, **changes)
    finish(plan)
    claim(plan, CONFIG)
    audit(plan)
    return plan


def with_a_third_task(model, methods="olora"):
    """Leaves the first two tasks' files as it finds them."""
    gone = [file for file in ("colours-train.csv", "colours-test.csv") if CONFIG.exists() and not Path(file).exists()]
    Path("more.csv").write_text("text,label\n" + "".join(f"the bird {row},{'ab'[row % 2]}\n" for row in range(10)))
    tasks = {name: task.model_dump() for name, task in write_experiment(model).experiment.tasks.items()}
    write_experiment(
        model, methods, orders=THREE, tasks=json.loads(json.dumps(tasks)) | {"more": {"train": "more.csv"}}
    )
    for file in gone:
        Path(file).unlink()
    return Plan(load_experiment(CONFIG))


def pending(plan):
    """The numbers of the stages that Snakemake would train, and score."""
    audit(plan)
    [run] = plan.runs
    stages, evaluations = ([job for job in jobs if not job.marker.exists()] for jobs in (run.stages, run.evaluations))
    return [len(stage.tasks) for stage in stages], [len(job.stage.tasks) for job in evaluations]


def reported_stages():
    cgcl("report", CONFIG)
    return sorted(set(read_scores("results/trial").stage))


def test_a_retrained_stage_is_never_joined_to_the_old_ones_after_it(tiny_t5, monkeypatch):
    plan = with_a_third_task(tiny_t5)
    run = finish(plan)
    assert reported_stages() == [1, 2, 3]
    monkeypatch.setattr(Method, "rate_factor", lambda *_: 0.5)
    train_stage(run.stages[1])
    assert reported_stages() == [1]
    assert pending(plan) == ([3], [2, 3])


def test_a_new_default_rate_retrains_only_its_own_family(tiny_t5, monkeypatch):
    plan = finished(tiny_t5, train={"steps": 2})
    monkeypatch.setattr(LoraMethod, "learning_rates", {"t5": 1e-3, "llama": 5e-4, "other": 1.0})
    assert pending(Plan(plan.experiment)) == ([], [])
    monkeypatch.setattr(LoraMethod, "learning_rates", {"t5": 5e-4, "llama": 1e-3})
    assert pending(Plan(plan.experiment)) == ([1, 2], [1, 2])


def test_a_run_keeps_the_precision_of_its_first_stage(tiny_t5):
    plan = write_experiment(tiny_t5)
    run = finish(plan, stages=0)
    first = run.stages[0]
    train_stage(first.model_copy(update={"train": first.train.model_copy(update={"precision": "bf16"})}))  # as on a GPU
    finish(plan)
    cgcl("report", CONFIG)
    assert read_record(run.stages[1].checkpoint).machine.precision == "bf16"
    assert set(read_scores("results/trial").precision) == {"bf16"}


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("stages/*/*/*/02-*/checkpoint/state.safetensors", ([2], [])),
        ("stages/*/*/*/02-*/checkpoint/frozen-01.safetensors", ([2], [])),
        ("stages/*/*/*/02-*/checkpoint/stage.json", ([2], [])),
        ("stages/*/*/*/01-*/checkpoint/history.csv", ([1, 2], [])),
        ("stages/*/*/*/01-*/scores-*.json", ([], [1])),
        ("stages/*/*/*/02-*/predictions/colours-*", ([], [2])),
        ("data/samples/colours-*", ([], [])),
        ("data/splits/reviews-test-*", ([], [])),
    ],
)
def test_a_truncated_file_is_named_and_made_again(tiny_t5, pattern, expected):
    plan = finished(tiny_t5)
    [file] = plan.store.root.glob(pattern)
    size = file.stat().st_size
    os.truncate(file, size // 2)
    assert (str(file) in cgcl("status", CONFIG)) == ("stages" in pattern)
    assert audit(plan) == [file]
    assert pending(plan) == expected
    finish(plan)
    assert file.stat().st_size == pytest.approx(size, rel=0.1)
    assert audit(plan) == []


def test_a_checkpoint_deleted_to_save_space_is_trained_again_only_when_needed(tiny_t5):
    plan = finished(tiny_t5)
    for stage in plan.stages.values():
        shutil.rmtree(stage.checkpoint)
    assert (pending(plan), reported_stages()) == (([], []), [1, 2])
    assert "1 done" in cgcl("status", CONFIG)
    assert pending(with_a_third_task(tiny_t5)) == ([1, 2, 3], [3])


def test_a_forced_stage_stays_until_its_successor_is_complete(tiny_t5, monkeypatch):
    plan = finished(tiny_t5)
    stage = plan.runs[0].stages[0]

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Method, "end_task", interrupt)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    stage.marker.unlink()  # as Snakemake does when the job starts
    with pytest.raises(KeyboardInterrupt):
        launcher.train(stage, 0, is_forced=True)
    assert (pending(plan), reported_stages()) == (([], []), [1, 2])


def test_every_command_works_after_an_old_tasks_files_are_deleted(tiny_t5):
    plan = finished(tiny_t5)
    texts = texts_of("colours")
    answers = load_stage(CONFIG).predict(texts, "colours")
    for file in Path().glob("colours-*.csv"):
        file.unlink()
    assert finished_jobs(Plan(plan.experiment)) == {*plan.stages, *plan.evaluations}
    assert reported_stages() == [1, 2]
    assert "1 done" in cgcl("status", CONFIG)
    assert "left" in cgcl("plan", CONFIG)
    assert load_stage(CONFIG).predict(texts, "colours") == answers
    cgcl("export", CONFIG, "--out", "adapter")
    longer = with_a_third_task(tiny_t5)
    assert pending(longer) == ([3], [3])
    graph = Graph(longer, Path("call"))
    assert not [path for job in graph.jobs.values() for path in graph.rows(job) if path.match("splits/colours-*")]
    finish(longer)
    assert reported_stages() == [1, 2, 3]


def test_a_path_that_was_never_used_is_still_a_mistake(tiny_t5):
    finished(tiny_t5)
    CONFIG.write_text(CONFIG.read_text().replace("colours-train", "colour-train"))
    with pytest.raises(UserError, match=r"no file colour-train\.csv"):
        cgcl("status", CONFIG)


def test_two_files_cannot_share_a_name(tiny_t5):
    finished(tiny_t5)
    shutil.copy(CONFIG, "copy.yaml")
    with pytest.raises(UserError, match=r"copy\.yaml and trial\.yaml are both named 'trial'"):
        cgcl("report", "copy.yaml")
    CONFIG.unlink()
    assert "O-LoRA" in cgcl("report", "copy.yaml")


def test_a_stages_folder_answers_with_the_runs_limit(tiny_t5):
    folder = finished(tiny_t5, answers="generate", max_answer_tokens=7).runs[0].stages[-1].checkpoint.parent
    assert load_stage(folder).setup.max_answer_tokens == 7
    finished(tiny_t5, answers="generate", max_answer_tokens=9)
    assert load_stage(folder).setup.max_answer_tokens == 9


def test_a_store_may_have_any_root(tiny_t5, tmp_path):
    plan = Plan(write_experiment(tiny_t5).experiment, Store(root=tmp_path / "elsewhere" / "store"))
    finish(plan)
    assert finished_jobs(plan) == {*plan.stages, *plan.evaluations}
    assert not Path("results").exists()


def test_clean_removes_only_what_no_experiment_needs(tiny_t5):
    Path("other-tool.yaml").write_text("a: 1\n---\nb: 2\n")
    dropped = finished(tiny_t5, seeds=1)
    other = finished(tiny_t5, name="other", seeds=2)
    CONFIG.unlink()  # its results folder still says what it needs
    kept = finished(tiny_t5)
    listed = cgcl("clean", "--dry-run")
    assert all(
        str(stage.checkpoint.parent) in listed and stage.checkpoint.exists() for stage in dropped.stages.values()
    )
    cgcl("clean")
    for plan in (kept, other):
        assert finished_jobs(plan) == {*plan.stages, *plan.evaluations}
        assert all(path.exists() for path in plan.data)
    assert not list(kept.store.root.rglob("*seed1/*")) + list(kept.store.data.rglob("*seed1*"))


def holding(text):
    """Parquet compresses, so it is read as a table."""
    import pandas as pd

    files = [file for file in Path("results").rglob("*") if file.is_file()]
    contents = {
        file: pd.read_parquet(file).to_csv().encode() if file.suffix == ".parquet" else file.read_bytes()
        for file in files
    }
    return [file for file, content in contents.items() if text.encode() in content]


def test_erased_rows_are_nowhere_in_the_store_and_learning_goes_on(tiny_t5):
    method = {"name": "olora+replay", "stored_per_class": 9}
    finished(tiny_t5, method)
    text, other = (
        max(Path(f"{task}-train.csv").read_text().splitlines(), key=len).split(",")[0]
        for task in ("colours", "reviews")
    )
    assert {file.suffix for file in holding(text)} == {".parquet", ".json"}
    with pytest.raises(UserError, match="Did you mean 'colours'"):
        cgcl("clean", "--rows", "colors")
    for file in Path().glob("colours-*.csv"):
        file.unlink()
    cgcl("clean", "--rows", "colours")
    assert (holding(text), bool(holding(other))) == ([], True)
    assert reported_stages() == [1, 2]

    longer = with_a_third_task(tiny_t5, method)
    assert pending(longer) == ([3], [3])
    finish(longer)
    assert pending(longer) == ([], [])
    cgcl("report", CONFIG)
    assert list(read_scores("results/trial").query("stage == 3").task) == ["reviews", "more"]
    assert holding(text) == []
    assert read_scores("results/trial").groupby("stage").after_erasure.any().tolist() == [False, False, True]
    CONFIG.write_text(CONFIG.read_text().replace("seeds: 0", "seeds: 1"))
    with pytest.raises(UserError, match=r"task 'colours'.*no file colours-train\.csv"):
        Graph(Plan(load_experiment(CONFIG)), Path("call")).refuse_lost_rows()
