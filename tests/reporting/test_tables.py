import shutil
from pathlib import Path

import pytest

from benchmarks.invented import fill
from pipeline_lib.analysis.results import by_run, read_results
from pipeline_lib.data.examples import Example, ExampleSet
from pipeline_lib.reporting import score_tables
from pipeline_lib.reporting.latex import as_latex
from pipeline_lib.reporting.plain import as_text
from pipeline_lib.reporting.record_tables import record_tables
from pipeline_lib.reporting.table import rounded
from pipeline_lib.spec.records import Origin
from pipeline_lib.spec.task import Task
from tests.reporting.invented import panels_of, plan_of, rows_of, table_of
from tests.reporting.programs import needs_latex, typeset


def by_order_and_seed(run, stage, scoring):
    return 20 * int(run.order) + run.seed


def main_table(plan):
    return score_tables.main_table(*panels_of(plan))


def test_the_spread_of_an_average_is_over_seeds_and_not_over_orders():
    table = main_table(fill(plan_of(methods="olora", orders=[1, 2, 3]), by_order_and_seed))
    [row] = rows_of(table)
    assert (row["Order-1"], row["Order-1 sd"], row["Avg"], row["Avg sd"]) == ("21.00", "1.00", "41.00", "1.00")
    assert table.notes == ["Mean ± sd over 3 seeds."]


def test_a_failed_seed_shows_as_two_of_three_and_is_named():
    def finished(run, stage):
        return (run.order, run.seed, stage) != ("3", 2, 4)

    table = main_table(fill(plan_of(methods="olora", orders=[1, 2, 3]), by_order_and_seed, finished))
    [row] = rows_of(table)
    assert (row["Order-3"], row["Order-3 seeds"], row["Order-3 planned"]) == ("60.50", "2", "3")
    assert (row["Order-1 seeds"], row["Avg"], row["Avg seeds"]) == ("3", "40.50", "2")
    assert "60.50 ± 0.71 (2/3)" in as_text(table)
    assert as_latex(table).count("(2/3)") == 2
    assert "Missing 1 of 9 runs: O-LoRA (Order-3 seed 2)." in as_latex(table)


def test_a_missing_order_blanks_the_average_and_a_missing_method_keeps_its_row():
    def finished(run, stage):
        return run.order == "1" and run.method_config.label == "olora"

    table = main_table(fill(plan_of(orders=[1, 3]), by_order_and_seed, finished))
    olora, cgcl = rows_of(table)
    assert (olora["Order-1"], olora["Order-3"], olora["Avg"], olora["Avg seeds"]) == ("21.00", "", "", "0")
    assert (cgcl["Order-1"], cgcl["Order-1 planned"]) == ("", "3")
    assert table.notes[-1] == "Missing 9 of 12 runs: O-LoRA (Order-3 seeds 0, 1, 2), O-LoRA + CGCL (every run)."


def test_a_method_planned_for_fewer_orders_gets_no_average_over_them_all():
    plan = plan_of(grids=[{"methods": "olora", "orders": [1, 3]}, {"methods": "seqlora", "orders": [3]}])
    _, seqlora = rows_of(main_table(fill(plan, by_order_and_seed)))
    assert (seqlora["Order-1"], seqlora["Order-3"], seqlora["Avg"]) == ("", "61.00", "")


def test_ties_as_printed_are_all_marked_and_rows_keep_the_configs_order():
    finals = {"seqlora": 70.001, "olora": 69.99, "inclora": 70.004}
    plan = plan_of(methods=list(finals), orders={"two": ["agnews", "yelp"]}, seeds=0)
    rows = dict.fromkeys(("agnews", "yelp"), 100_000)
    table = main_table(fill(plan, lambda run, *_: finals[run.method_config.label], rows=rows))
    assert [(row.title, row.cells[0].text, row.cells[0].best) for row in table.rows] == [
        ("SeqLoRA", "70.00", True),
        ("O-LoRA", "69.99", False),
        ("IncLoRA", "70.00", True),
    ]
    assert as_latex(table).count(r"\textbf{70.00}") == 2


def test_rounding_shows_neither_a_negative_zero_nor_the_order_of_a_sum():
    assert rounded(-0.001) == "0.00"
    assert rounded(12.125 + 1e-13) == rounded(12.125 - 1e-13)


def test_models_and_sample_sizes_are_never_pooled():
    def accuracy(run, *_):
        return run.samples / 10 + ("large" in run.model.name)

    config = {"models": ["google-t5/t5-small", "google-t5/t5-large"], "samples": [500, 100], "methods": "olora"}
    apart = [
        row for panel in panels_of(fill(plan_of(**config), accuracy)) for row in rows_of(score_tables.main_table(panel))
    ]
    expected = [
        ("small", "100", "10.00"),
        ("large", "100", "11.00"),
        ("small", "500", "50.00"),
        ("large", "500", "51.00"),
    ]
    assert [(row["Model"][-5:], row["Samples"], row["Order-mine"]) for row in apart] == expected
    together = main_table(plan_of(**config, table="all"))
    assert {(row["Model"][-5:], row["Samples"], row["Order-mine"]) for row in rows_of(together)} == set(expected)
    assert len(together.sections) == 4


