import numpy as np
import pytest
from scipy import stats

from benchmarks.invented import fill
from pipeline_lib.analysis.outcomes import Outcome
from pipeline_lib.analysis.slots import Entry, Order, Slot
from pipeline_lib.analysis.statistics import compare, holm
from pipeline_lib.errors import UserError
from pipeline_lib.reporting.comparisons import statistics_table
from pipeline_lib.reporting.panel import find_panels
from pipeline_lib.reporting.score_tables import main_table
from pipeline_lib.spec.report_settings import ReportSettings
from tests.reporting.invented import panels_of, plan_of, rows_of

EXPERIMENTS = 1000


def statistics_of(plan, name="final_average"):
    return rows_of(statistics_table(*panels_of(plan), plan.experiment.report, name))


def test_the_paired_test_matches_scipy():
    ours, theirs = [61.0, 64.5, 58.2, 66.1], [60.1, 61.0, 57.9, 62.0]
    found = compare(dict(enumerate(ours)) | {9: 0.0}, dict(enumerate(theirs)), 0.9)
    expected = stats.ttest_rel(ours, theirs)
    assert found.seeds == 4
    assert found.p == pytest.approx(expected.pvalue)
    assert found.interval == pytest.approx(tuple(expected.confidence_interval(0.9)))


def test_holm_matches_a_hand_calculation_and_counts_untested_comparisons():
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])
    assert holm([0.01, None, 0.9]) == [pytest.approx(0.03), None, 1.0]


def simulated_tables(advantage):
    """Five methods, three orders and three seeds. The orders of a seed share a method's luck with its rows."""
    [template] = panels_of(fill(plan_of(methods="olora", seeds=0)))[0].outcomes.values()
    slots = [
        Slot(None, Entry("model", "100", method), Order(order, order), seed, method, False, False, method)
        for method in "abcde"
        for order in "123"
        for seed in range(3)
    ]
    random = np.random.default_rng(0)
    for _ in range(EXPERIMENTS):
        finals = 60 + random.normal(0, 2, (5, 1, 3)) + random.normal(0, 5, (3, 1)) + random.normal(0, 0.5, (5, 3, 3))
        finals[1:] += advantage
        outcomes = {
            slot.key: Outcome(template.final_rows, template.scores, {"final_average": final}, [])
            for slot, final in zip(slots, finals.ravel().tolist(), strict=True)
        }
        yield finals, rows_of(statistics_table(*find_panels(slots, outcomes), ReportSettings()))


def test_with_no_true_difference_about_five_percent_come_out_significant():
    finals, tables = zip(*simulated_tables(advantage=0), strict=True)
    rows = [row for table in tables for row in table]
    uncorrected = np.mean([float(row["p"].lstrip("<")) < 0.05 for row in rows])
    covered = np.mean([float(row["Low"]) <= 0 <= float(row["High"]) for row in rows])
    any_claim = np.mean([any(row["Verdict"] != "not significant" for row in table) for table in tables])
    runs = np.reshape(finals, (EXPERIMENTS, 5, 9))
    orders_as_runs = np.mean(stats.ttest_rel(runs[:, 1], runs[:, 0], axis=1).pvalue < 0.05)
    print(f"{uncorrected=:.3f} {covered=:.3f} {any_claim=:.3f} {orders_as_runs=:.3f}")
    assert 0.04 < uncorrected < 0.06
    assert 0.94 < covered < 0.96
    assert 0.025 < any_claim < 0.065
    assert orders_as_runs > 0.25, "the simulation must be able to expose the wrong unit"


def test_true_differences_are_found_with_their_direction():
    def accuracy(run, stage, scoring):
        gain = {"olora": 0, "olora+cgcl": 10 + run.seed / 10, "seqlora": -10 - run.seed / 10}[run.method_config.label]
        return 50 + 9 * run.seed + gain * (2 if scoring.cue == "reversed" else 1)

    plan = fill(plan_of(methods=["seqlora", "olora", "olora+cgcl"], cue_share=1), accuracy)
    found = [(row["Method"], row["Against"], row["Difference"], row["Verdict"]) for row in statistics_of(plan)]
    assert found == [("SeqLoRA", "O-LoRA", "-10.10", "worse"), ("O-LoRA + CGCL", "O-LoRA", "10.10", "better")]
    gaps = [(row["Difference"], row["Verdict"]) for row in statistics_of(plan, "cue_gap")]
    assert gaps == [("10.10", "worse"), ("-10.10", "better")]


def test_many_orders_do_not_make_up_for_few_seeds():
    [row] = statistics_of(fill(plan_of(orders=[1, 2, 3], seeds=[0, 1])))
    assert (row["Difference seeds"], row["p"], row["Low"], row["Verdict"]) == ("2", "", "", "too few seeds")


def test_orders_with_a_seed_each_have_an_average_and_a_test_once_all_have_finished():
    def accuracy(run, *_):
        return 20 * int(run.order) + (1 + run.seed) * (run.method_config.label != "olora")

    plan = plan_of(grids=[{"orders": [seed + 1], "seeds": seed} for seed in range(3)])
    fill(plan, accuracy, finished=lambda run, stage: run.seed < 2)
    assert [row["Avg"] for row in rows_of(main_table(*panels_of(plan)))] == ["", ""]
    assert [row["Avg"] for row in rows_of(main_table(*panels_of(fill(plan, accuracy))))] == ["40.00", "42.00"]
    [row] = statistics_of(plan)
    assert (row["Difference"], row["Difference seeds"]) == ("2.00", "3")
    assert float(row["p"]) == pytest.approx(stats.ttest_1samp([1, 2, 3], 0).pvalue, abs=1e-4)


def test_the_same_difference_in_every_seed_is_not_certainty():
    [row] = statistics_of(fill(plan_of(), lambda run, *_: 50 + run.seed + 0.1 * (run.method_config.label != "olora")))
    assert (row["Difference"], row["p"], row["Verdict"]) == ("0.10", "", "no spread to test")


@pytest.mark.parametrize(
    ("reference", "against"), [(None, ["SeqLoRA", "SeqLoRA", "IncLoRA"]), ("inclora", ["IncLoRA"] * 3)]
)
def test_the_reference_is_the_chosen_one_or_else_the_host(reference, against):
    plan = plan_of(methods=["seqlora", "seqlora+cgcl", "inclora", "inclora+cgcl"], report={"reference": reference})
    assert [row["Against"] for row in statistics_of(fill(plan))] == against


def test_a_misspelt_reference_fails_before_anything_runs():
    with pytest.raises(UserError, match=r"report.reference: unknown method 'olra'.*olora, olora\+cgcl"):
        plan_of(report={"reference": "olra"})


def test_less_forgetting_is_better():
    def accuracy(run, stage, scoring):
        is_old = scoring.task != run.tasks[stage - 1]
        return 80 - is_old * (20 if run.method_config.label == "olora" else 10 + run.seed)

    [row] = statistics_of(fill(plan_of(), accuracy), "forgetting")
    assert (row["Method"], row["Difference"], row["Verdict"]) == ("O-LoRA + CGCL", "-9.00", "better")


def test_a_label_does_not_change_what_a_method_is_tested_against():
    methods = ["seqlora", {"name": "inclora", "label": "Host"}, {"name": "inclora+cgcl", "label": "Ours"}]
    against = {row["Method"]: row["Against"] for row in statistics_of(fill(plan_of(methods=methods)))}
    assert against == {"Host": "SeqLoRA", "Ours": "Host"}
    rows = statistics_of(fill(plan_of(methods=methods, report={"reference": "inclora+cgcl"})))
    assert {row["Against"] for row in rows} == {"Ours"}
