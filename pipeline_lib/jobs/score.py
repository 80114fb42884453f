"""The job that scores an experiment's written answers by their tasks' metrics. It loads no model."""

from pathlib import Path

from pipeline_lib.files import write_text
from pipeline_lib.jobs.graph import Graph
from pipeline_lib.jobs.report import report_marker
from pipeline_lib.spec.plan import Plan
from pipeline_lib.spec.records import RowScores
from pipeline_lib.spec.settings import Experiment
from pipeline_lib.spec.stages import Scoring
from pipeline_lib.storage.inventory import Inventory

_MARKER_PREFIX = ".scored-"


def score_marker(plan: Plan) -> Path:
    return plan.folder / (_MARKER_PREFIX + report_marker(plan).name.rpartition("-")[2])


def written_scorings(plan: Plan) -> list[Scoring]:
    return [scoring for job in plan.evaluations.values() for scoring in job.scorings if scoring.metric != "accuracy"]


def rows_to_score(graph: Graph) -> list[Path]:
    """The files that hold the references of answers which have no score yet."""
    due = (it for it in written_scorings(graph.plan) if not RowScores.file_beside(it.predictions, it.metric).exists())
    return [path for path in dict.fromkeys(scoring.rows for scoring in due) if graph.can_make(path)]


def score_experiment(experiment: Experiment) -> None:
    from pipeline_lib.scoring.stored import metric_scores

    plan, inventory = Plan(experiment), Inventory()
    for evaluation in plan.evaluations.values():
        if record := inventory.scores(evaluation):
            metric_scores(evaluation, record)
    for marker in plan.folder.glob(f"{_MARKER_PREFIX}*"):
        marker.unlink()
    write_text(score_marker(plan), "")
