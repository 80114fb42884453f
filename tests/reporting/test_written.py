"""Written answers, monitored tasks, ranked labels and growing label sets, from stored answers to tables."""

import re
from pathlib import Path
from statistics import stdev

import pandas as pd
import pytest

from pipeline_lib.analysis.results import by_run, read_results
from pipeline_lib.analysis.scores import collect_scores, read_scores
from pipeline_lib.commands import tune
from pipeline_lib.engine.answering import Answer
from pipeline_lib.errors import UserError
from pipeline_lib.reporting.build import build_report, table_files
from pipeline_lib.reporting.excerpts import find_excerpts
from pipeline_lib.reporting.plain import as_text
from pipeline_lib.reporting.score_tables import main_table, tables_from_scores
from tests.reporting.invented import panels_of, rows_of, table_of
from tests.reporting.scripted import answered, planned


def fading(run, stage, task, row, expected):
    """After stage 2, titles 6 and 7 are half right, title 8 is empty, and title 9 runs into the limit."""
    if (task, stage) == ("titles", 2) and row >= 6:
        return {8: "", 9: Answer("<b>on and on", False, None, cut_off=True)}.get(row, "secret title of mine")
    return "team 0" if (task, row) == ("teams", 1) else expected


def scores_of(plan):
    return collect_scores(read_results(plan))


def test_a_mixed_order_has_each_tasks_own_score_and_error():
    plan = answered(planned(), fading)
    titles, teams = scores_of(plan).query("stage == 2").to_dict("records")
    by_row = [100] * 6 + [50, 50, 0, 0]
    assert (titles["metric"], titles["score"], titles["cut_off"], titles["ranked"]) == ("rouge_l", 70, 1, False)
    assert titles["standard_error"] == pytest.approx(stdev(by_row) / 10**0.5, abs=1e-4)
    assert all(pd.isna(titles[name]) for name in ("accuracy", "correct", "off_label", "calibration_error"))
    assert (teams["metric"], teams["score"], teams["accuracy"], teams["ranked"]) == ("accuracy", 90, 90, True)
    assert teams["standard_error"] == pytest.approx(9.4868)
    [row] = rows_of(table_of(plan, "metrics"))
    assert [row[name] for name in ("Final average", "Forgetting", "Cut off")] == ["80.00", "30.00", "10.00"]
    text = " ".join(as_text(main_table(*panels_of(plan))).split())
    assert "Average score (0 to 100)" in text
    assert "ROUGE-L for titles; accuracy for teams" in text
    assert "Labels were ranked, not generated for teams" in text
    assert [score for [(_, score)] in tune._scores(plan, [0]).values()] == [80]


def test_the_page_leads_with_the_answer_and_the_files_rebuild_its_tables():
    methods = ["olora", "seqlora"]
    plan = planned(methods=methods, monitor="facts", report={"decimals": 1, "latex_notes": False, "examples": 2})
    answered(plan, lambda run, *place: fading(run, *place) if run.method_config.label == "seqlora" else place[-1])
    printed = build_report(plan)
    assert ("80.0\n" in printed, "80.00" in printed, "monitored tasks" in printed) == (True, False, True)
    page = (plan.folder / "report.html").read_text()
    assert re.findall(r'<table id="(\w+)"|alt="([^"]+)"', page)[:3] == [
        ("table1", ""),
        ("", "Each task over time"),
        ("table1_monitor", ""),
    ]
    assert "table1_forgetting_statistics" not in page, "one seed gives it nothing to say"
    assert not any(title in page for title in ("<b>on", ">Not a label<", ">p (Holm)<", ">Dropped<"))
    assert "&lt;b&gt;on and on" in page
    latex = (plan.folder / "tables/table1.tex").read_text()
    assert ("80.0" in latex, "updates" in latex, "One seed" in latex) == (True, False, False)
    rebuilt = table_files(tables_from_scores(plan.folder, settings=plan.experiment.report), latex_notes=False)
    assert b"Low with rows" in rebuilt["tables/table1_statistics.csv"]
    assert rebuilt == {name: (plan.folder / name).read_bytes() for name in rebuilt}


