from pathlib import Path

import pandas as pd
import pytest

from benchmarks.invented import fill
from pipeline_lib.analysis.results import read_results
from pipeline_lib.analysis.scores import collect_scores, read_scores
from pipeline_lib.errors import UserError
from pipeline_lib.reporting.build import table_files
from pipeline_lib.reporting.score_tables import score_tables, tables_from_scores
from tests.commands.experiments import cgcl
from tests.reporting.invented import panels_of, plan_of, rows_of


def save(plan, name="scores.csv"):
    collect_scores(read_results(plan)).to_csv(name, index=False)
    return Path(name)


def test_names_that_look_like_numbers_or_blanks_stay_text():
    labels = ["007", "NA", "nan", "1e3", "True", "=1+1", 'a,"b"\nc']
    plan = fill(plan_of(methods=[{"name": "olora", "label": label} for label in labels], orders={"01": ["cb"]}))
    scores = read_scores(save(plan))
    assert (scores["method"].unique().tolist(), scores["order"][0]) == (labels, "01")
    pd.testing.assert_frame_equal(scores, collect_scores(read_results(plan)), check_exact=True)


def test_a_row_gives_its_place_its_count_and_its_predictions():
    plan = fill(plan_of(methods="olora", seeds=4), lambda *_: 100 / 3, rows={"dbpedia": 300})
    scores = read_scores(save(plan))
    first = scores.iloc[0]
    assert first[:7].to_dict() == {
        **{"model": "google-t5/t5-small", "method": "olora", "samples": "100", "order": "mine"},
        **{"seed": 4, "stage": 1, "task": "dbpedia"},
    }
    assert (first["accuracy"], first["rows"], first["correct"], first["standard_error"]) == (100 / 3, 300, 100, 2.7217)
    assert first["predictions"] == str(plan.runs[0].evaluations[0].scorings[0].predictions)
    assert scores["stage"].tolist() == [1, 2, 2, 3, 3, 3]


def test_scores_alone_rebuild_the_same_tables_missing_runs_included():
    plan = plan_of(orders=[1, 2, 3], cue_share=0.5, grids=[{}, {"table": "again", "orders": [1]}])
    fill(plan, finished=lambda run, stage: run.order != "3" and run.seed != 2)
    expected = [table for panel in panels_of(plan) for table in score_tables(panel, plan.experiment.report)]
    path = save(plan)
    assert len(expected) == 12
    assert table_files(tables_from_scores(path)) == table_files(expected)
    assert not pd.read_csv(path).duplicated(["method", "order", "seed", "stage", "task", "cue"]).any()


def test_several_files_are_read_as_one_and_a_shared_run_counts_once():
    whole = fill(plan_of())
    paths = [save(plan_of(seeds=seeds), f"{seeds}.csv") for seeds in ([0, 1], [1, 2])]
    assert table_files(tables_from_scores(*paths)) == table_files(tables_from_scores(save(whole)))
    assert rows_of(tables_from_scores(*paths)[0])[0]["Order-mine seeds"] == "3"


@pytest.mark.parametrize("change", [{"train": {"steps": 5}}, {"orders": {"mine": ["cb", "rte"]}}])
def test_files_that_use_one_name_for_different_runs_are_refused(change):
    paths = save(fill(plan_of()), "a.csv"), save(fill(plan_of(**change)), "b.csv")
    with pytest.raises(UserError, match=r"a\.csv, b\.csv hold conflicting results for .*order mine"):
        read_scores(*paths)


@pytest.mark.parametrize("content", ["", "model,method\na,b\n"])
def test_another_file_is_refused_by_name(content):
    Path("other.csv").write_text(content)
    with pytest.raises(UserError, match=r"other\.csv"):
        read_scores(Path("other.csv"))


def test_a_file_without_scores_is_refused():
    with pytest.raises(UserError, match="no scores in"):
        tables_from_scores(save(plan_of()))


def test_the_command_writes_the_tables_against_the_chosen_reference():
    path = save(fill(plan_of()))
    printed = cgcl("tables", path, "--reference", "olora+cgcl", "--out", "again")
    [row] = pd.read_csv("again/tables/table1_statistics.csv").to_dict("records")
    assert (row["Method"], row["Against"]) == ("O-LoRA", "O-LoRA + CGCL")
    assert f"{row['Difference']:.2f}" in printed
    with pytest.raises(UserError, match=r"'epi'.*olora\+cgcl"):
        cgcl("tables", path, "--reference", "epi")


@pytest.mark.parametrize("change", [{"score_on": "heldout"}, {"test_samples": 5}, {"cue_share": 0.9}])
def test_seeds_that_were_scored_differently_are_never_pooled(change):
    paths = save(fill(plan_of(seeds=[0, 1])), "a.csv"), save(fill(plan_of(seeds=2, **change)), "b.csv")
    with pytest.raises(UserError, match="conflicting results for"):
        tables_from_scores(*paths)


def test_a_task_with_fewer_rows_than_the_caption_says_is_named():
    scores = read_scores(save(fill(plan_of())))
    scores.loc[scores.task == "amazon", "train_rows"] = 16
    scores.to_csv("scores.csv", index=False)
    assert "fewer training rows than were asked for: amazon 16." in cgcl("tables", ".")
