"""A figure that needs a warning carries it wherever it shows."""

from pathlib import Path

import pytest

from benchmarks.invented import fill
from pipeline_lib.api import read_scores
from pipeline_lib.jobs.report import write_report
from pipeline_lib.reporting.score_tables import tables_from_scores
from tests.reporting.invented import panels_of, plan_of, read_csv


def test_a_collapsed_run_is_marked_everywhere():
    plan = plan_of(methods=["nlora", "zeroshot"], seeds=0, orders={"one": "agnews"})
    printed = write_report(fill(plan, lambda *_: 0, off_label=1000))
    assert read_scores(plan.folder).collapsed.tolist() == [True, False]
    assert [run["status"] for run in read_csv(plan.folder / "runs.csv")] == [
        "finished, but collapsed on agnews",
        "finished",
    ]
    for shown in (
        printed,
        *(Path(plan.folder, name).read_text() for name in ("tables/table1.tex", "tables/table1.csv", "report.html")),
    ):
        assert "A run collapsed" in " ".join(shown.split())
    assert ["!" in row.signs for row in tables_from_scores(plan.folder)[0].rows] == [True, False]


@pytest.mark.parametrize(("distinct", "accuracy", "collapsed"), [(1, 25, ["agnews"]), (2, 25, []), (1, 90, [])])
def test_one_answer_for_every_row_is_a_collapse_unless_nearly_all_rows_have_it(distinct, accuracy, collapsed):
    plan = plan_of(methods="nlora", seeds=0, orders={"one": "agnews"})
    [panel] = panels_of(fill(plan, lambda *_: accuracy, rows={"agnews": 20}, distinct_answers=distinct))
    assert [outcome.collapsed_on for outcome in panel.outcomes.values()] == [collapsed]