def test_the_rows_that_lost_most_are_quoted_after_each_stage():
    plan = answered(planned(), fading)
    [panel], results = panels_of(plan), by_run(read_results(plan))
    titles, _ = find_excerpts(panel, results, 1)
    [quoted] = titles.quotations
    assert "titles test 8" in quoted.text
    assert quoted.stages == [("1. titles", [("secret title 8 here", 100)]), ("2. teams", [("", 0)])]
    assert find_excerpts(panel, results, 0) == []


def test_monitored_tasks_have_their_own_table_and_count_in_no_average():
    def answer(run, stage, task, row, expected):
        return "wrong" if task == "facts" and row < (1, 2, 6)[stage] else expected

    plan = answered(planned(monitor="facts"), answer)
    [row] = rows_of(table_of(plan, "monitor"))
    shown = [row[name] for name in ("Task", "Bare model", "Stage 1", "Stage 2", "Change")]
    assert shown == ["facts", "90.00", "80.00", "40.00", "-50.00"]
    [row] = rows_of(table_of(plan, "metrics"))
    assert (row["Final average"], row["Over stages"], row["Forgetting"]) == ("100.00", "100.00", "0.00")
    assert scores_of(plan).query("monitor").stage.tolist() == [0, 1, 2]


def test_forward_transfer_is_against_the_measured_run_of_each_task_alone():
    def answer(run, stage, task, row, expected):
        misses = {"titles": 1, "teams": 4} if run.method_config.label == "pertask" else {"titles": stage**3, "teams": 1}
        return "wrong" if row < misses[task] else expected

    olora, pertask = rows_of(table_of(answered(planned(methods=["olora", "pertask"]), answer), "metrics"))
    assert (olora["Forward transfer"], pertask["Forward transfer"]) == ("15.00", "")
    assert "Forward transfer" not in rows_of(table_of(planned(), "metrics"))[0]


def test_a_growing_task_is_scored_and_calibrated_over_all_its_classes():
    def answer(run, stage, task, row, expected):
        return "mood 0" if (task, stage) == ("teams", 2) and row < 15 else expected

    config = {"order": ("teams", "moods"), "sizes": {"teams": 30}}
    plan = answered(planned(**config, scenario="class_incremental"), answer, confidence=0.75)
    [row] = rows_of(table_of(plan, "metrics"))
    # 25 of 40 rows are right. Batch by batch the average would be 75, and the calibration error 25.
    assert (row["Final average"], row["Over stages"], row["Calibration error"]) == ("62.50", "81.25", "12.50")
    assert "over all classes" in main_table(*panels_of(plan)).caption
    [row] = rows_of(table_of(answered(planned(**config), answer, confidence=0.75), "metrics"))
    assert (row["Final average"], row["Calibration error"]) == ("75.00", "25.00")


@pytest.mark.parametrize("change", [{"scenario": "class_incremental"}, {"answers": "generate"}])
def test_seeds_that_were_asked_differently_are_never_pooled(change):
    plan = planned(("teams", "moods"), table="one", grids=[{"seeds": 0}, {"seeds": 1} | change])
    answered(plan, lambda run, stage, task, row, expected: "wrong" if row < run.seed else expected)
    table = main_table(*panels_of(plan))
    assert [row["Order-mine"] for row in rows_of(table)] == ["100.00", "90.00"]
    assert len(table.sections) == 2


def test_files_that_scored_a_task_by_different_metrics_are_not_read_as_one():
    for seed, metric in enumerate(("rouge_l", "token_f1")):
        scores_of(answered(planned(seeds=seed, tasks={"titles": {"metric": metric}}))).to_csv(
            f"{seed}.csv", index=False
        )
    with pytest.raises(UserError, match=r"conflicting results for .*task titles"):
        read_scores(Path("0.csv"), Path("1.csv"))


@pytest.mark.parametrize(
    ("answer", "collapsed"),
    [(lambda row: "the same", True), (lambda row: "" if row else "one", True), (lambda row: f"poor {row}", False)],
)
def test_written_answers_collapse_when_empty_or_alike_and_not_when_merely_wrong(answer, collapsed):
    plan = answered(planned(["titles"]), lambda run, stage, task, row, expected: answer(row))
    assert scores_of(plan).collapsed.tolist() == [collapsed]
