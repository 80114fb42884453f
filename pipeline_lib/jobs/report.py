"""Builds `results/<name>/`, and records which settings it was built for."""

from pathlib import Path

from pipeline_lib.files import write_text
from pipeline_lib.spec.identity import digest
from pipeline_lib.spec.plan import Plan
from pipeline_lib.spec.settings import Experiment

MARKER_PREFIX = ".finished-"


def report_marker(plan: Plan) -> Path:
    """Holds the table of a finished report. Any change to the experiment, its data or its models renames it."""
    return plan.folder / f"{MARKER_PREFIX}{digest(plan.experiment.model_dump_json(), list(plan.evaluations))}"


def write_report(plan: Plan) -> str:
    """Report what has finished, and return the table. Markers go first, so that changing a setting back shows."""
    from pipeline_lib.reporting.build import build_report

    for marker in plan.folder.glob(f"{MARKER_PREFIX}*"):
        marker.unlink()
    return build_report(plan)


def finish_report(experiment: Experiment) -> None:
    plan = Plan(experiment)
    write_text(report_marker(plan), write_report(plan))