def test_tables_get_distinct_safe_names():
    plan = plan_of(grids=[{"table": name} for name in ("1", "α", "β", "../A", "a", "1_cost")] + [{}])
    names = [panel.name for panel in panels_of(plan)]
    assert names[:2] == ["table1", "table2"]
    assert len(set(names)) == 7
    assert all(name.replace("-", "").isalnum() and name.isascii() for name in names)


def test_privileges_and_conditions_are_marked_in_every_table():
    methods = ["progprompt", "olora+replay", {"name": "olora", "train": {"steps": 7}}]
    plan = fill(plan_of(methods=methods, test_samples=200, score_on="heldout"), substitutes=["amazon"])
    for table in (main_table(plan), table_of(plan, "cost"), table_of(plan, "metrics")):
        assert [row.signs for row in table.rows] == ["†,a", "‡,a", "b"]
        text = " ".join(as_latex(table).split())
        for remark in ("task identity", "Stores examples", "held-out", "at most 200 rows", "splits: amazon."):
            assert remark in text
        assert r"\textsuperscript{b}7 updates per task, batch 8." in text


def test_seeds_with_different_settings_are_not_pooled_in_silence():
    plan = plan_of(methods="olora", grids=[{"seeds": 0}, {"seeds": 1, "train": {"learning_rate": 0.5}}])
    assert "Settings differ" in rows_of(main_table(fill(plan)))[0]["Notes"]


def test_a_joint_method_learns_of_substitutes_from_its_samples():
    plan = fill(plan_of(methods="multitask", score_after="last_task", seeds=0))
    sample = ExampleSet(Task(name="dbpedia", header="", labels=("a",)), Origin(content_id="x", substitute=True), [])
    sample.examples.append(Example(0, "text", "a"))
    sample.write(plan.runs[0].stages[-1].data[0])
    notes = rows_of(main_table(plan))[0]["Notes"]
    assert "splits: dbpedia." in notes
    assert "300 updates in all" in notes


def test_deleting_checkpoints_loses_the_cost_but_no_score():
    plan = fill(plan_of(methods="olora", orders=[1]), by_order_and_seed)
    for stage in plan.stages.values():
        shutil.rmtree(stage.checkpoint)
    assert rows_of(main_table(plan))[0]["Order-1"] == "21.00"
    assert "table1_cost" not in [table.name for table in record_tables(*panels_of(plan), by_run(read_results(plan)))]


@pytest.mark.parametrize(
    ("method", "training", "evaluation"),
    [("olora", "0.50", "0.20"), ("progprompt", "0.50", "0.10"), ("multitask", "0.17", "0.20")],
)
def test_cost_counts_each_piece_of_work_once(method, training, evaluation):
    """A stage takes 10 seconds, and a pass over a task 2."""
    [row] = rows_of(table_of(fill(plan_of(methods=method)), "cost"))
    assert (row["Updates"], row["Training (min)"], row["Evaluation (min)"]) == ("300", training, evaluation)
    assert (row["Trainable parameters"], row["Stored (MB)"], row["Peak memory (GB)"]) == ("294912", "3.00", "2.00")


def test_stored_examples_count_as_stored_bytes():
    rows = rows_of(table_of(fill(plan_of(methods=["olora", "olora+replay"])), "cost"))
    assert [row["Stored (MB)"] for row in rows] == ["3.00", "3.01"]


def test_rows_really_used_and_the_methods_counts_are_reported():
    plan = plan_of(orders={"nli": ["mnli", "cb"]}, samples=500)
    fill(plan, rows={"mnli": 7469}, counts={"pseudo_samples": 12}, substitutes=["cb"])
    mnli, cb = rows_of(table_of(plan, "data"))
    assert (mnli["Training rows"], mnli["Scoring rows"], mnli["Scoring dropped"]) == ("500", "7469", "131")
    assert (cb["Training rows"], cb["Training shortened"], cb["Scoring shortened"]) == ("250", "1", "3")
    assert (cb["Training substitute"], cb["Scoring substitute"]) == ("yes", "no")
    assert rows_of(table_of(plan, "counts"))[0]["Pseudo samples"] == "12.00"


@needs_latex
def test_a_table_of_many_rows_still_fits_its_page():
    methods = [{"name": "olora", "label": f"Row {number}"} for number in range(70)]
    Path("long.tex").write_text(as_latex(main_table(fill(plan_of(methods=methods, seeds=0)))))
    assert "Row69" in typeset(["long.tex"]).replace(" ", "")
