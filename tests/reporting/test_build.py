import json
import subprocess
import sys

import pytest

from benchmarks.invented import fill
from pipeline_lib.reporting.build import build_report
from pipeline_lib.spec.config_file import load_experiment
from pipeline_lib.spec.plan import Plan
from tests.reporting.invented import plan_of, read_csv
from tests.reporting.programs import browse, needs_chromium, needs_latex, typeset
from tests.support import ROOT


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def test_a_report_of_nothing_says_what_is_missing():
    plan = plan_of()
    assert "Missing 6 of 6 runs: O-LoRA (Order-mine seeds 0, 1, 2)" in build_report(plan)
    assert read_csv(plan.folder / "scores.csv") == []
    assert {row["status"] for row in read_csv(plan.folder / "runs.csv")} == {
        "unfinished: 0 of 3 stages trained, 0 of 3 scored"
    }
    assert "0 of 6 runs" in (plan.folder / "report.html").read_text()
    assert (names_in(plan.folder / "tables"), names_in(plan.folder / "figures")) == (
        {"table1.csv", "table1.tex"},
        set(),
    )


def test_exhibits_that_no_longer_apply_go_and_the_users_files_stay():
    plan = fill(plan_of(methods="zeroshot", samples=[20, 50, 100], orders={"one": ["cb"]}, seeds=0, table="sizes"))
    build_report(plan)
    assert {"samples1.pdf", "table-sizes_tasks.png"} <= names_in(plan.folder / "figures")
    own = [plan.folder / name for name in ("tables/table9.tex", "figures/figure2.png", "notes.txt")]
    for path in own:
        path.write_text("mine")
    build_report(plan_of())
    assert names_in(plan.folder / "tables") == {"table1.csv", "table1.tex", "table9.tex"}
    assert names_in(plan.folder / "figures") == {"figure2.png"}
    assert [path.read_text() for path in own] == ["mine"] * 3


def test_a_damaged_record_is_named_and_left_out(caplog):
    plan = fill(plan_of())
    summary = plan.runs[0].evaluations[0].summary
    summary.write_text("{")
    build_report(plan)
    assert f"{summary} is damaged" in caplog.text
    assert str(summary.parent) not in (plan.folder / "scores.csv").read_text()


def test_reporting_imports_no_torch():
    program = "import sys, pipeline_lib.reporting.build; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    """The report of the paper's whole grid, on invented records."""
    folder = tmp_path_factory.mktemp("paper")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        plan = fill(Plan(load_experiment(ROOT / "config" / "config.yaml")))
        build_report(plan)
    return folder / plan.folder


@pytest.mark.parametrize(
    ("number", "model", "samples"),
    [(1, "t5-large", "100"), (2, "Llama-2-7b-hf", "100"), (3, "t5-large", "500"), (4, "Llama-2-7b-hf", "500")],
)
def test_the_papers_grid_yields_tables_1_to_4(paper, number, model, samples):
    rows = read_csv(paper / f"tables/table{number}.csv")
    methods = ["ProgPrompt", "LFPT5", "EPI", "SAPT-LoRA", "O-LoRA", "O-LoRA + DA", "O-LoRA + CGCL"]
    assert [row["Method"] for row in rows] == methods
    assert {(row["Model"].split("/")[1], row["Samples"]) for row in rows} == {(model, samples)}
    columns = [name.removesuffix(" sd") for name in rows[0] if name.endswith(" sd")]
    assert columns == ["Order-1", "Order-2", "Order-3", "Standard Avg", "Order-4", "Order-5", "Order-6", "Long Avg"]
    assert {row[f"{column} seeds"] for row in rows for column in columns} == {"3"}
    beside = read_csv(paper / f"tables/table{number}_published.csv")
    assert [row["Method"] for row in beside if row["Source"] == "Difference"] == methods


def test_table_5_repeats_table_1_at_the_usual_alpha(paper):
    _, usual, _ = read_csv(paper / "tables/table5.csv")
    assert usual["Order-6"] == read_csv(paper / "tables/table1.csv")[-1]["Order-6"] != ""
    beside = read_csv(paper / "tables/table5_published.csv")
    assert [row["Order-6"] for row in beside if row["Source"].startswith("Published")] == ["62.32", "60.87", "61.53"]


def test_the_papers_grid_yields_figures_2_and_3(paper):
    assert {path.stem for path in paper.glob("figures/figure*")} == {"figure2", "figure3"}
    for name in ("figure2", "figure3"):
        assert (paper / f"figures/{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (paper / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
    assert {f"table1_{kind}.png" for kind in ("curves", "matrices", "forgetting", "training")} <= names_in(
        paper / "figures"
    )


def test_every_run_says_where_it_came_from(paper):
    runs = read_csv(paper / "runs.csv")
    run = runs[-1]
    assert len(runs) == 531
    assert (run["model"], run["samples"], run["order"], run["seed"]) == ("google-t5/t5-large", "100", "6", "2")
    assert (run["batch_size"], run["precision"], run["versions"]) == ("128", "fp32", "torch 2.13.0")
    assert json.loads(run["settings"])["alpha"] == 0.005
    assert json.loads(run["data"])["wic"] == ["train-wic", "test-wic"]
    assert (paper.parents[1] / run["checkpoint"] / "stage.json").is_file()


@needs_latex
def test_every_table_of_the_paper_compiles_and_fits_its_page(paper):
    tables = sorted(paper.glob("tables/*.tex"))
    assert typeset(tables).count("\f") == len(tables) == 35


@needs_chromium
def test_the_page_opens_offline_and_a_number_leads_to_its_provenance(paper):
    seen = browse(paper / "report.html")
    assert len(seen["images"]) == 25
    for fact in ("google-t5/t5-large", "df1b051c", "fp32", "torch 2.13.0", '"method": "progprompt"', "train-dbpedia"):
        assert fact in seen["provenance"]
