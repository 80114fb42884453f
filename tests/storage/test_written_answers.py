"""What becomes of stored answers when the metric changes, texts are erased, or an earlier release made them."""

import json
from pathlib import Path

import pytest

from pipeline_lib.analysis.results import read_results
from pipeline_lib.analysis.scores import collect_scores
from pipeline_lib.jobs.report import write_report
from pipeline_lib.jobs.score import score_experiment, score_marker
from pipeline_lib.scoring import stored
from pipeline_lib.scoring.predictions import read_answers, score_in
from pipeline_lib.spec.config_file import load_experiment
from pipeline_lib.spec.plan import Plan
from pipeline_lib.spec.records import EvaluationRecord
from pipeline_lib.storage.claims import claim
from pipeline_lib.storage.inventory import finished_jobs
from tests.commands.experiments import CONFIG, cgcl
from tests.reporting.scripted import answered, planned
from tests.storage.test_store import holding


def shuffled(run, stage, task, row, expected):
    """ROUGE-L 75, token F1 100, and no exact match."""
    return f"here secret title {row}" if task == "titles" else expected


def scores(plan):
    return collect_scores(read_results(plan))


def titles(plan):
    return scores(plan).query("task == 'titles'").score.tolist()


def with_metric(metric):
    CONFIG.write_text(CONFIG.read_text().replace("target: title", f"target: title\n    metric: {metric}"))
    return Plan(load_experiment(CONFIG))


def test_another_metric_reruns_no_model_and_each_is_worked_out_once(monkeypatch):
    plan = answered(planned(), shuffled)
    score_experiment(plan.experiment)
    other = with_metric("token_f1")
    assert finished_jobs(other) == {*plan.stages, *plan.evaluations}
    assert (score_marker(plan).exists(), score_marker(other).exists()) == (True, False)
    assert titles(other) == [100, 100]
    cgcl("clean")
    monkeypatch.delattr(stored, "row_scores")
    assert (titles(plan), titles(other)) == ([75, 75], [100, 100])


