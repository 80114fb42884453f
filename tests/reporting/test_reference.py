"""The committed studies: results of a released format, which every version must still read."""

import pytest

from pipeline_lib.analysis.scores import read_scores
from pipeline_lib.reporting.build import table_files
from pipeline_lib.reporting.score_tables import tables_from_scores
from pipeline_lib.spec.config_file import load_experiment
from pipeline_lib.spec.plan import Plan
from tests.support import ROOT

REFERENCE = ROOT / "results" / "reference"
CONFIGS = {REFERENCE: REFERENCE / "study.yaml"} | {
    scores.parent: ROOT / "config" / f"{scores.parent.name}.yaml" for scores in sorted(REFERENCE.glob("*/scores.csv"))
}
pytestmark = pytest.mark.parametrize("study", CONFIGS, ids=lambda study: study.name)


def test_the_committed_tables_are_those_of_the_committed_scores(study):
    committed = {f"tables/{file.name}": file.read_bytes() for file in (study / "tables").iterdir()}
    assert table_files(tables_from_scores(study)) == committed


def test_the_scores_hold_every_run_of_the_committed_config(study):
    planned = Plan(load_experiment(CONFIGS[study])).runs
    final = read_scores(study).query("stage == stages")
    found = set(zip(final["method"], final["order"], final["seed"], strict=True))
    assert found == {(run.method_config.label, run.order, run.seed) for run in planned}