@pytest.mark.parametrize("change", [{"weights_sha256": "other"}, {"revision": 0}, None])
def test_kept_scores_of_other_weights_or_code_and_damaged_ones_are_made_again(change):
    plan = answered(planned(["titles"]), shuffled)
    assert titles(plan) == [75]
    [file] = plan.store.stages.rglob("*.rouge_l.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | change | {"scores": [1, 2]}) if change else "{")
    assert titles(plan) == [75]


def test_damaged_rows_leave_their_task_unscored_and_stop_no_report():
    plan = answered(planned(), shuffled)
    for scoring in plan.runs[0].evaluations[-1].scorings:
        scoring.rows.write_text("cut short")
    assert "Missing 1 of 1 runs" in write_report(plan)
    assert scores(plan).task.tolist() == ["teams"]


def test_deleted_answers_are_written_again_only_if_a_new_metric_needs_them():
    plan = answered(planned(["titles"]), shuffled)
    score_experiment(plan.experiment)
    [evaluation] = plan.evaluations.values()
    evaluation.scorings[0].predictions.unlink()
    assert (evaluation.key in finished_jobs(plan), titles(plan)) == (True, [75])
    other = with_metric("token_f1")
    assert (evaluation.key in finished_jobs(other), titles(other)) == (False, [])


def test_erasure_takes_references_answers_and_quotations_and_leaves_every_score():
    plan = answered(planned(["teams"], monitor="titles"), shuffled)
    write_report(plan)
    assert {file.suffix for file in holding("here secret title")} == {".parquet", ".html"}
    for file in Path().glob("titles-*"):
        file.unlink()
    assert "2 files of answers, 1 reports" in cgcl("clean", "--rows", "titles")
    assert holding("secret") == holding("titles test") == []
    assert plan.folder / "report.html" in holding("teams test")
    assert (titles(plan), titles(with_metric("exact_match"))) == ([75, 75], [0, 0])
    assert finished_jobs(plan) == {*plan.stages, *plan.evaluations}


def test_erasure_takes_answers_that_quote_a_row_in_place_of_a_label():
    def answer(run, stage, task, row, expected):
        return {0: "a quoted secret", 1: "Team 0."}.get(row, expected)

    plan = answered(planned(["teams"], answers="generate"), answer)
    write_report(plan)
    assert {file.suffix for file in holding("quoted secret")} == {".parquet", ".json", ".html"}
    cgcl("clean", "--rows", "teams")
    [score] = EvaluationRecord.read(plan.runs[0].evaluations[0].summary).scores
    assert holding("quoted secret") == []
    assert "quoted secret" not in score_in(score.predictions).model_dump_json()
    assert (score.accuracy, score.off_label) == (80, 1)
    assert read_answers(score)["prediction"].to_pylist()[:3] == ["", "Team 0.", "team 0"]


def test_the_name_of_a_task_erases_all_its_batches():
    answered(planned(["teams"], tasks={"teams": {"batches": 2}}, scenario="class_incremental"))
    for file in Path().glob("teams-*"):
        file.unlink()
    assert holding("teams train")
    cgcl("clean", "--rows", "teams")
    assert holding("teams train") == holding("teams test") == []


def test_a_task_may_be_monitored_in_one_grid_and_learnt_in_another():
    grids = [{"orders": {"one": ["teams"]}, "monitor": "moods"}, {"orders": {"two": ["moods"]}}]
    plan = answered(planned(grids=grids, answers="generate", methods=["olora", "pertask"]))
    write_report(plan)
    assert "never learnt: Per-task LoRA" in " ".join(cgcl("tables", plan.folder).split())


def test_status_and_clean_know_the_bare_model():
    plan = answered(planned(monitor="facts"))
    bare = plan.runs[0].bare
    cgcl("clean")
    assert "done" in (status := cgcl("status", CONFIG)).split()[0]
    assert "scored 3/3" in status
    bare.summary.unlink()
    assert cgcl("status", CONFIG).startswith("waiting")


def as_release_0_2_left_it(**changes):
    """Every answer was generated, and records said nothing of ranking."""
    plan = planned(("teams", "moods"), answers="generate", **changes)
    answered(plan, lambda run, stage, task, row, expected: expected if row else "wrong")
    for evaluation in plan.evaluations.values():
        record = json.loads(evaluation.summary.read_text())
        for score in record["scores"]:
            for key in ("is_written", "is_ranked", "cut_off", "overconfidence"):
                del score[key]
        evaluation.summary.write_text(json.dumps(record))
    return planned(("teams", "moods"), **changes)


def test_generated_scores_stay_until_all_of_a_methods_runs_are_ranked():
    plan = as_release_0_2_left_it(methods=["olora", "inclora"], seeds=[0, 1])

    def shown():
        cgcl("clean")
        rows = scores(plan)
        assert len(rows) == 12
        return set(zip(rows.method, rows.score, rows.ranked, rows.awaits_ranking, strict=True))

    old = {("olora", 90, False, True), ("inclora", 90, False, True)}
    assert shown() == old
    answered(plan, runs=plan.runs[:1])
    assert shown() == old
    answered(plan, runs=plan.runs[:2])
    assert shown() == {("olora", 100, True, False), ("inclora", 90, False, True)}
    answered(plan)
    planned(("teams", "moods"), methods=["olora", "inclora"], seeds=[0, 1])  # as every run renews its claim
    assert shown() == {("olora", 100, True, False), ("inclora", 100, True, False)}
    assert set(plan.store.stages.rglob("scores-*.json")) == {job.summary for job in plan.evaluations.values()}


def test_generated_scores_of_an_erased_task_outlive_the_ranking_of_the_others():
    plan = as_release_0_2_left_it()
    old = scores(plan).score.tolist()
    for file in Path().glob("teams-*"):
        file.unlink()
    cgcl("clean", "--rows", "teams")
    claim(answered(plan), CONFIG)
    cgcl("clean")
    assert scores(plan).score.tolist() == old == [90] * 3


def test_scores_that_the_user_had_generated_do_not_show_under_another_setting():
    answered(planned(["teams"], answers="generate"))
    assert scores(planned(["teams"])).empty
